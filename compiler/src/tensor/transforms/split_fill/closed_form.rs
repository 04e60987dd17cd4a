//! A reduction along which the background is constant, as its stored terms and a closed form for the rest.
//!
//! ```text
//! sum[i]((x[i, j] - m[j])^2)        sum[i](where(stored(x[i, j]), (x[i, j] - m[j])^2, 0))
//!                                       + (M - count[j]) * (0 - m[j])^2
//! ```
//!
//! Each term is computed just as it is written, so nothing cancels and nothing can overflow that did not before.

use sparsec_dialects::Reduction;

use super::background::Background;
use crate::tensor::reduction::reduce_copies;
use crate::tensor::transforms::context::TransformContext;
use crate::tensor::{Expr, IndexVar, Indexed, Operator};

/// The reduction of `term` over `indices`, if the background is constant along some of those.
pub fn rewrite(reduction: Reduction, indices: &[IndexVar], term: &Expr, context: &TransformContext) -> Option<Expr> {
    // A sparse reduction must keep its pattern. The closed form is present if the background is, even where no term is
    // absent, and only a test of values could make that a new entry.
    let tests_values = term.any(&mut |node| matches!(node, Expr::Apply(Operator::Without(_), _)));
    if reduction == Reduction::Prod || (tests_values && !term.is_full()) {
        return None;
    }
    let Background { pattern, value } = Background::of(term, indices, context)?;
    let (inner, outer): (Vec<IndexVar>, Vec<IndexVar>) =
        indices.iter().cloned().partition(|index| pattern.uses(index) && !value.uses(index));
    if inner.is_empty() {
        return None;
    }
    let identity = Expr::Literal(reduction.identity(term.element()), term.element());
    let stored_terms = Expr::apply(Operator::WHERE, [pattern.clone(), term.clone(), identity]);
    let parts = [Expr::reduce(reduction, &inner, stored_terms), reduce_copies(reduction, &inner, &pattern, value)];
    Some(Expr::reduce(reduction, &outer, Expr::apply(Operator::combining(reduction), parts)))
}
