//! Keeps an expression sparse in the calls in which its background, a single number, turns out to be zero.
//!
//! ```text
//! y[i, j] = a[i, j] > t        let is_dense = (0 > t) != false
//!                              y[i, j] = where(stored(a[i, j]) || is_dense, a[i, j] > t, false)
//! ```
//!
//! Whether `0 > t` depends on an argument, so no plan can know. But a loop over a union takes such a flag at run time,
//! and skips to the next stored entry unless it is set. So one plan is right for every `t`, and linear wherever the
//! result is sparse.

use sparsec_dialects::{Number, Predicate, Scalar};

use super::FillSplitter;
use super::background::Background;
use crate::tensor::{Expr, Indexed, Operator, Statement};

impl FillSplitter<'_> {
    /// `expr` with the same values, but absent outside its sparse operands' entries in a call in which its background
    /// is `fill`.
    pub(super) fn with_background_tested(&mut self, expr: &Expr, fill: Number) -> Option<Expr> {
        if !expr.is_full() || fill.to_f64().is_nan() {
            return None;
        }
        let Background { pattern, value } = Background::of(expr, &expr.indices(), self.context)?;
        if !value.indices().is_empty() {
            return None;
        }
        let (element, Statement { result, location, .. }) = (expr.element(), self.statement);
        // Only numbers can be compared.
        let compared_as = if element == Scalar::Bool { Scalar::I32 } else { element.widened() };
        let compared = [value, Expr::Literal(fill, element)].map(|operand| operand.cast(compared_as));
        let differs = Expr::apply(Operator::Compare(Predicate::NotEqual), compared).into_full();
        let (flag, is_dense) =
            Statement::temporary(&format!("{}_is_dense", result.name), Vec::new(), differs, *location);
        self.flags.push(flag);
        self.note("visits only stored entries, in the calls in which the absent ones give zero");
        let is_visited = Expr::apply(Operator::OR, [pattern, Expr::apply(Operator::Without(Number::ZERO), [is_dense])]);
        Some(Expr::apply(Operator::WHERE, [is_visited, expr.clone().into_full(), Expr::Literal(fill, element)]))
    }

    /// The product `term` of a sum, with the first factor that has such a background made sparse where that is zero.
    pub(super) fn with_a_factor_tested(&mut self, term: &Expr) -> Option<Expr> {
        let factors = Some(term.factors()).filter(|_| term.is_full())?;
        factors.into_iter().find_map(|factor| {
            let sparse = self.with_background_tested(factor, Number::ZERO)?;
            Some(term.replace(factor, &sparse))
        })
    }
}
