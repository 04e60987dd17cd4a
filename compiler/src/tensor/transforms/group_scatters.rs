//! Groups the terms of a scatter into a sparse matrix by where they go. As written, they would all pass through one
//! hash table, and then be sorted.
//!
//! ```text
//! y[r, c] = sum[n]((r == i[n]) * (c == j[n]) * v[n])        let terms[r, n] = (r == i[n])
//!                                                           y[r, c] = sum[n](terms[r, n] * (c == j[n]) * v[n])
//! ```
//!
//! `terms` is made by a counting sort, and each row of `y` then needs only a small workspace. If the coordinates are
//! the same in every call, the terms are grouped by column too, once. A call then adds up each entry's terms in turn.

use rustc_hash::FxHashSet;
use sparsec_dialects::{Dim, MAX_RANK, Number, Scalar};

use super::context::TransformContext;
use super::invert_gather::NAME;
use crate::tensor::{
    Affine, Constraint, Expr, Fill, IndexVar, Indexed, Loop, Operator, Program, Statement, Step, SumFacts, TensorVar,
};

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

/// If `statement` scatters into a sparse matrix, returns the statements that group its terms, and itself as their
/// reader.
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
        Expr::Reduce(reduction, loops, term)
            if !statement.result.ty.encoding.is_dense()
                && term.is_bound(&[&statement.indices[..], &Loop::indices(loops)].concat()) =>
        {
            Some((node, *reduction, Loop::indices(loops), &**term, [scatters(term, row)?, scatters(term, column)?]))
        }
        _ => None,
    });
    let (sum, reduction, summed, term, [to_row, to_column]) =
        sums.into_iter().find(|(_, _, summed, ..)| summed.len() + 2 <= MAX_RANK)?;
    let part = |name: &str, indices: &[IndexVar], entry: Expr| {
        Statement::for_part(&format!("{}_{name}", statement.result.name), indices, &entry, statement.location)
    };
    let stored = |(listing, read)| (listing, Expr::apply(Operator::Stored, [read]));
    let row_indices =
        Vec::from_iter([row].into_iter().chain(summed.iter().filter(|index| to_row.uses(index))).cloned());
    let (by_row, in_row) = stored(part("terms", &row_indices, to_row.clone()));

    let mut are_fixed = true;
    for test in [&to_row, &to_column] {
        test.walk_accesses(&mut |access, _| are_fixed &= unchanging.contains(&access.tensor));
    }
    let always = Expr::Literal(Number::ONE, Scalar::Bool);
    let value = term.replace(&to_row, &always).replace(&to_column, &always);
    let is_listable = are_fixed && value.is_bound(&summed) && !matches!(value.fill(), Fill::Absent(_));
    let Some((number, numbering)) = is_listable.then(|| number_terms(&summed)).flatten() else {
        return Some((vec![by_row], statement.with_body(statement.body.replace(&to_row, &in_row))));
    };
    let in_both = Expr::apply(Operator::AND, [in_row, to_column]);
    let numbered = |term: Expr| match &numbering {
        Some(equation) => term.sum_where(&summed, [equation.clone()]),
        None => term,
    };
    let (by_entry, in_entry) =
        stored(part("entry_terms", &[row.clone(), column.clone(), number.clone()], numbered(in_both)));
    let element = value.element();
    let entry = Expr::reduce(
        reduction,
        &[number],
        Expr::product([in_entry.cast(element), numbered(value).into_full()], element),
    );
    Some((vec![by_row, by_entry], statement.with_body(statement.body.replace(sum, &entry))))
}

/// Returns one index that numbers all the terms of a sum over `summed`, and the equation that ties it to them if they
/// are several. An equation's weights are constants, so only the first index may have a size that is not.
fn number_terms(summed: &[IndexVar]) -> Option<(IndexVar, Option<Constraint>)> {
    if let [only] = summed {
        return Some((only.clone(), None));
    }
    let mut position = Affine::from(summed.first()?);
    for index in &summed[1..] {
        let Dim::Fixed(size) = index.size else { return None };
        position = Affine::from(index).plus(i64::try_from(size).ok()?, &position);
    }
    let facts = SumFacts { is_long: summed.iter().any(|index| index.sum_facts.is_long), ..SumFacts::default() };
    let number =
        IndexVar::new("term", Dim::product(summed.iter().map(|index| index.size.clone()))).with_sum_facts(facts);
    let equation = Constraint::equation((&number).into(), &position);
    position.has_bounded_coefficients().then_some((number, Some(equation)))
}
