//! Vectorises each `loop.for [lanes = N]`, so that one iteration does the work of N.
//!
//! ```text
//! for i in 0..n [lanes = 4] {        for i in 0..end [step = 4] {
//!   y[i] = a * x[i]                    y[i..i + 4] = splat(a) * x[i..i + 4]
//! }                                  }
//!                                    if end < n { y[end..n] = splat(a) * x[end..n] }
//! ```
//!
//! The remainder runs as one masked iteration, as above, or as a scalar loop on a machine with no masks. A loop-carried
//! reduction becomes a vector, whose lanes are combined after the loop.
//!
//! Outer loops can be vectorised too, as long as all lanes take the same path through the loops inside. So the loop
//! over the columns of a sparse-dense product is vectorised *around* the loop over a row's entries, and the sums stay
//! in registers.
//!
//! `lanes` is only a request. `legality` decides whether `widen` can rewrite the body. If not, `filter` may still
//! vectorise the test that guards it, and otherwise the loop stays scalar.

mod filter;
mod find;
mod legality;
mod scattered;
mod widen;

use sparsec_dialects::{
    Builder, ForAttributes, ForOp, Function, MaskBitsOp, OpData, Opcode, Predicate, ReduceLanesOp, Reduction, Rewrite,
    Rewriter, Scalar, Type, Value, Values,
};

use self::filter::FilterLoop;
use self::legality::can_widen;
use self::widen::Widener;
use crate::analysis::dependence::{Varying, carried_reductions};
use crate::analysis::span::max_span;
use crate::analysis::trip_count::{main_loop_end, trip_count};
use crate::target::Machine;

pub fn run(function: &Function, machine: &Machine) -> Function {
    let mut pass = Vectorizer { rewriter: Rewriter::new(function), machine };
    pass.body();
    pass.rewriter.finish()
}

struct Vectorizer<'a> {
    rewriter: Rewriter<'a>,
    machine: &'a Machine,
}

impl<'a> Rewrite<'a> for Vectorizer<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        if let Some(find) = op.dyn_cast() {
            let results = find::expand_scalar(&mut self.rewriter, find);
            return self.rewriter.set_each(&op.results, &results);
        }
        let Some(source @ ForOp { step: 1, lanes: 2.., .. }) = op.dyn_cast() else { return self.copy(op) };
        let (old, lanes) = (self.rewriter.source, source.lanes as u32);
        if !lanes.is_power_of_two() {
            return self.copy(op);
        }
        let varying = Varying::new(old, source.body);
        let can_widen = |inner: &OpData| can_widen(old, inner, &varying, lanes, self.machine.vectors());
        let mut is_vectorizable = true;
        old.walk(source.body, &mut |inner| is_vectorizable &= can_widen(inner));
        let results = match self.vector_reductions(source).filter(|_| is_vectorizable) {
            Some(reductions) => self.widen_loop(source, &varying, &reductions),
            None => match FilterLoop::of(old, source, &varying)
                .filter(|filter| filter.test.iter().all(|op| can_widen(op)))
            {
                Some(filter) if self.machine.vectors().has_lane_masks => self.emit_filter(&filter, &varying),
                _ => return self.copy(op),
            },
        };
        self.rewriter.set_each(&op.results, &results);
    }
}

/// Combines the lanes of each vector in `partials`, and then that with its `initial` value.
fn finish_reductions(builder: &mut Builder, reductions: &[Reduction], partials: &[Value], initial: &[Value]) -> Values {
    let total = |((&reduction, &vector), &initial): ((&Reduction, &Value), &Value)| {
        let ty = builder.ty(initial).clone();
        let total = if reduction == Reduction::Any {
            let bits = builder.value(MaskBitsOp::new(vector), Type::INDEX);
            builder.compare_with(Predicate::NotEqual, bits, 0)
        } else {
            builder.value(ReduceLanesOp { vector, reduction }, ty)
        };
        let identity = reduction.identity(builder.ty(initial).element()).to_f64();
        match builder.function().float_constant(initial) == Some(identity) {
            true => total,
            false => builder.arith(Opcode::combining(reduction), &[initial, total]),
        }
    };
    reductions.iter().zip(partials).zip(initial).map(total).collect()
}

/// Where the vector that starts at `first` ends. A back end takes a count of lanes in 32 bits, and `upper` may be
/// further away than that.
fn vector_end(builder: &mut Builder, first: Value, upper: Value, lanes: i64) -> Value {
    let full_end = builder.offset(first, lanes);
    builder.arith(Opcode::Min, &[full_end, upper])
}

/// The attributes for the scalar remainder loop of `op`, which has fewer than `lanes` iterations.
fn remainder_loop_attributes(op: ForOp, lanes: i64) -> ForAttributes {
    let gpu_threads = op.gpu_threads.map(|threads| threads.min(lanes));
    ForAttributes { gpu_threads, reduction: op.reduction, ..ForAttributes::with_step(op.step) }
}

impl<'a> Vectorizer<'a> {
    /// The reduction of each value that `op` carries, or `None` unless this machine can keep them all in vectors.
    fn vector_reductions(&self, op: ForOp) -> Option<Vec<Reduction>> {
        let (old, vectors) = (self.rewriter.source, self.machine.vectors());
        let reductions = Vec::from_iter(carried_reductions(old, op)?.iter().map(|carried| carried.reduction));
        let is_supported = |(reduction, &total): (&Reduction, &Value)| {
            let element = old.ty(total).element();
            vectors.has_vector(element, op.lanes as u32)
                && match reduction {
                    Reduction::Sum => true,
                    Reduction::Any => vectors.has_lane_masks,
                    _ => self.machine.is_a_real_cpu() && element != Scalar::Bool,
                }
        };
        reductions.iter().zip(op.carried).all(is_supported).then_some(reductions)
    }

    /// Emits the vector loop and its remainder, and returns the replacements of the results of `op`.
    fn widen_loop(&mut self, op: ForOp, varying: &Varying, reductions: &[Reduction]) -> Values {
        let ([lower, upper], lanes, step) = (self.rewriter.get_each([op.lower, op.upper]), op.lanes as u32, op.lanes);
        let initial = &self.rewriter.all(op.carried);
        let builder = &mut self.rewriter.builder;
        let identity = |(reduction, &total): (&Reduction, &Value)| {
            let element = builder.ty(total).element();
            builder.number(reduction.identity(element), Type::Vector(element, lanes))
        };
        let mut sums: Values = reductions.iter().zip(initial).map(identity).collect();
        let attributes = ForAttributes { lanes: 1, is_ragged: false, step, ..op.attributes() };
        let is_ragged = op.is_ragged && self.machine.vectors().has_masks;
        if is_ragged && max_span(builder.function(), lower, upper) <= step as f64 {
            let has_iterations = builder.compare(Predicate::Less, lower, upper);
            builder.open();
            let partials = self.widen_body(op, varying, lanes, lower, Some(upper), &sums);
            let totals = finish_reductions(&mut self.rewriter.builder, reductions, &partials, initial);
            return self.rewriter.builder.close_if(has_iterations, &totals, initial);
        }

        // If the range is constant and `unroll` will unroll it completely, no remainder is needed: every iteration is
        // masked, and `fold` then removes the masks of the full vectors.
        let is_one_tile = trip_count(builder.function(), lower, upper, step).is_some_and(|trips| trips <= op.unroll);
        let is_always_masked = is_ragged || (is_one_tile && self.machine.vectors().has_masks);
        let mut has_inner_loops = false;
        self.rewriter
            .source
            .walk(op.body, &mut |inner| has_inner_loops |= matches!(inner.opcode, Opcode::For | Opcode::While));
        if has_inner_loops
            && initial.is_empty()
            && self.machine.vectors().has_masks
            && !is_always_masked
            && op.unroll > 1
        {
            self.widen_in_register_tiles(op, varying, lanes, [lower, upper], attributes);
            return Values::new();
        }
        let builder = &mut self.rewriter.builder;
        let end = if is_always_masked { upper } else { main_loop_end(builder, lower, upper, step) };
        let (first, current) = builder.open_for(&sums);
        let limit = if is_ragged { vector_end(builder, first, upper, step) } else { upper };
        let next = self.widen_body(op, varying, lanes, first, is_always_masked.then_some(limit), &current);
        sums = self.rewriter.builder.close_for([lower, end], &sums, attributes, &next);

        if self.machine.vectors().has_masks && !is_always_masked {
            let has_remainder = self.rewriter.builder.compare(Predicate::Less, end, upper);
            self.rewriter.builder.open();
            let next = self.widen_body(op, varying, lanes, end, Some(upper), &sums);
            sums = self.rewriter.builder.close_if(has_remainder, &next, &sums);
        }
        let builder = &mut self.rewriter.builder;
        let totals = finish_reductions(builder, reductions, &sums, initial);
        if self.machine.vectors().has_masks {
            return totals;
        }
        let (index, current) = builder.open_for(&totals);
        let next = self.inline(op.body, &[&[index], &current[..]].concat());
        // The remainder loop must request GPU threads if the main loop does, or it would run on the host.
        let remainder_attributes = remainder_loop_attributes(op, step);
        self.rewriter.builder.close_for([end, upper], &totals, remainder_attributes, &next)
    }

    /// Emits a loop over whole register tiles of `lanes * unroll` iterations, and then the remainder as one masked
    /// tile. If the remainder ran a vector at a time, each vector would repeat the inner loops, and its additions would
    /// all wait on a single accumulator.
    fn widen_in_register_tiles(
        &mut self,
        op: ForOp,
        varying: &Varying,
        lanes: u32,
        [lower, upper]: [Value; 2],
        attributes: ForAttributes,
    ) {
        let width = i64::from(lanes) * op.unroll;
        let tile = |this: &mut Self, start: Value, limit: Option<Value>| {
            let bounds = [0, width].map(|bound| this.rewriter.builder.index(bound));
            let (offset, _) = this.rewriter.builder.open_for(&[]);
            let first = this.rewriter.builder.add(start, offset);
            this.widen_body(op, varying, lanes, first, limit, &[]);
            this.rewriter.builder.close_for(bounds, &[], attributes, &[]);
        };
        let end = main_loop_end(&mut self.rewriter.builder, lower, upper, width);
        let (start, _) = self.rewriter.builder.open_for(&[]);
        tile(self, start, None);
        self.rewriter.builder.close_for([lower, end], &[], ForAttributes::with_step(width), &[]);
        let has_remainder = self.rewriter.builder.compare(Predicate::Less, end, upper);
        self.rewriter.builder.open();
        tile(self, end, Some(upper));
        self.rewriter.builder.close_if(has_remainder, &[], &[]);
    }

    /// Emits one vector iteration, whose first lane has the induction variable `first`, and returns the updated `sums`.
    /// With a `limit`, only the lanes whose induction variable is below it are active.
    fn widen_body(
        &mut self,
        op: ForOp,
        varying: &Varying,
        lanes: u32,
        first: Value,
        limit: Option<Value>,
        sums: &[Value],
    ) -> Values {
        let active_lanes = limit.map(|limit| self.rewriter.builder.sub(limit, first));
        let mut widener = Widener::new(&mut self.rewriter, varying, lanes, active_lanes);
        widener.inline(op.body, &[&[first], sums].concat());
        // A total may be the same in all lanes, as `found || true` is.
        let yields = &widener.rewriter().source[op.body].yields;
        let next: Values = yields.iter().map(|&total| widener.vector(total)).collect();
        let Some(active_lanes) = active_lanes else { return next };
        next.iter()
            .zip(sums)
            .map(|(&next, &before)| self.rewriter.builder.arith(Opcode::Blend, &[active_lanes, next, before]))
            .collect()
    }
}
