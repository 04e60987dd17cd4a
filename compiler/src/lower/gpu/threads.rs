//! Makes a nest the work of one thread.
//!
//! The threads that run a region together have the numbers from 0 up to its width. A spread loop deals its steps to groups of
//! them, each as wide as its body. All compute what lies between the loops alike, and only the first has any effect there. Where a
//! loop carries totals, any threads that it does not need repeat the others' work, so that all end with the totals.

use sparsec_dialects::{
    ForOp, Function, GpuShuffleOp, LoadOp, OpData, Opcode, Predicate, Region, Rewrite, Rewriter, StoreOp, SumLanesOp,
    Value, Values,
};

use super::{digits, holds, op_width, scaled, ways, width};
use crate::lower::reduction::ReductionLoop;

pub struct Threads<'a> {
    pub rewriter: Rewriter<'a>,
    /// The thread's number among the `width` that run the present region.
    pub thread: Value,
    pub width: i64,
    /// Vectors that are only summed across their lanes. Each thread does that first, which leaves fewer to shuffle.
    pub summed: Vec<Value>,
}

impl<'a> Threads<'a> {
    /// Runs `build` only where the thread's number is below `count`.
    fn in_first(&mut self, count: i64, otherwise: &[Value], build: impl FnOnce(&mut Self) -> Values) -> Values {
        if count >= self.width {
            return build(self);
        }
        let (is_in, width) = (
            self.rewriter.new.compare_with(Predicate::Less, self.thread, count),
            std::mem::replace(&mut self.width, count),
        );
        self.rewriter.new.open();
        let yields = build(self);
        self.width = width;
        self.rewriter.new.close_if(is_in, &yields, otherwise)
    }

    /// Has the first `width` threads run `op`, and the very first then `finish`.
    pub fn in_one_group(&mut self, op: &'a OpData, width: i64, finish: impl FnOnce(&mut Rewriter<'a>)) {
        self.in_first(width, &[], |this| {
            this.op(op);
            this.in_first(1, &[], |this| {
                finish(&mut this.rewriter);
                Values::new()
            })
        });
    }

    /// Deals the steps of `op` to this many groups.
    pub fn spread(&mut self, op: &'a OpData, ways: i64) {
        let sum @ ReductionLoop(ForOp { lower, upper, carried, step, body, .. }) = ReductionLoop(op.cast());
        let each = width(self.rewriter.old, body);
        let ([lower, upper], carried) = (self.rewriter.get_each([lower, upper]), self.rewriter.all(carried));
        let run = |this: &mut Self| {
            let (builder, outer) = (&mut this.rewriter.new, (this.thread, this.width));
            let [mut group, thread] = digits(builder, this.thread, each);
            if !op.results.is_empty() {
                group = builder.by_constant(Opcode::And, group, ways - 1);
            }
            let first = scaled(builder, group, step, lower);
            (this.thread, this.width) = (thread, each);
            let totals = sum.partial(this, [first, upper], ways, sum.long_sum_attributes());
            (this.thread, this.width) = outer;
            totals
        };
        let own = self.in_first(if op.results.is_empty() { ways * each } else { i64::MAX }, &[], run);
        for ((&result, mut total), mut initial) in op.results.iter().zip(own).zip(carried) {
            let builder = &mut self.rewriter.new;
            if self.summed.contains(&result) {
                let element = builder.ty(total).element();
                [total, initial] = [total, initial].map(|own| builder.value(SumLanesOp::new(own), element.into()));
            }
            for distance in (0..ways.ilog2()).map(|bit| each << bit) {
                let shuffle = GpuShuffleOp { value: total, xor_mask: distance, group_size: ways * each };
                let other = builder.value(shuffle, builder.ty(total).clone());
                total = sum.combine(builder, total, other);
            }
            let total = sum.combine(builder, initial, total);
            self.rewriter.set(result, total);
        }
    }
}

fn is_only_summed(function: &Function, region: Region, value: Value) -> bool {
    let mut uses = 0;
    function.walk_uses(region, &mut |own| uses += usize::from(own == value));
    uses == 1
        && function[region]
            .ops
            .iter()
            .any(|&op| function[op].dyn_cast::<SumLanesOp>().is_some_and(|sum| sum.vector == value))
}

impl<'a> Rewrite<'a> for Threads<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn ops(&mut self, region: Region) {
        let (old, ops) = (self.rewriter.old, &self.rewriter.old[region].ops);
        for (at, op) in ops.iter().map(|&op| &old[op]).enumerate() {
            if op.opcode == Opcode::GpuBarrier && at > 0 && old[ops[at - 1]].kind == op.kind {
                continue;
            }
            if ways(old, op) > 1 {
                self.summed.extend(op.results.iter().filter(|&&result| is_only_summed(old, region, result)));
            }
            // What is loaded only to be added to and stored is the first thread's too.
            let mut later = ops[at..].iter().map(|&own| &old[own]);
            let is_updated = self.width > 1
                && op.opcode == Opcode::Load
                && later.any(|own| {
                    own.dyn_cast::<StoreOp>().is_some_and(|store| store.buffer == op.cast::<LoadOp>().buffer)
                });
            let has_effects = || {
                op.opcode != Opcode::GpuBarrier
                    && op_width(old, op) == 1
                    && holds(old, op, |own| own.opcode.has_side_effect())
            };
            if self.width == 1 || !(is_updated || has_effects()) {
                self.op(op);
                continue;
            }
            let zeros: Values =
                op.results.iter().map(|&result| self.rewriter.new.constant(0, old.ty(result).clone())).collect();
            let results = self.in_first(1, &zeros, |this| {
                this.op(op);
                this.rewriter.all(&op.results)
            });
            self.rewriter.set_each(&op.results, &results);
        }
    }

    fn op(&mut self, op: &'a OpData) {
        match ways(self.rewriter.old, op) {
            _ if let Some(SumLanesOp { vector }) = op.dyn_cast()
                && self.summed.contains(&vector) =>
            {
                self.rewriter.set(op.results[0], self.rewriter.get(vector))
            }
            1 => self.copy_with(op, super::without_requests(op)),
            ways => self.spread(op, ways),
        }
    }
}
