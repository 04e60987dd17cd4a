//! The sizes that need a plan of their own when they are 0.
//!
//! `s * (a @ b)` has the pattern of `s` even if the sum is empty, but a general plan may reach an entry only through a term.
//! The JIT compiles again for a size of 0. An object has to bring such plans with it.

use sparsec_dialects::Dim;

use crate::Signature;
use crate::tensor::{Expr, IndexVar, Indexed, Leaf, Loop, Program, Step, needed};

/// Enough for every combination of six sizes. Of more, the smallest combinations are taken.
const MOST_PLANS: usize = 63;

/// Sets of numbers of dimensions. Each comes before its subsets.
pub fn combinations(program: Program, signature: &Signature) -> Vec<Vec<usize>> {
    let sparse = Vec::from_iter(program.results.into_iter().filter(|result| !result.ty.encoding.is_dense()));
    let steps = needed(program.steps, &sparse);
    let bodies = Vec::from_iter(steps.iter().filter_map(Step::as_statement).map(|statement| statement.whole_body()));
    let matters = |&number: &usize| {
        let size = Dim::Named(signature.dimensions[number].clone());
        bodies.iter().any(|body| body.any(&mut |node| is_present_when_empty(node, &size)))
    };
    let dimensions = Vec::from_iter((0..signature.dimensions.len()).filter(matters));
    let (mut sets, mut next) = (vec![Vec::new()], 0);
    while let Some(set) = sets.get(next).filter(|_| sets.len() <= MOST_PLANS).cloned() {
        let later = dimensions.iter().filter(|&number| set.last() < Some(number));
        sets.extend(later.map(|&number| [&set[..], &[number]].concat()));
        next += 1;
    }
    sets.into_iter().skip(1).take(MOST_PLANS).rev().collect()
}

/// Whether `expr` is a reduction over `size` that can have entries where that is 0.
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
