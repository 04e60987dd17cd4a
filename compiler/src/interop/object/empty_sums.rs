//! Finds the dimensions that need a separate plan when their size is 0.
//!
//! `s * (a @ b)` has the pattern of `s` even if the summed dimension is empty. But a plan for general sizes may create
//! an entry of the result only when it meets a term of the sum, and would then create none. The JIT simply compiles
//! again when a size is 0. An object file cannot, so it has to contain those plans in advance.

use sparsec_dialects::Dim;

use crate::KernelSignature;
use crate::tensor::{Expr, IndexVar, Indexed, Leaf, Loop, Program, Step, live_steps};

/// The most extra plans in one object: enough for every nonempty subset of six dimensions. With more dimensions, the
/// smallest subsets are taken.
const MAX_PLANS: usize = 63;

/// Lists the sets of dimensions that need a plan for the case that all their sizes are 0. A dimension is given by its
/// position in `signature`. Each set comes before its subsets, so the first set that fits a call is the most specific.
pub fn combinations(program: Program, signature: &KernelSignature) -> Vec<Vec<usize>> {
    let sparse = Vec::from_iter(program.results.into_iter().filter(|result| !result.ty.encoding.is_dense()));
    let steps = live_steps(program.steps, &sparse);
    let bodies = Vec::from_iter(steps.iter().filter_map(Step::as_statement).map(|statement| statement.whole_body()));
    let needs_a_plan = |&dimension: &usize| {
        let size = Dim::Named(signature.dimensions[dimension].clone());
        bodies.iter().any(|body| body.any(&mut |node| is_present_when_empty(node, &size)))
    };
    let dimensions = Vec::from_iter((0..signature.dimensions.len()).filter(needs_a_plan));
    // Enumerate the subsets breadth first, so that the small ones come first.
    let (mut sets, mut next) = (vec![Vec::new()], 0);
    while let Some(set) = sets.get(next).filter(|_| sets.len() <= MAX_PLANS).cloned() {
        let later = dimensions.iter().filter(|&dimension| set.last() < Some(dimension));
        sets.extend(later.map(|&dimension| [&set[..], &[dimension]].concat()));
        next += 1;
    }
    sets.into_iter().skip(1).take(MAX_PLANS).rev().collect()
}

/// Whether `expr` is a reduction over a dimension `size` whose result can have entries even if that size is 0.
fn is_present_when_empty(expr: &Expr, size: &Dim) -> bool {
    let Expr::Reduce(_, loops, _) = expr else { return false };
    let survives = |index: &IndexVar| {
        expr.presence(&mut |leaf| match leaf {
            Leaf::Access(access) => !access.uses(index),
            Leaf::Test(test) => !test.uses(index),
        })
    };
    Loop::indices(loops).iter().any(|index| index.size == *size && survives(index))
}
