//! Turns a sum over gathered matrices inside out, so that all the work on one matrix is done while it is in the cache,
//! and shares its loads. A mixture of experts is the usual case.
//!
//! ```text
//! y[t, h] = sum[d](x[t, d] * w[ids[t], d, h])       y[t, h] = sum[e, d]((e == ids[t]) * x[t, d] * w[e, d, h])
//! ```
//!
//! `invert_gather` then stores the equation as a sparse matrix, whose row `e` lists the `t` that take `w[e]`.

use sparsec_dialects::{Encoding, GatherMode, Reduction, TensorType};

use super::context::TransformContext;
use super::inline;
use crate::tensor::{
    Access, Constraint, Expr, Fill, Gather, IndexVar, Indexed, Loop, Program, Statement, Step, Subscript, SumFacts,
    TensorVar, Term,
};

/// A gathered slice with fewer values than this takes less time to read than to group.
const LEAST_SLICE_VALUES: f64 = 4096.0;

/// The gather that picks a slice of `access`, and the dimension that it is in, if the slices are large matrices and
/// each is picked many times.
fn shared_slices<'a>(access: &'a Access, context: &TransformContext) -> Option<(usize, &'a Gather)> {
    let (dimension, gather) =
        access.subscripts.iter().enumerate().find_map(|(dimension, subscript)| match subscript {
            Subscript::Gather(gather) if gather.mode != GatherMode::Fill => Some((dimension, &**gather)),
            _ => None,
        })?;
    let (places, slices) = (gather.access.indices(), context.estimates.size(&gather.size));
    let fits = access.is_dense() && access.subscripts.len() >= 3 && (1..=2).contains(&places.len());
    let pays = context.is_small_share(slices / context.estimates.points_of(&places))
        && context.is_small_share(LEAST_SLICE_VALUES / 4.0 / (context.estimates.entries(&access.tensor) / slices));
    (fits && pays).then_some((dimension, gather))
}

/// Returns the program, and the indices that now go over the slices.
pub fn run(program: &Program, context: &mut TransformContext) -> (Program, Vec<IndexVar>) {
    // Python gives a gather a `let` of its own.
    let picks_slices = |statement: &Statement| {
        statement.copied_access().is_some_and(|access| shared_slices(access, context).is_some())
    };
    let program = inline::single_use_lets_where(program.clone(), picks_slices);
    let (mut steps, mut slice_indices) = (Vec::new(), Vec::new());
    for step in &program.steps {
        let grouped = step.as_statement().filter(|statement| !statement.accumulates()).and_then(|statement| {
            let sums = statement.body.distinct(|node| matches!(node, Expr::Reduce(..)).then_some(node));
            let (sum, slice, regrouped) =
                with_slices_summed(sums.first()?, context).map(|(slice, new)| (sums[0], slice, new))?;
            slice_indices.push(slice);
            let indices = Vec::from_iter(statement.indices.iter().filter(|index| sum.uses(index)).cloned());
            if *sum == statement.body && statement.result.ty.encoding.is_dense() {
                return Some(vec![Statement { body: regrouped, ..statement.clone() }]);
            }
            // The sum is finished only after the last slice, so what is computed from it must wait.
            let shape = indices.iter().map(|index| index.size.clone()).collect();
            let ty = TensorType { element: sum.element(), shape, encoding: Encoding::dense(indices.len()) };
            let total = TensorVar::new(&format!("{}_sum", statement.result.name), ty);
            let rest = statement.body.replace(sum, &Expr::Read(Access::new(&total, &indices)));
            context.must_store.insert(total.clone());
            let temporary = Statement::new(total, indices, regrouped, statement.location);
            Some(vec![
                Statement { is_range_checked: statement.is_range_checked, ..temporary },
                Statement { body: rest, ..statement.clone() },
            ])
        });
        steps
            .extend(grouped.map_or_else(|| vec![step.clone()], |parts| parts.into_iter().map(Step::Compute).collect()));
    }
    (Program { steps, ..program }, slice_indices)
}

/// The index of the slices, and `sum` with a loop over it. Returns `None` unless `sum` is a dense sum in which a factor
/// has [`shared_slices`].
fn with_slices_summed(sum: &Expr, context: &TransformContext) -> Option<(IndexVar, Expr)> {
    let Expr::Reduce(Reduction::Sum, loops, term) = sum else { return None };
    (term.fill() == Fill::Full && !term.has_reduction()).then_some(())?;
    let (access, (dimension, gather)) =
        term.accesses().into_iter().find_map(|access| Some((access, shared_slices(access, context)?)))?;
    // A place that is summed over gives each total terms from several slices.
    let summed = Loop::indices(loops);
    let is_long = gather.access.indices().iter().any(|place| summed.contains(place) && place.sum_facts.is_long);
    let slice = IndexVar::new("slice", gather.size.clone()).with_sum_facts(SumFacts {
        is_long,
        is_single: true,
        ..SumFacts::default()
    });
    let mut read = access.clone();
    read.subscripts[dimension] = Subscript::Index(slice.clone());
    let equation =
        Constraint::equation(Subscript::Index(slice.clone()).to_affine(), &Term::Gather(gather.clone().into()).into());
    let term = term.replace(&Expr::Read(access.clone()), &Expr::Read(read));
    Some((slice.clone(), term.sum_where(&[vec![slice], summed].concat(), [equation])))
}
