//! Store-to-load forwarding and dead store elimination, within straight-line code.
//!
//! ```text
//! store a, y, i              next = a + term
//! sum = load y, i            store next, y, i
//! next = sum + term
//! store next, y, i
//! ```
//!
//! `unroll` makes such code when it jams the terms of a sum that lives in memory. It repeats prefetches too, so this
//! pass also removes a prefetch that is close to an earlier one.
//!
//! A buffer that is written is assumed not to overlap any other buffer.

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    ComplexPart, Function, MemoryAccess, Op, OpData, Opcode, Region, Rewrite, Rewriter, StoreOp, Value,
};

use crate::target::CACHE_LINE;

pub fn run(function: &Function) -> Function {
    let mut pass = Forwarder(Rewriter::new(function));
    pass.body();
    pass.0.finish()
}

/// The elements that a load, a store or a prefetch accesses.
#[derive(Clone, Copy, PartialEq)]
struct AccessedElements {
    buffer: Value,
    index: Value,
    offset: i64,
    lanes: i64,
    part: Option<ComplexPart>,
    /// Whether the access has a lane count, so that it may skip some of its lanes.
    is_partial: bool,
}

impl AccessedElements {
    fn of(function: &Function, op: &OpData) -> AccessedElements {
        let MemoryAccess { buffer, index, offset, part, active_lanes, .. } = op.cast();
        let lanes = function.ty(op.accessed_value()).lanes().into();
        AccessedElements { buffer, index, offset, lanes, part, is_partial: active_lanes.is_some() }
    }

    fn may_overlap(self, other: AccessedElements) -> bool {
        let is_apart = self.offset + self.lanes <= other.offset || other.offset + other.lanes <= self.offset;
        self.buffer == other.buffer && !(self.index == other.index && is_apart)
    }
}

/// Why a memory access can be removed.
enum Redundancy {
    /// A store that is overwritten before anything reads it, or a repeated prefetch of a cache line.
    Dead,
    /// A load that would return this value, which has just been stored.
    Forwarded(Value),
}

/// Finds the removable accesses directly in `region`.
fn find_redundancies(function: &Function, region: Region) -> FxHashMap<Op, Redundancy> {
    let mut redundancies = FxHashMap::default();
    // The stores whose elements no later operation may have read or written.
    let mut recent_stores: Vec<(AccessedElements, Op)> = Vec::new();
    let mut prefetched: Vec<AccessedElements> = Vec::new();
    for &op in &function[region].ops {
        let data = &function[op];
        if data.opcode == Opcode::Prefetch {
            let elements = AccessedElements::of(function, data);
            let bytes = function.ty(elements.buffer).element().bytes() as u64;
            let is_near = |earlier: &AccessedElements| {
                (earlier.buffer, earlier.index) == (elements.buffer, elements.index)
                    && earlier.offset.abs_diff(elements.offset) * bytes < CACHE_LINE - 8
            };
            if prefetched.iter().any(is_near) {
                _ = redundancies.insert(op, Redundancy::Dead)
            } else {
                prefetched.push(elements)
            }
            continue;
        }
        if !matches!(data.opcode, Opcode::Load | Opcode::Store) {
            recent_stores.retain(|_| data.opcode.is_pure());
            continue;
        }
        let elements = AccessedElements::of(function, data);
        match (recent_stores.iter().find(|(earlier, _)| *earlier == elements && !elements.is_partial), data.opcode) {
            (Some(&(_, store)), Opcode::Load) => {
                redundancies.insert(op, Redundancy::Forwarded(function[store].cast::<StoreOp>().value));
                continue;
            }
            (Some(&(_, store)), _) => _ = redundancies.insert(store, Redundancy::Dead),
            (None, _) => {}
        }
        recent_stores.retain(|(earlier, _)| !earlier.may_overlap(elements));
        recent_stores.extend((data.opcode == Opcode::Store).then_some((elements, op)));
    }
    redundancies
}

struct Forwarder<'a>(Rewriter<'a>);

impl<'a> Rewrite<'a> for Forwarder<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.0
    }

    fn ops(&mut self, region: Region) {
        let (old, redundancies) = (self.0.source, find_redundancies(self.0.source, region));
        for &op in &old[region].ops {
            match redundancies.get(&op) {
                None => self.copy(&old[op]),
                Some(Redundancy::Dead) => {}
                Some(&Redundancy::Forwarded(value)) => self.0.set(old[op].results[0], self.0.get(value)),
            }
        }
    }
}
