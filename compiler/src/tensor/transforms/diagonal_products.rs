//! Turns a product with a diagonal matrix into a scaling, which has no sum.
//!
//! ```text
//! let d[i, k] = (k == i) * x[i]
//! y[i, j] = sum[k](d[i, k] * a[k, j])           y[i, j] = x[i] * a[i, j]
//! ```
//!
//! The result can then share the pattern of `a`, and needs no workspace.

use rustc_hash::FxHashMap;
use sparsec_dialects::Reduction;

use super::context::TransformContext;
use super::inline::{self, LetDefinition};
use crate::tensor::{Expr, IndexVar, Loop, Operator, Program, Subscript, Term, live_steps};

pub const NAME: &str = "fusion";

pub fn run(program: &Program, context: &mut TransformContext) -> Program {
    let (lets, mut diagonals) = (inline::inlinable_lets(program), FxHashMap::default());
    let mut has_changed = false;
    let mut program = program.clone().map_statements(|statement| {
        let is_diagonal = statement.body.factors().into_iter().any(|factor| equal_indices(factor).is_some());
        if is_diagonal && lets.contains(&statement.result) && inline::is_cheap(&statement.body) {
            diagonals.insert(statement.result.clone(), LetDefinition::of(&statement));
            return statement;
        }
        let inlined = inline::substitute(&statement, &diagonals);
        let mut is_scaled = false;
        let body = without_diagonal_sums(&inlined.as_ref().unwrap_or(&statement).whole_body(), &mut is_scaled);
        if !is_scaled {
            return statement;
        }
        has_changed = true;
        context.note(NAME, &statement.result, "scales by a diagonal, with no sum");
        statement.with_body(body)
    });
    if has_changed {
        program.steps = live_steps(program.steps, &program.results);
    }
    program
}

/// The two indices, if `factor` tests only that they are equal, and they have one size.
fn equal_indices(factor: &Expr) -> Option<[&IndexVar; 2]> {
    let form = &factor.as_equation()?.form;
    let [(weight, Term::Index(first)), (other_weight, Term::Index(second))] = &form.terms[..] else { return None };
    (form.offset == 0 && *weight == -other_weight && first.size == second.size).then_some([first, second])
}

/// `expr` with each sum over an index that must equal another replaced by its one term. Sets `is_scaled` if any was.
fn without_diagonal_sums(expr: &Expr, is_scaled: &mut bool) -> Expr {
    let expr = expr.map_children(|child| without_diagonal_sums(child, is_scaled));
    let Expr::Reduce(Reduction::Sum, loops, term) = &expr else { return expr };
    let summed = Loop::indices(loops);
    let solved = term.factors().into_iter().find_map(|test| {
        let [first, second] = equal_indices(test)?;
        let (index, value) = if summed.contains(first) { (first, second) } else { (second, first) };
        let rest = without_factor(term, test).filter(|_| summed.contains(index))?;
        let others = Vec::from_iter(summed.iter().filter(|other| *other != index).cloned());
        let rest = rest.substitute(&[(index.clone(), Subscript::Index(value.clone()))]);
        // What reads the sum was built for its fill value.
        Some(Expr::reduce(Reduction::Sum, &others, rest)).filter(|solved| solved.fill() == expr.fill())
    });
    *is_scaled |= solved.is_some();
    solved.unwrap_or(expr)
}

/// `product` without `factor`, and otherwise grouped as it was. Returns `None` if nothing is left.
fn without_factor(product: &Expr, factor: &Expr) -> Option<Expr> {
    match product {
        Expr::Apply(Operator::MUL, operands) => (operands.iter().filter_map(|operand| without_factor(operand, factor)))
            .reduce(|left, right| Expr::apply(Operator::MUL, [left, right])),
        _ => (product != factor).then(|| product.clone()),
    }
}
