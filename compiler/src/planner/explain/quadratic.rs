//! Finds where a plan visits about as many points as a sparse operand's whole shape has. No transform has avoided that,
//! so the user may want to write the program differently.

use crate::planner::Plan;
use crate::tensor::estimates::Estimates;
use crate::tensor::{Expr, IndexVar, Indexed, Loop, Statement, TensorVar};

/// Loops with fewer iterations than this for each value of the largest operand are not worth a warning.
const WARN_FROM: f64 = 400.0;

/// The outermost term of `statement` that is evaluated at quadratically many points, and about how many.
pub fn dense_term<'a>(plan: &Plan, statement: &'a Statement) -> Option<(&'a Expr, f64)> {
    let sparse = plan.program.params.iter().filter(|param| {
        // Visiting every point costs little more than the entries do, unless most points are absent.
        !param.ty.encoding.is_dense() && plan.estimates.entries(param) < 0.25 * plan.estimates.points(&param.ty.shape)
    });
    let smallest_shape = sparse.map(|param| plan.estimates.points(&param.ty.shape)).reduce(f64::min)?;
    let least = f64::max(smallest_shape / 2.0, WARN_FROM * plan.estimates.max_stored_values);
    let mut terms = Vec::new();
    let indices = Loop::indices(&statement.loops);
    let share = plan.estimates.density(&statement.body, &indices);
    collect_terms(&plan.estimates, &statement.body, &indices, share, &mut terms);
    // A sparse operand times dense ones costs its entries times their widths, however large those are.
    let is_limited = |term: &Expr| {
        let indices = term.indices();
        let sparse = Vec::from_iter(term.accesses().into_iter().filter(|access| !access.is_dense()));
        let is_a_width = |index: &IndexVar| {
            let is_a_sparse_size =
                |param: &TensorVar| !param.ty.encoding.is_dense() && param.ty.shape.contains(&index.size);
            !plan.program.params.iter().any(is_a_sparse_size)
        };
        matches!(sparse[..], [only] if term.lies_within(only) && indices.iter().all(|index| only.uses(index) || is_a_width(index)))
    };
    terms.into_iter().find(|&(term, points)| points >= least && !is_limited(term))
}

/// Adds `term`, inside loops over `indices`, and then the terms of its reductions, each with how often it is evaluated.
/// It runs at this `share` of the points.
fn collect_terms<'a>(
    estimates: &Estimates,
    term: &'a Expr,
    indices: &[IndexVar],
    share: f64,
    terms: &mut Vec<(&'a Expr, f64)>,
) {
    terms.push((term, share * estimates.points_of(indices)));
    let mut pending = vec![(term, share)];
    while let Some((node, share)) = pending.pop() {
        match node {
            Expr::Reduce(_, loops, inner) => {
                let all = [indices, &Loop::indices(loops)].concat();
                let share = share * estimates.density(inner, &all) / estimates.density(inner, indices);
                collect_terms(estimates, inner, &all, share, terms)
            }
            _ => pending
                .extend(node.children().iter().map(|child| (child, share.min(estimates.density(child, indices))))),
        }
    }
}
