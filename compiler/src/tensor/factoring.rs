//! Factoring a statement's reduction: partial results over parts of its range, their combination, and what is left to do.
//!
//! ```text
//! y[i] = max(sum[j](a[i, j]), 0)       partial[p, i] = sum[j in part p](a[i, j])
//!                                      y[i] = max(sum[p](partial[p, i]), 0)
//! ```
//!
//! The parts are a simulator's tiles, a cluster's workers, or blocks of a loop. `passes::factor` does the same to one loop.

use sparsec_dialects::{NumberKind, Reduction};

use super::{Expr, IndexVar, Loop, Operator, Statement};

pub struct Factoring<'e> {
    body: &'e Expr,
    sum: &'e Expr,
    pub reduction: Reduction,
    pub loops: &'e [Loop],
    pub term: &'e Expr,
}

impl<'e> Factoring<'e> {
    /// That of `sum`, a part of `body`, if it is a reduction.
    pub fn at(body: &'e Expr, sum: &'e Expr) -> Option<Factoring<'e>> {
        let Expr::Reduce(reduction, loops, term) = sum else { return None };
        Some(Factoring { body, sum, reduction: *reduction, loops, term })
    }

    /// That of the reduction that `body` is, apart from a last cast that its parts can take just as well. Nothing is
    /// then left to do once they are combined.
    pub fn whole(body: &'e Expr) -> Option<Factoring<'e>> {
        let sum = if let Expr::Apply(Operator::Cast(_), operands) = body { &operands[0] } else { body };
        let (factoring, kinds) = (Factoring::at(body, sum)?, [body.element().kind(), sum.element().kind()]);
        let commutes = match factoring.reduction {
            Reduction::Sum | Reduction::Prod => kinds == [NumberKind::Integer; 2],
            _ => kinds == [NumberKind::Float; 2],
        };
        (body.element() == sum.element() || commutes).then_some(factoring)
    }

    /// The body, with the `total` of the parts in place of the reduction. That may be held in another type.
    pub fn finish(&self, total: Expr) -> Expr {
        match self.body {
            Expr::Apply(Operator::Cast(to), operands) if operands[0] == *self.sum && *to == total.element() => total,
            _ => self.body.replace(self.sum, &total.cast(self.sum.element())),
        }
    }

    /// The total of the `partial` results for each `part`, in their own type.
    pub fn combination(reduction: Reduction, part: IndexVar, partial: Expr) -> Expr {
        let element = partial.element();
        Expr::reduce(reduction, &[part], partial.cast(element.widened())).cast(element)
    }
}

impl Statement {
    /// The statement with the reduction that its body is among its own loops, so that a loop over blocks of that can go
    /// around the others. The result's memory then combines the partial result of each block.
    pub fn factored_in_place(&self) -> Option<Statement> {
        let Factoring { reduction, loops, term, .. } = Factoring::at(&self.body, &self.body)?;
        let loops = [&self.loops, loops].concat();
        (!self.accumulates() || self.reduction == reduction).then(|| Statement {
            loops,
            reduction,
            body: term.clone(),
            ..self.clone()
        })
    }
}
