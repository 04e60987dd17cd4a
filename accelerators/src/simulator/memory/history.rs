//! Detects races between transfers that access the same elements of a store. Such a program would give results that
//! depend on timing, so the simulator refuses it.
//!
//! Two accesses race unless both read, both add, or one happens before the other. An access happens before another if
//! it was waited for, and either the same tile makes both, or a barrier of their common core lies between them.

use std::ops::Range;

use rangemap::RangeMap;
use smallvec::SmallVec;
use sparsec_runtime::{Error, Result};

/// How many accesses of one kind are remembered for each element.
const MAX_REMEMBERED: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum AccessKind {
    Reads,
    Writes,
    /// An atomic addition, which may overlap other additions.
    Adds,
}

/// One transfer's access to a store. An *epoch* is the number of barriers and exchanges that the tile has passed.
#[derive(Clone, Copy)]
pub struct StoreAccess {
    pub tile: usize,
    pub core: usize,
    pub kind: AccessKind,
    pub start_epoch: u32,
    /// The epoch in which the tile waited for the transfer, or `None` if it has not yet.
    pub end_epoch: Option<u32>,
}

impl StoreAccess {
    fn happens_before(&self, later: &StoreAccess) -> bool {
        self.end_epoch.is_some_and(|end_epoch| {
            self.tile == later.tile || (self.core == later.core && end_epoch < later.start_epoch)
        })
    }
}

/// For each range of a store's elements, the accesses that a later one could race with, as indices into the grid's list
/// of accesses.
#[derive(Default)]
pub struct AccessHistory(RangeMap<usize, SmallVec<[usize; 2]>>);

impl AccessHistory {
    /// Records that the last of `accesses` covers this `run` of elements, or fails if it races with an earlier access.
    /// `name` is the store's name, for the error.
    pub fn add(&mut self, run: Range<usize>, accesses: &[StoreAccess], name: &str) -> Result<()> {
        let (new_index, new) = (accesses.len() - 1, &accesses[accesses.len() - 1]);
        let mut merged = Vec::new();
        for (range, earlier) in self.0.overlapping(&run) {
            let races = |old: &&StoreAccess| {
                (old.kind != new.kind || new.kind == AccessKind::Writes) && !old.happens_before(new)
            };
            let others = || earlier.iter().copied().filter(|&old| old != new_index);
            if let Some(old) = others().map(|old| &accesses[old]).find(races) {
                let (at, verb) = (range.start.max(run.start), ["reads", "writes", "adds to"][old.kind as usize]);
                return Err(Error::data(match old.tile == new.tile {
                    true => format!(
                        "a race: an earlier transfer {verb} element {at} of `{name}`, and has not been waited for"
                    ),
                    false => {
                        format!("a race: tile {} {verb} element {at} of `{name}`, with no barrier between", old.tile)
                    }
                }));
            }
            let is_same_kind = |old: &usize| accesses[*old].kind == new.kind;
            // An access of the same kind that happens before the new one can be forgotten, because whatever races with
            // it also races with the new one.
            let same_kind = others()
                .filter(|old| is_same_kind(old) && !accesses[*old].happens_before(new))
                .take(MAX_REMEMBERED - 1);
            let remembered =
                same_kind.chain(others().filter(|old| !is_same_kind(old))).filter(|_| new.kind != AccessKind::Writes);
            merged.push((range.start.max(run.start)..range.end.min(run.end), remembered.chain([new_index]).collect()));
        }
        self.0.insert(run, SmallVec::from_slice(&[new_index]));
        self.0.extend(merged);
        Ok(())
    }
}
