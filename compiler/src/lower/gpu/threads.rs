//! Rewrites a nest as the code that one GPU thread runs, given that thread's index.
//!
//! ```text
//! for j in 0..n [ways = 4] {        for j in thread..n [step = 4] { sum += x[j] }
//!   sum += x[j]                     sum += shuffle sum [xor = 1]
//! }                                 sum += shuffle sum [xor = 2]
//! y[i] = sum                        if thread < 1 { y[i] = sum }
//! ```
//!
//! The threads that run a region together have the indices from 0 up to its width. A spread loop divides them into
//! groups, each as wide as its body, and gives the groups its iterations in turn.
//!
//! All the threads compute the code between spread loops redundantly, but only the first performs its side effects. If
//! a spread loop carries totals, any threads that it does not need repeat the work of the others, so that every thread
//! ends up with the totals.
//!
//! A group is usually a run of neighbouring threads. The groups of a vector loop are interleaved instead where that is
//! possible, so that neighbouring threads load neighbouring vectors.

use sparsec_dialects::{
    ForOp, Function, GpuShuffleOp, LoadOp, OpData, Opcode, Predicate, ReduceLanesOp, Region, Rewrite, Rewriter,
    StoreOp, Value, Values,
};

use super::{contains_op, div_rem, group_count, op_width, width};
use crate::analysis::dependence::Varying;
use crate::analysis::trip_count::trip_count;
use crate::lower::reduction::ReductionLoop;

/// The most iterations of a spread loop that a thread runs as straight-line code, so that their loads are in flight
/// together.
const MAX_COPIES: i64 = 16;

fn contains_loop(function: &Function, region: Region) -> bool {
    let is_a_loop = |op: &OpData| matches!(op.opcode, Opcode::For | Opcode::While);
    function[region].ops.iter().any(|&op| contains_op(function, &function[op], is_a_loop))
}

pub struct ThreadMapper<'a> {
    pub rewriter: Rewriter<'a>,
    /// The thread's index among the threads that run the current region.
    pub thread: Value,
    /// How many threads run the current region.
    pub width: i64,
    /// How many lanes of the warp there are from one of those threads to the next.
    pub lane_stride: i64,
    /// The vector results of spread loops whose only use is a `loop.reduce_lanes`. Each thread sums its lanes before
    /// the shuffles, which then exchange one scalar instead of a vector.
    pub lane_summed: Vec<Value>,
}

impl<'a> ThreadMapper<'a> {
    /// Emits the code of `build` under the condition `thread < count`, and returns its results. The other threads get
    /// `otherwise`.
    fn run_in_first(&mut self, count: i64, otherwise: &[Value], build: impl FnOnce(&mut Self) -> Values) -> Values {
        if count >= self.width {
            return build(self);
        }
        let (is_active, width) = (
            self.rewriter.builder.compare_with(Predicate::Less, self.thread, count),
            std::mem::replace(&mut self.width, count),
        );
        self.rewriter.builder.open();
        let yields = build(self);
        self.width = width;
        self.rewriter.builder.close_if(is_active, &yields, otherwise)
    }

    /// Emits `op` for the first `width` threads, and then the code of `finish` for the first thread alone.
    pub fn run_in_one_group(&mut self, op: &'a OpData, width: i64, finish: impl FnOnce(&mut Rewriter<'a>)) {
        self.run_in_first(width, &[], |this| {
            this.op(op);
            this.run_in_first(1, &[], |this| {
                finish(&mut this.rewriter);
                Values::new()
            })
        });
    }

    /// Whether the groups of a loop that takes this many `threads` may be interleaved. Shuffles in its body then
    /// involve every group, so all must take the same path through it.
    fn can_interleave(&self, ForOp { carried, step, body, .. }: ForOp, threads: i64) -> bool {
        let old = self.rewriter.source;
        if step == 1
            || !carried.is_empty()
            || threads > old.attributes.warp_size()
            || self.lane_stride > 1
            || width(old, body) == 1
        {
            return false;
        }
        let (varying, mut is_uniform) = (Varying::new(old, body), true);
        old.walk(body, &mut |op| {
            is_uniform &= op.kind.group_size().is_none() && (op.regions.is_empty() || varying.has_uniform_control(op))
        });
        is_uniform
    }

    /// Emits this thread's share of the loop `op`, whose iterations are distributed over `groups` groups. A butterfly
    /// of shuffles then combines the groups' loop-carried totals.
    pub fn spread(&mut self, op: &'a OpData, groups: i64) {
        let sum @ ReductionLoop(ForOp { lower, upper, carried, step, body, .. }) = ReductionLoop(op.cast());
        let group_width = width(self.rewriter.source, body);
        let ([lower, upper], carried) = (self.rewriter.get_each([lower, upper]), self.rewriter.all(carried));
        let trips = trip_count(self.rewriter.builder.function(), lower, upper, step);
        let trips_per_group = trips.filter(|trips| trips % groups == 0).map(|trips| trips / groups);
        let is_interleaved = trips_per_group.is_some() && self.can_interleave(sum.0, groups * group_width);
        let most_copies = if contains_loop(self.rewriter.source, body) { 1 } else { MAX_COPIES };
        let run = |this: &mut Self| {
            let (builder, outer) = (&mut this.rewriter.builder, (this.thread, this.width, this.lane_stride));
            let [mut group, mut thread] = div_rem(builder, this.thread, group_width);
            if is_interleaved {
                ([thread, group], this.lane_stride) = (div_rem(builder, this.thread, groups), groups);
            }
            if !op.results.is_empty() {
                group = builder.by_constant(Opcode::And, group, groups - 1);
            }
            let first = builder.multiply_add(group, step, lower);
            (this.thread, this.width) = (thread, group_width);
            let totals = match trips_per_group.filter(|&trips| trips <= most_copies) {
                Some(trips) => sum.partial_in_line(this, first, trips, groups),
                None => sum.partial(this, [first, upper], groups, sum.long_sum_attributes()),
            };
            (this.thread, this.width, this.lane_stride) = outer;
            totals
        };
        let partial_totals =
            self.run_in_first(if op.results.is_empty() { groups * group_width } else { i64::MAX }, &[], run);
        for ((&result, mut total), mut initial) in op.results.iter().zip(partial_totals).zip(carried) {
            let builder = &mut self.rewriter.builder;
            if self.lane_summed.contains(&result) {
                let element = builder.ty(total).element();
                [total, initial] =
                    [total, initial].map(|vector| builder.value(ReduceLanesOp::new(vector), element.into()));
            }
            let lanes_per_group = group_width * self.lane_stride;
            for distance in (0..groups.ilog2()).map(|bit| lanes_per_group << bit) {
                let shuffle = GpuShuffleOp { value: total, xor_mask: distance, group_size: groups * lanes_per_group };
                let other = builder.value(shuffle, builder.ty(total).clone());
                total = sum.combine(builder, total, other);
            }
            let total = sum.combine(builder, initial, total);
            self.rewriter.set(result, total);
        }
    }
}

/// Whether the only use of `value` is a `loop.reduce_lanes` directly in `region`.
fn is_only_summed(function: &Function, region: Region, value: Value) -> bool {
    let mut uses = 0;
    function.walk_uses(region, &mut |used| uses += usize::from(used == value));
    uses == 1
        && function[region]
            .ops
            .iter()
            .any(|&op| function[op].dyn_cast::<ReduceLanesOp>().is_some_and(|sum| sum.vector == value))
}

impl<'a> Rewrite<'a> for ThreadMapper<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn ops(&mut self, region: Region) {
        let (old, ops) = (self.rewriter.source, &self.rewriter.source[region].ops);
        for (position, op) in ops.iter().map(|&op| &old[op]).enumerate() {
            // Two equal barriers in a row need only one.
            if op.opcode == Opcode::GpuBarrier && position > 0 && old[ops[position - 1]].kind == op.kind {
                continue;
            }
            if group_count(old, op) > 1 {
                self.lane_summed.extend(op.results.iter().filter(|&&result| is_only_summed(old, region, result)));
            }
            // A load from a buffer that the region later stores to is part of an update. Only the first thread does the
            // store, so only it may do the load, or the others would race with it.
            let mut later = ops[position..].iter().map(|&op| &old[op]);
            let is_updated = self.width > 1
                && op.opcode == Opcode::Load
                && later.any(|other| {
                    other.dyn_cast::<StoreOp>().is_some_and(|store| store.buffer == op.cast::<LoadOp>().buffer)
                });
            let has_effects = || {
                op.opcode != Opcode::GpuBarrier
                    && op_width(old, op) == 1
                    && contains_op(old, op, |inner| inner.opcode.has_side_effect())
            };
            if self.width == 1 || !(is_updated || has_effects()) {
                self.op(op);
                continue;
            }
            let zeros: Values =
                op.results.iter().map(|&result| self.rewriter.builder.constant(0, old.ty(result).clone())).collect();
            let results = self.run_in_first(1, &zeros, |this| {
                this.op(op);
                this.rewriter.all(&op.results)
            });
            self.rewriter.set_each(&op.results, &results);
        }
    }

    fn op(&mut self, op: &'a OpData) {
        match group_count(self.rewriter.source, op) {
            _ if let Some(ReduceLanesOp { vector, .. }) = op.dyn_cast()
                && self.lane_summed.contains(&vector) =>
            {
                self.rewriter.set(op.results[0], self.rewriter.get(vector))
            }
            1 => self.copy_with(op, super::without_thread_requests(op)),
            groups => self.spread(op, groups),
        }
    }
}
