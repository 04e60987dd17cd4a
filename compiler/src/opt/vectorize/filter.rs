//! Vectorises only the test of a loop whose body is guarded by one, for a body that must stay scalar, such as one that
//! appends entries.
//!
//! ```text
//! for p in begin..end [lanes = 8] {      for first in begin..end [step = 8] {
//!   if a[p] > t { append a[p] }            bits = mask_bits(a[first..first + 8] > t)
//! }                                        for each set bit l { append a[first + l] }
//!                                        }
//! ```
//!
//! An unpredictable test then costs one mispredicted branch for each vector, and not one for every other iteration.

use smallvec::smallvec;
use sparsec_dialects::{
    ForAttributes, ForOp, Function, IfOp, LaneOp, LoadOp, MaskBitsOp, OpData, Opcode, Predicate, Rewrite, Scalar, Type,
    Value, Values,
};

use super::scattered::Scattered;
use super::widen::Widener;
use super::{Vectorizer, vector_end};
use crate::analysis::dependence::Varying;

/// A loop in which an iteration does nothing unless one test holds.
pub struct FilterLoop<'a> {
    op: ForOp<'a>,
    branch: &'a OpData,
    /// The operations of the body that the test depends on, in order.
    pub test: Vec<&'a OpData>,
}

impl<'a> FilterLoop<'a> {
    /// Returns `None` unless `op` is such a loop, and no iteration can change the test of a later one.
    pub fn of(function: &'a Function, op: ForOp<'a>, varying: &Varying) -> Option<FilterLoop<'a>> {
        let body = &function[op.body];
        let ops = Vec::from_iter(body.ops.iter().map(|&inner| &function[inner]));
        let mut effects = ops.iter().filter(|inner| inner.opcode.has_side_effect() || !inner.regions.is_empty());
        let (Some(&branch), None) = (effects.next(), effects.next()) else { return None };
        let IfOp { condition, otherwise, .. } = branch.dyn_cast()?;
        let is_kept_otherwise = |(current, next): (&Value, &Value)| {
            current == next
                || branch.results.iter().zip(&function[otherwise].yields).any(|pair| pair == (next, current))
        };
        let (mut needed, mut test) = (vec![condition], Vec::new());
        for &inner in ops.iter().rev() {
            if inner.results.iter().any(|result| needed.contains(result)) {
                needed.extend(&inner.operands);
                test.insert(0, inner);
            }
        }
        let is_independent = !body.params[1..].iter().any(|carried| needed.contains(carried))
            && !test.iter().filter_map(|inner| inner.dyn_cast::<LoadOp>()).any(|load| varying.is_written(load.buffer));
        let is_a_filter = varying.contains(condition)
            && function[otherwise].ops.is_empty()
            && body.params[1..].iter().zip(&body.yields).all(is_kept_otherwise);
        (is_a_filter && is_independent && op.lanes < 64).then_some(FilterLoop { op, branch, test })
    }
}

impl<'a> Vectorizer<'a> {
    /// Emits the loop, and returns the replacements of its results.
    pub(super) fn emit_filter(
        &mut self,
        FilterLoop { op, branch, test }: &FilterLoop<'a>,
        varying: &Varying,
    ) -> Values {
        let (old, IfOp { condition, then, .. }) = (self.rewriter.source, branch.cast());
        let (bounds, initial, body) =
            (self.rewriter.get_each([op.lower, op.upper]), self.rewriter.all(op.carried), &old[op.body]);
        let builder = &mut self.rewriter.builder;
        let (first, current) = builder.open_for(&initial);
        let end = vector_end(builder, first, bounds[1], op.lanes);
        let count = builder.sub(end, first);
        self.rewriter.set(body.params[0], first);
        let mut widener = Widener::new(&mut self.rewriter, varying, op.lanes as u32, Some(count));
        test.iter().for_each(|inner| widener.op(inner));
        let (mask, scattered) = (widener.lanes_where(condition, true), widener.scattered);

        let builder = &mut self.rewriter.builder;
        let state: Values = [builder.value(MaskBitsOp::new(mask), Type::INDEX)].into_iter().chain(current).collect();
        let (header, remaining) = builder.open_while(&state, |builder, state| {
            (builder.compare_with(Predicate::NotEqual, state[0], 0), state.into())
        });
        let (lane, less_one) =
            (builder.arith(Opcode::TrailingZeros, &remaining[..1]), builder.offset(remaining[0], -1));
        let (index, mut next): (_, Values) = (builder.add(first, lane), smallvec![builder.and(remaining[0], less_one)]);
        self.rewriter.set_each(&body.params, &[&[index], &remaining[1..]].concat());
        for inner in body.ops.iter().map(|&inner| &old[inner]) {
            if std::ptr::eq(inner, *branch) {
                let results = self.inline(then, &[]);
                self.rewriter.set_each(&inner.results, &results);
            } else if inner.opcode == Opcode::Find
                && inner.results[0] == condition
                && let Scattered { base, offsets, .. } = scattered[&inner.results[1]]
            {
                let builder = &mut self.rewriter.builder;
                let offset = builder.value(LaneOp::new(lane, offsets), Scalar::U32.into());
                let offset = builder.cast(offset, Scalar::Index);
                let results = [builder.bool(true), builder.add(base, offset)];
                self.rewriter.set_each(&inner.results, &results);
            } else {
                self.op(inner);
            }
        }
        next.extend(self.rewriter.all(&body.yields));
        let finished = self.rewriter.builder.close_while(&state, header, &next);
        let attributes =
            ForAttributes { long_sum_threshold: op.long_sum_threshold, ..ForAttributes::with_step(op.lanes) };
        self.rewriter.builder.close_for(bounds, &initial, attributes, &finished[1..])
    }
}
