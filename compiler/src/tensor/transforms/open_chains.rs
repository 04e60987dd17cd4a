//! Lets a chain of products be regrouped across a `dense`, where that may shrink it.
//!
//! ```text
//! let t[i, k] = sum[j](a[i, j] * x[j, k])
//! y[i] = sum[k](dense(t[i, k]) * w[k])          y[i] = sum[k](t[i, k] * w[k])
//! ```
//!
//! The planner can then compute `a @ (x @ w)`. The two differ in the pattern of `y`, and where `w` is not finite. So
//! this applies only if that pattern does not matter, and `w` is a parameter, whose infinities the language leaves to
//! the plan.

use rustc_hash::FxHashSet;
use sparsec_dialects::Reduction;

use super::context::TransformContext;
use super::inline;
use crate::tensor::presence_needs::read_for_values_only;
use crate::tensor::{Expr, Fill, Operator, Program, Statement, Step};

pub const NAME: &str = "regrouping";

pub fn run(program: &Program, context: &mut TransformContext) -> Program {
    let lets = inline::inlinable_lets(program);
    let values_only = read_for_values_only(program, &lets);
    let is_a_sparse_sum = |statement: &&Statement| {
        matches!(statement.body, Expr::Reduce(Reduction::Sum, ..)) && statement.body.fill() == Fill::ZERO
    };
    let statements = program.steps.iter().filter_map(Step::as_statement);
    let sums = FxHashSet::from_iter(statements.filter(is_a_sparse_sum).map(|statement| &statement.result));
    program.clone().map_statements(|statement| {
        let Expr::Reduce(Reduction::Sum, _, term) = &statement.body else { return statement };
        if !statement.result.ty.encoding.is_dense() && !values_only.contains(&statement.result) {
            return statement;
        }
        let (mut body, points) = (statement.body.clone(), context.estimates.points_of(&statement.indices));
        let is_stored = |factor: &Expr| matches!(factor, Expr::Read(access) if program.params.contains(&access.tensor));
        let (stored, computed): (Vec<&Expr>, Vec<&Expr>) = term.factors().into_iter().partition(|it| is_stored(it));
        if let ([_, ..], [factor @ Expr::Apply(Operator::Everywhere, operands)]) = (&stored[..], &computed[..])
            && let Expr::Read(access) = &operands[0]
            && sums.contains(&access.tensor)
            && lets.contains(&access.tensor)
            && access.subscripts.len() > 1
            && (context.is_implicit(&access.tensor) || points < context.estimates.points(&access.tensor.ty.shape))
        {
            body = body.replace(factor, &operands[0]);
            context.note(NAME, &statement.result, format!("may be regrouped with {}", access.tensor.name));
        }
        // A dense `let` is present everywhere for its readers.
        let stays_full = lets.contains(&statement.result) && statement.body.is_full();
        Statement { body: if stays_full { body.into_full() } else { body }, ..statement }
    })
}
