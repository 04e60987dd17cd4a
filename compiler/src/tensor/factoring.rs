//! Factors a statement's reduction into partial results over parts of its range, and a second reduction that combines
//! them. The parts can then be computed independently. Halide calls this `rfactor`.
//!
//! ```text
//! y[i] = max(sum[j](a[i, j]), 0)       partial[p, i] = sum[j in part p](a[i, j])
//!                                      y[i] = max(sum[p](partial[p, i]), 0)
//! ```
//!
//! A part is one task, one tile of an accelerator, one worker of a cluster, or one block of a loop. The callers divide
//! the range; this module takes the expression apart and puts it together again. `opt/factor_long_sums.rs` factors a
//! single loop of the `loop` dialect.

use sparsec_dialects::{LoopRole, NumberKind, Reduction};

use super::{Expr, IndexVar, Loop, Operator, Statement};

/// A reduction that is to be factored, and the statement's body that contains it.
pub struct Factoring<'e> {
    body: &'e Expr,
    /// The [`Expr::Reduce`] node in `body`. The public fields are its contents.
    sum: &'e Expr,
    pub reduction: Reduction,
    pub loops: &'e [Loop],
    pub term: &'e Expr,
}

impl<'e> Factoring<'e> {
    /// Returns the factoring of `sum`, a subtree of `body`, or `None` if `sum` is not a reduction.
    pub fn at(body: &'e Expr, sum: &'e Expr) -> Option<Factoring<'e>> {
        let Expr::Reduce(reduction, loops, term) = sum else { return None };
        Some(Factoring { body, sum, reduction: *reduction, loops, term })
    }

    /// Returns the factoring of a `body` that is one reduction, so that nothing is left to compute once the parts are
    /// combined. The reduction may be under a cast, if casting each part gives the same result as casting the total.
    /// Returns `None` for any other body.
    pub fn of_whole_body(body: &'e Expr) -> Option<Factoring<'e>> {
        let sum = if let Expr::Apply(Operator::Cast(_), operands) = body { &operands[0] } else { body };
        let (factoring, kinds) = (Factoring::at(body, sum)?, [body.element().kind(), sum.element().kind()]);
        let commutes = match factoring.reduction {
            Reduction::Sum | Reduction::Prod => kinds == [NumberKind::Integer; 2],
            _ => kinds == [NumberKind::Float; 2],
        };
        (body.element() == sum.element() || commutes).then_some(factoring)
    }

    /// Returns the body with `total`, the combination of the parts, in place of the reduction. `total` may have another
    /// element type, and is cast as needed.
    pub fn finish(&self, total: Expr) -> Expr {
        match self.body {
            Expr::Apply(Operator::Cast(to), operands) if operands[0] == *self.sum && *to == total.element() => total,
            _ => self.body.replace(self.sum, &total.cast(self.sum.element())),
        }
    }

    /// Returns the reduction of `partial` over the index `part`. It is computed in the widened type, and cast back to
    /// the type of `partial`.
    pub fn combination(reduction: Reduction, part: IndexVar, partial: Expr) -> Expr {
        let element = partial.element();
        Expr::reduce(reduction, &[part], partial.cast(element.widened())).cast(element)
    }
}

impl Statement {
    /// The reduced index that threads split, and the number of tasks. Each task computes a partial result.
    pub fn threaded_reduction(&self) -> Option<(&IndexVar, u32)> {
        let Loop { index, role: LoopRole::Thread { tasks } } = self.loops.first()? else { return None };
        (!self.indices.contains(index)).then_some((index, *tasks))
    }

    /// Moves the loops of a body that is one reduction into the statement's schedule, so that they can be tiled and
    /// placed around the other loops. Each block's partial result is then accumulated in the result's memory.
    ///
    /// Returns `None` if the body is not a reduction, or if the statement already accumulates with another kind of
    /// reduction.
    pub fn factor_in_place(&self) -> Option<Statement> {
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
