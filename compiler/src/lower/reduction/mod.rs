//! Splits a reduction loop into partial reductions over parts of its range, and combines their totals. With a stride of
//! `n`:
//!
//! ```text
//! total = initial                         part[t] = identity                          // for each t in 0..n
//! for k in 0..size { total += x[k] }      for k in t..size step n { part[t] += x[k] }
//!                                         total = initial + part[0] + ... + part[n - 1]
//! ```
//!
//! This is not a pass, but the step that several passes share. GPU lowering gives the parts to threads, and
//! `factor-long-sums` adds them up in a way that loses little to rounding. [`crate::tensor::Factoring`] does the same
//! to a whole statement, for tiles and clusters.

pub mod compensated;

use sparsec_dialects::{Builder, ForAttributes, ForOp, Opcode, Reduction, Rewrite, Value, Values};

/// A `loop.for` whose loop-carried values are all totals. Each is either a total of the loop's `reduction`, or a
/// presence flag, which tells whether any term was present.
#[derive(Clone, Copy)]
pub struct ReductionLoop<'a>(pub ForOp<'a>);

impl<'a> ReductionLoop<'a> {
    /// The reduction that `total` belongs to: that of the loop, or `Any` for a presence flag.
    fn reduction(self, builder: &Builder, total: Value) -> Reduction {
        if self.0.reduction.takes(builder.ty(total).element()) { self.0.reduction } else { Reduction::Any }
    }

    /// The identity for each of `totals`: its value if there are no terms.
    pub fn identities(self, builder: &mut Builder, totals: &[Value]) -> Values {
        let identity = |&total: &Value| {
            let ty = builder.ty(total).clone();
            builder.number(self.reduction(builder, total).identity(ty.element()), ty)
        };
        totals.iter().map(identity).collect()
    }

    /// Combines two partial values of the same total.
    pub fn combine(self, builder: &mut Builder, left: Value, right: Value) -> Value {
        builder.arith(Opcode::combining(self.reduction(builder, left)), &[left, right])
    }

    pub fn combine_each(self, builder: &mut Builder, left: &[Value], right: &[Value]) -> Values {
        left.iter().zip(right).map(|(&left, &right)| self.combine(builder, left, right)).collect()
    }

    /// Emits a copy of the loop that starts from the identities, and returns its totals. The copy runs between
    /// `bounds`, takes every `stride`th iteration, and has these `attributes`.
    pub fn partial(
        self,
        pass: &mut impl Rewrite<'a>,
        bounds: [Value; 2],
        stride: i64,
        attributes: ForAttributes,
    ) -> Values {
        let rewriter = pass.rewriter();
        let totals = rewriter.all(self.0.carried);
        let identities = self.identities(&mut rewriter.builder, &totals);
        let (index, current) = rewriter.builder.open_for(&identities);
        let next = pass.inline(self.0.body, &[&[index], &current[..]].concat());
        pass.rewriter().builder.close_for(
            bounds,
            &identities,
            ForAttributes { step: self.0.step * stride, ..attributes },
            &next,
        )
    }

    /// Like [`ReductionLoop::partial`], but emits this many `trips` from `first` on as straight-line code.
    pub fn partial_in_line(self, pass: &mut impl Rewrite<'a>, first: Value, trips: i64, stride: i64) -> Values {
        let rewriter = pass.rewriter();
        let totals = rewriter.all(self.0.carried);
        (0..trips).fold(self.identities(&mut rewriter.builder, &totals), |totals, trip| {
            let index = pass.rewriter().builder.offset(first, trip * stride * self.0.step);
            pass.inline(self.0.body, &[&[index], &totals[..]].concat())
        })
    }

    /// The attributes that mark a partial loop as a long sum, if this loop is one, so that the part is summed
    /// accurately too.
    pub fn long_sum_attributes(self) -> ForAttributes {
        ForAttributes { long_sum_threshold: self.0.long_sum_threshold, ..ForAttributes::default() }
    }
}
