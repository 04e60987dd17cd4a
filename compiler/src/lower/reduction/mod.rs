//! Factoring a reduction's loop: partial reductions over parts of its range, and their combination.
//!
//! A [`ReductionLoop`] makes the parts. A GPU deals them to threads and to launches, and [`long_sums`] chains them so that
//! little is lost to rounding. `algebra::Factoring` does the same to whole statements, for tiles and clusters.

pub mod compensated;

use sparsec_dialects::{Builder, ForAttributes, ForOp, Opcode, Reduction, Rewrite, Value, Values};

/// A `loop.for` that carries only totals, which it reduces `by` its attribute, and flags that some term was present.
#[derive(Clone, Copy)]
pub struct ReductionLoop<'a>(pub ForOp<'a>);

impl<'a> ReductionLoop<'a> {
    fn reduction(self, builder: &Builder, total: Value) -> Reduction {
        if self.0.reduction.takes(builder.ty(total).element()) { self.0.reduction } else { Reduction::Any }
    }

    /// What each of `totals` would be with no terms.
    pub fn identities(self, builder: &mut Builder, totals: &[Value]) -> Values {
        let identity = |&total: &Value| {
            let ty = builder.ty(total).clone();
            builder.number(self.reduction(builder, total).identity(ty.element()), ty)
        };
        totals.iter().map(identity).collect()
    }

    pub fn combine(self, builder: &mut Builder, left: Value, right: Value) -> Value {
        builder.arith(Opcode::combining(self.reduction(builder, left)), &[left, right])
    }

    pub fn combine_each(self, builder: &mut Builder, left: &[Value], right: &[Value]) -> Values {
        left.iter().zip(right).map(|(&left, &right)| self.combine(builder, left, right)).collect()
    }

    /// The totals of a part alone: of one step in each `stride`, between these `bounds`. Its loop has the `attributes`.
    pub fn partial(
        self,
        pass: &mut impl Rewrite<'a>,
        bounds: [Value; 2],
        stride: i64,
        attributes: ForAttributes,
    ) -> Values {
        let rewriter = pass.rewriter();
        let totals = rewriter.all(self.0.carried);
        let empty = self.identities(&mut rewriter.new, &totals);
        let (index, current) = rewriter.new.open_for(&empty);
        let next = pass.inline(self.0.body, &[&[index], &current[..]].concat());
        pass.rewriter().new.close_for(bounds, &empty, ForAttributes { step: self.0.step * stride, ..attributes }, &next)
    }

    /// The attribute that keeps a loop over a part of a long sum long itself.
    pub fn long_sum_attributes(self) -> ForAttributes {
        ForAttributes { long_sum_threshold: self.0.long_sum_threshold, ..ForAttributes::default() }
    }
}
