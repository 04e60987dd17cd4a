//! Inverts a gather along a sparse level, so that each stored entry looks up where it goes.
//!
//! ```text
//! y[i, j] = sum[c]((c == ids[j]) * a[i, c])        let places[c, j] = (c == ids[j])
//!                                                  y[i, j] = sum[c](stored(places[c, j]) * a[i, c])
//! ```
//!
//! The left is `a[i, ids[j]]` as `level_space` writes it. It searches each row for each of `ids`. On the right,
//! `places` is a sparse matrix with one entry for each of `ids`, and the product steps through the entries of `a`.

use super::context::TransformContext;
use super::{group_gathers, inline};
use crate::tensor::{Constraint, Expr, IndexVar, Indexed, Loop, Operator, Program, Statement, Step};

pub const NAME: &str = "invert-gathers";

pub fn run(program: &Program, context: &mut TransformContext) -> Program {
    let ((program, slices), mut steps) = (group_gathers::run(program, context), Vec::new());
    for step in &program.steps {
        let Step::Compute(statement) = step else {
            steps.push(step.clone());
            continue;
        };
        let mut inverses = Vec::new();
        let body = invert(&statement.body, statement, &slices, context, &mut inverses);
        if inverses.is_empty() || !inline::is_within_limits(statement, &body) {
            steps.push(step.clone());
            continue;
        }
        for inverse in inverses {
            context.note(
                NAME,
                &statement.result,
                format!("looks up where each stored entry goes, in {}", inverse.result.name),
            );
            context.record(&inverse);
            context.must_store.insert(inverse.result.clone());
            steps.push(Step::Compute(inverse));
        }
        steps.push(Step::Compute(Statement {
            is_range_checked: statement.is_range_checked,
            ..statement.with_body(body)
        }));
    }
    Program { steps, ..program }
}

/// `expr` with each gather that is worth it inverted. The statements that make the inverses are added to `inverses`.
/// `slices` are the indices that `group_gathers` has made for this purpose.
fn invert(
    expr: &Expr,
    statement: &Statement,
    slices: &[IndexVar],
    context: &TransformContext,
    inverses: &mut Vec<Statement>,
) -> Expr {
    let mut expr = expr.map_children(|child| invert(child, statement, slices, context, inverses));
    let Expr::Reduce(_, loops, term) = expr.clone() else { return expr };
    let required = term.required_constraints();
    for coordinate in Loop::indices(&loops) {
        let Some(equation) = required.iter().find(|equation| match slices.contains(&coordinate) {
            true => equation.form.uses(&coordinate),
            false => is_searched_for(&coordinate, equation, &term, &required, context),
        }) else {
            continue;
        };
        let mut others = Vec::from_iter(equation.form.indices().into_iter().filter(|index| *index != coordinate));
        if slices.contains(&coordinate) {
            // The longest run of places comes last, where they share the loads of a slice.
            others.sort_by_key(|index| context.estimates.size(&index.size) as u64);
        }
        let indices: Vec<IndexVar> = [coordinate.clone()].into_iter().chain(others).collect();
        let (holds, gather) = (Expr::Within(equation.clone()), equation.form.gathers().next().expect("it has one"));
        let name = format!("{}_places", gather.access.tensor.name);
        let (inverse, read) = Statement::for_part(&name, &indices, &holds, statement.location);
        expr = expr.replace(&holds, &Expr::apply(Operator::Stored, [read]));
        inverses.push(inverse);
    }
    expr
}

/// Whether `equation` sets `coordinate` to a gather, and `term` would search for each of those under each of many
/// parents.
fn is_searched_for(
    coordinate: &IndexVar,
    equation: &Constraint,
    term: &Expr,
    required: &[Constraint],
    context: &TransformContext,
) -> bool {
    let Some(gather) = equation.form.gathers().next() else { return false };
    let places = gather.access.indices();
    if !equation.is_equation()
        || equation.form.terms.len() != 2
        || equation.form.weight(coordinate).is_none()
        || !(1..=2).contains(&places.len())
    {
        return false;
    }
    // `a[rows[n], columns[n]]` searches once for each n, which no inverse would beat.
    let moves_with_places = |parent: &IndexVar| {
        let ties = |other: &Constraint| other.form.uses(parent) && places.iter().any(|place| other.form.uses(place));
        places.contains(parent) || required.iter().any(ties)
    };
    term.accesses().into_iter().any(|access| {
        let Some(depth) = access.levels().position(|(level, subscript)| !level.is_full() && subscript.is(coordinate))
        else {
            return false;
        };
        let parents = Vec::from_iter(access.levels().take(depth).flat_map(|(_, subscript)| subscript.indices()));
        let entries_of_a_parent = context.estimates.entries(&access.tensor) / context.estimates.points_of(&parents);
        !parents.is_empty()
            && !parents.iter().any(moves_with_places)
            && context.is_small_share(entries_of_a_parent / context.estimates.points_of(&places) / 16.0)
    })
}
