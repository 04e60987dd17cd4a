//! Keeps in a register what straight-line code stores and then loads or overwrites. Jamming the terms of a sum that
//! lives in memory makes such code. Buffers that are written are taken not to overlap any other. Jamming repeats
//! prefetches too, and those go as well.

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

/// The elements that a load or a store reaches.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    buffer: Value,
    index: Value,
    offset: i64,
    lanes: i64,
    part: Option<ComplexPart>,
    is_partial: bool,
}

impl Place {
    fn of(function: &Function, op: &OpData) -> Place {
        let MemoryAccess { buffer, index, offset, part, lane_count, .. } = op.cast();
        let lanes = function.ty(op.accessed_value()).lanes().into();
        Place { buffer, index, offset, lanes, part, is_partial: lane_count.is_some() }
    }

    fn may_overlap(self, other: Place) -> bool {
        let is_apart = self.offset + self.lanes <= other.offset || other.offset + other.lanes <= self.offset;
        self.buffer == other.buffer && !(self.index == other.index && is_apart)
    }
}

/// Why an access can go.
enum Fate {
    /// A store that nothing sees before the next one, or a prefetch of a line that has been asked for.
    Needless,
    /// A load of what has just been stored.
    Known(Value),
}

fn fates(function: &Function, region: Region) -> FxHashMap<Op, Fate> {
    let mut fates = FxHashMap::default();
    // The stores whose places nothing else has touched since.
    let mut recent: Vec<(Place, Op)> = Vec::new();
    let mut prefetched: Vec<Place> = Vec::new();
    for &op in &function[region].ops {
        let data = &function[op];
        if data.opcode == Opcode::Prefetch {
            let place = Place::of(function, data);
            let bytes = function.ty(place.buffer).element().bytes() as u64;
            let is_near = |own: &Place| {
                (own.buffer, own.index) == (place.buffer, place.index)
                    && own.offset.abs_diff(place.offset) * bytes < CACHE_LINE - 8
            };
            if prefetched.iter().any(is_near) {
                _ = fates.insert(op, Fate::Needless)
            } else {
                prefetched.push(place)
            }
            continue;
        }
        if !matches!(data.opcode, Opcode::Load | Opcode::Store) {
            recent.retain(|_| data.opcode.is_pure());
            continue;
        }
        let place = Place::of(function, data);
        match (recent.iter().find(|(own, _)| *own == place && !place.is_partial), data.opcode) {
            (Some(&(_, store)), Opcode::Load) => {
                fates.insert(op, Fate::Known(function[store].cast::<StoreOp>().value));
                continue;
            }
            (Some(&(_, store)), _) => _ = fates.insert(store, Fate::Needless),
            (None, _) => {}
        }
        recent.retain(|(own, _)| !own.may_overlap(place));
        recent.extend((data.opcode == Opcode::Store).then_some((place, op)));
    }
    fates
}

struct Forwarder<'a>(Rewriter<'a>);

impl<'a> Rewrite<'a> for Forwarder<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.0
    }

    fn ops(&mut self, region: Region) {
        let (old, fates) = (self.0.old, fates(self.0.old, region));
        for &op in &old[region].ops {
            match fates.get(&op) {
                None => self.copy(&old[op]),
                Some(Fate::Needless) => {}
                Some(&Fate::Known(value)) => self.0.set(old[op].results[0], self.0.get(value)),
            }
        }
    }
}
