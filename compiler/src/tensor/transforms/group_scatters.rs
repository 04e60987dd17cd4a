//! Groups the terms of a scatter into a sparse matrix by where they go. As written, they would all pass through one hash
//! table, and then be sorted.
//!
//! ```text
//! y[r, c] = sum[n]((r == i[n]) * (c == j[n]) * v[n])        let terms[r, n] = (r == i[n])
//!                                                           y[r, c] = sum[n](terms[r, n] * (c == j[n]) * v[n])
//! ```
//!
//! `terms` is made by a counting sort, and each row of `y` then needs only a small workspace. If the coordinates are the
//! same in every call, the terms are grouped by column too, once. A call then adds up each entry's terms in turn.

use rustc_hash::FxHashSet;
use sparsec_dialects::{MAX_RANK, Number, Scalar};

use super::context::TransformContext;
use super::invert_gather::NAME;
use crate::tensor::{Affine, Expr, IndexVar, Indexed, Loop, Operator, Program, Statement, Step, TensorVar};

pub fn run(program: &Program, context: &mut TransformContext) -> Program {
    let (unchanging, mut steps) = (program.unchanging_tensors(), Vec::new());
    for step in &program.steps {
        let grouped = step.as_statement().and_then(|statement| group(statement, &unchanging));
        let Some((lists, statement)) = grouped else {
            steps.push(step.clone());
            continue;
        };
        context.note(NAME, &statement.result, "groups the terms of its scatter by where they go");
        for list in lists {
            context.record(&list);
            context.must_store.insert(list.result.clone());
            steps.push(Step::Compute(list));
        }
        steps.push(Step::Compute(statement));
    }
    Program { steps, ..program.clone() }
}

/// If `statement` scatters into a sparse matrix, returns the statements that group its terms, and itself as their reader.
fn group(statement: &Statement, unchanging: &FxHashSet<TensorVar>) -> Option<(Vec<Statement>, Statement)> {
    let [row, column] = &statement.level_indices()[..] else { return None };
    let scatters = |term: &Expr, index: &IndexVar| {
        let mut equations = term.factors().into_iter().filter_map(Expr::as_equation);
        let is_a_scatter = |form: &Affine| {
            form.terms.len() == 2
                && form.weight(index).is_some()
                && form.gathers().any(|gather| !gather.access.uses(row) && !gather.access.uses(column))
        };
        equations.find(|equation| is_a_scatter(&equation.form)).map(|equation| Expr::Within(equation.clone()))
    };
    let sums = statement.body.distinct(|node| match node {
        Expr::Reduce(_, loops, term)
            if !statement.result.ty.encoding.is_dense()
                && term.is_bound(&[&statement.indices[..], &Loop::indices(loops)].concat()) =>
        {
            Some((Loop::indices(loops), [scatters(term, row)?, scatters(term, column)?]))
        }
        _ => None,
    });
    let (summed, [to_row, to_column]) = sums.into_iter().find(|(summed, _)| summed.len() + 2 <= MAX_RANK)?;
    let list = |name: &str, leading: &[IndexVar], entry: Expr| {
        let indices = Vec::from_iter(leading.iter().chain(summed.iter().filter(|index| entry.uses(index))).cloned());
        Statement::for_part(&format!("{}_{name}", statement.result.name), &indices, &entry, statement.location)
    };
    let stored = |(listing, read)| (listing, Expr::apply(Operator::Stored, [read]));
    let (by_row, in_row) = stored(list("terms", std::slice::from_ref(row), to_row.clone()));
    let mut are_fixed = true;
    [&to_row, &to_column]
        .iter()
        .for_each(|test| test.walk_accesses(&mut |access, _| are_fixed &= unchanging.contains(&access.tensor)));
    if !are_fixed {
        return Some((vec![by_row], statement.with_body(statement.body.replace(&to_row, &in_row))));
    }
    let in_both = Expr::apply(Operator::AND, [in_row, to_column.clone()]);
    let (by_entry, in_entry) = stored(list("entry_terms", &[row.clone(), column.clone()], in_both));
    let always = Expr::Literal(Number::ONE, Scalar::Bool);
    Some((
        vec![by_row, by_entry],
        statement.with_body(statement.body.replace(&to_row, &in_entry).replace(&to_column, &always)),
    ))
}
