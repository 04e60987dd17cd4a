//! Reduces the lanes of several vectors together, as at the end of the dot products in a register tile.
//!
//! ```text
//! x = reduce_lanes a          both = zip_low(a, b) + zip_high(a, b)        a0 + a2, b0 + b2, a1 + a3, b1 + b3
//! y = reduce_lanes b          all = zip_low(both, both) + zip_high(both, both)
//!                             x = lane 0, all;  y = lane 2, all
//! ```
//!
//! Alone, each step of a reduction leaves half of its lanes idle. Here another vector's lanes fill them. The terms meet
//! in the same order, so no result changes.

use rustc_hash::FxHashSet;
use sparsec_dialects::{Builder, Function, LaneOp, OpData, Opcode, ReduceLanesOp, Region, Rewrite, Rewriter, Value};

use crate::target::Machine;

/// Fewer vectors than this save less than it costs to extract their results.
const LEAST_MERGED: usize = 4;

pub fn run(function: &Function, machine: &Machine) -> Function {
    let mut pass = Merger { rewriter: Rewriter::new(function), machine };
    pass.body();
    pass.rewriter.finish()
}

struct Merger<'a> {
    rewriter: Rewriter<'a>,
    machine: &'a Machine,
}

impl<'a> Rewrite<'a> for Merger<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn ops(&mut self, region: Region) {
        let old = self.rewriter.source;
        let ops = Vec::from_iter(old[region].ops.iter().map(|&op| &old[op]));
        let mut pending: FxHashSet<Value> = ops.iter().flat_map(|op| op.results.iter().copied()).collect();
        for (position, op) in ops.iter().enumerate() {
            self.rewriter.builder.location = op.location;
            if op.opcode != Opcode::ReduceLanes {
                self.copy(op);
            } else if pending.contains(&op.results[0]) {
                let is_ready = |other: &&&OpData| {
                    other.kind == op.kind
                        && old.ty(other.operands[0]) == old.ty(op.operands[0])
                        && pending.contains(&other.results[0])
                        && !pending.contains(&other.operands[0])
                };
                let lanes = old.ty(op.operands[0]).lanes() as usize;
                let mut group = Vec::from_iter(ops[position..].iter().filter(is_ready).take(lanes).copied());
                group.truncate(1 << group.len().ilog2());
                if group.len() >= LEAST_MERGED && self.machine.vectors().has_lane_masks {
                    self.merge(&group);
                    group.iter().for_each(|merged| _ = pending.remove(&merged.results[0]));
                } else {
                    self.copy(op);
                }
            }
            op.results.iter().for_each(|result| _ = pending.remove(result));
        }
    }

    fn op(&mut self, op: &'a OpData) {
        self.copy(op);
    }
}

impl Merger<'_> {
    /// Emits the reductions in `group`, whose number is a power of two.
    fn merge(&mut self, group: &[&OpData]) {
        let opcode = Opcode::combining(group[0].cast::<ReduceLanesOp>().reduction);
        let halve = |builder: &mut Builder, pair: [Value; 2]| {
            let halves = [Opcode::ZipLow, Opcode::ZipHigh].map(|zip| builder.arith(zip, &pair));
            builder.arith(opcode, &halves)
        };
        let mut vectors = Vec::from_iter(group.iter().map(|op| self.rewriter.get(op.operands[0])));
        let ty = self.rewriter.builder.ty(vectors[0]).clone();
        for _ in 0..ty.lanes().ilog2() {
            let (first, second) = (&vectors[..vectors.len().div_ceil(2)], &vectors[vectors.len() / 2..]);
            vectors = first.iter().zip(second).map(|(&a, &b)| halve(&mut self.rewriter.builder, [a, b])).collect();
        }
        for (lane, op) in (0..).step_by(ty.lanes() as usize / group.len()).zip(group) {
            let lane = self.rewriter.builder.index(lane);
            let total = self.rewriter.builder.value(LaneOp::new(lane, vectors[0]), ty.element().into());
            self.rewriter.set(op.results[0], total);
        }
    }
}
