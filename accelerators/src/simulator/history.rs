//! Which transfers have touched each part of a store during a grid, to tell whether the next one races with them.

use std::ops::Range;

use rangemap::RangeMap;
use smallvec::SmallVec;

use super::{Trouble, trouble};

/// How many touches of one kind are remembered for an element.
const REMEMBERED: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Reads,
    Writes,
    /// Additions may overlap each other.
    Adds,
}

#[derive(Clone, Copy)]
pub struct Touch {
    pub tile: usize,
    pub core: usize,
    pub kind: Kind,
    /// How many barriers its tile had passed when it began, and when it had been waited for.
    pub began: u32,
    pub ended: Option<u32>,
}

impl Touch {
    fn is_before(&self, later: &Touch) -> bool {
        self.ended.is_some_and(|ended| self.tile == later.tile || (self.core == later.core && ended < later.began))
    }
}

#[derive(Default)]
pub struct History(RangeMap<usize, SmallVec<[usize; 2]>>);

impl History {
    /// Adds that the last of `touches` reaches this `run` of the elements of `name`.
    pub fn add(&mut self, run: Range<usize>, touches: &[Touch], name: &str) -> Trouble {
        let (number, new) = (touches.len() - 1, &touches[touches.len() - 1]);
        let mut merged = Vec::new();
        for (range, earlier) in self.0.overlapping(&run) {
            let clashes = |old: &&Touch| (old.kind != new.kind || new.kind == Kind::Writes) && !old.is_before(new);
            let others = || earlier.iter().copied().filter(|&old| old != number);
            if let Some(old) = others().map(|old| &touches[old]).find(clashes) {
                let (at, verb) = (range.start.max(run.start), ["reads", "writes", "adds to"][old.kind as usize]);
                return trouble(match old.tile == new.tile {
                    true => format!(
                        "a race: an earlier transfer {verb} element {at} of `{name}`, and has not been waited for"
                    ),
                    false => {
                        format!("a race: tile {} {verb} element {at} of `{name}`, with no barrier between", old.tile)
                    }
                });
            }
            let is_alike = |old: &usize| touches[*old].kind == new.kind;
            // What races with a touch that is before the new one also races with the new one.
            let alike = others().filter(|old| is_alike(old) && !touches[*old].is_before(new)).take(REMEMBERED - 1);
            let kept = alike.chain(others().filter(|old| !is_alike(old))).filter(|_| new.kind != Kind::Writes);
            merged.push((range.start.max(run.start)..range.end.min(run.end), kept.chain([number]).collect()));
        }
        self.0.insert(run, SmallVec::from_slice(&[number]));
        self.0.extend(merged);
        Ok(())
    }
}
