//! Adding to a dense tensor where it lies, so that a scatter costs what it adds and not what it adds to.

use crate::planner::cost::STATEMENT;
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Expr, Operator, Statement, TensorVar};

/// The terms of `expr`, each with whether it is subtracted.
fn terms(expr: &Expr, is_negated: bool) -> Vec<(&Expr, bool)> {
    match expr {
        Expr::Apply(operator @ (Operator::ADD | Operator::SUB), operands) => {
            [terms(&operands[0], is_negated), terms(&operands[1], is_negated != (*operator == Operator::SUB))].concat()
        }
        _ => vec![(expr, is_negated)],
    }
}

impl Planner<'_> {
    /// If `statement` is best done as additions to one of its operands, a statement for each. `is_spent` says of a
    /// tensor whether it may be overwritten.
    pub fn updates(&mut self, statement: &Statement, is_spent: impl Fn(&TensorVar) -> bool) -> Option<Vec<Statement>> {
        let mut terms = self.guidance.allows(Optimisation::InPlace).then(|| terms(&statement.body, false))?;
        let (number, start) = terms.iter().enumerate().find_map(|(number, term)| match term {
            (Expr::Read(access), false)
                if access.is_dense()
                    && access.tensor.ty == statement.result.ty
                    && access.subscripts == statement.target().subscripts =>
            {
                Some((number, access.tensor.clone()))
            }
            _ => None,
        })?;
        terms.remove(number);
        let signed = |(term, is_negated): (&Expr, bool)| {
            if is_negated { Expr::apply(Operator::NEG, [term.clone()]) } else { term.clone() }
        };
        let (mut parts, plain): (Vec<Expr>, Vec<Expr>) =
            terms.into_iter().map(signed).partition(|term| term.has_reduction() || !term.is_full());
        if parts.is_empty() {
            return None;
        }
        parts.extend(plain.into_iter().reduce(|left, right| Expr::apply(Operator::ADD, [left, right])));

        let (version, is_spent) = (|| TensorVar::new(&statement.result.name, start.ty.clone()), is_spent(&start));
        let mut steps: Vec<Statement> =
            (!is_spent).then(|| Statement::copy(&start, &version(), statement.location)).into_iter().collect();
        let count = parts.len();
        for (number, part) in parts.into_iter().enumerate() {
            let onto = Some(steps.last().map_or(&start, |last| &last.result).clone());
            let result = if number + 1 == count { statement.result.clone() } else { version() };
            steps.push(Statement { onto, result, ..statement.with_body(part) });
        }
        (is_spent
            || steps.iter().map(|step| self.best_order(step).cost + STATEMENT).sum::<f64>()
                < self.best_order(statement).cost)
            .then_some(steps)
    }
}
