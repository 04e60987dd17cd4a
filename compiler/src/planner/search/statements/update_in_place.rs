//! Turns a sum that starts from a dense tensor into additions onto that tensor.
//!
//! ```text
//! y[m, k] = d[m, k] + a[m, k] - b[m, k]        y[m, k] = d[m, k]        left out if d may be overwritten
//!                                              y[m, k] += a[m, k]
//!                                              y[m, k] += -b[m, k]
//! ```
//!
//! Each sparse term then gets loops of its own, over its entries only. So a scatter costs as much as the entries that
//! it adds, however large the tensor that it adds to. `min=` and `max=` are done in place likewise.

use sparsec_dialects::{Opcode, Reduction};

use crate::planner::cost::STATEMENT_CYCLES;
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Expr, Fill, Operator, Statement, TensorVar};

/// The terms that `expr` adds up, each with whether it is subtracted. `is_negated` says that `expr` itself is.
fn signed_terms(expr: &Expr, is_negated: bool) -> Vec<(&Expr, bool)> {
    match expr {
        Expr::Apply(operator @ (Operator::ADD | Operator::SUB), operands) => [
            signed_terms(&operands[0], is_negated),
            signed_terms(&operands[1], is_negated != (*operator == Operator::SUB)),
        ]
        .concat(),
        _ => vec![(expr, is_negated)],
    }
}

impl Planner<'_> {
    /// The statements that compute `statement` by adding onto one of its dense operands, or `None` if that does not
    /// apply or would cost more. `is_last_use` says whether a tensor may be overwritten. An operand that may not is
    /// copied first.
    pub fn as_updates_in_place(
        &mut self,
        statement: &Statement,
        is_last_use: impl Fn(&TensorVar) -> bool,
    ) -> Option<Vec<Statement>> {
        let (reduction, terms) = match &statement.body {
            Expr::Apply(Operator::Arith(opcode @ (Opcode::Min | Opcode::Max)), operands) => {
                let extremum = if *opcode == Opcode::Min { Reduction::Min } else { Reduction::Max };
                let can_skip =
                    operands.iter().any(|operand| operand.fill() == Fill::Absent(extremum.identity(operand.element())));
                (extremum, can_skip.then(|| Vec::from_iter(operands.iter().map(|operand| (operand, false))))?)
            }
            sum => (Reduction::Sum, signed_terms(sum, false)),
        };
        let mut terms = self.guidance.allows(Optimisation::InPlace).then_some(terms)?;
        let (position, start) = terms.iter().enumerate().find_map(|(position, term)| match term {
            (Expr::Read(access), false)
                if access.is_dense()
                    && access.tensor.ty == statement.result.ty
                    && access.subscripts == statement.target().subscripts =>
            {
                Some((position, access.tensor.clone()))
            }
            _ => None,
        })?;
        terms.remove(position);
        let signed = |(term, is_negated): (&Expr, bool)| {
            if is_negated { Expr::apply(Operator::NEG, [term.clone()]) } else { term.clone() }
        };
        // Each sparse term and each reduction gets a statement, and the dense elementwise terms share one.
        let (mut parts, dense_terms): (Vec<Expr>, Vec<Expr>) =
            terms.into_iter().map(signed).partition(|term| term.has_reduction() || !term.is_full());
        if parts.is_empty() {
            return None;
        }
        parts.extend(dense_terms.into_iter().reduce(|left, right| Expr::apply(Operator::ADD, [left, right])));

        let new_version = || TensorVar::new(&statement.result.name, start.ty.clone());
        let may_overwrite = is_last_use(&start);
        let mut steps: Vec<Statement> =
            (!may_overwrite).then(|| Statement::copy(&start, &new_version(), statement.location)).into_iter().collect();
        let count = parts.len();
        for (position, part) in parts.into_iter().enumerate() {
            let onto = Some(steps.last().map_or(&start, |last| &last.result).clone());
            let result = if position + 1 == count { statement.result.clone() } else { new_version() };
            steps.push(Statement { onto, result, reduction, ..statement.with_body(part) });
        }
        (may_overwrite
            || steps.iter().map(|step| self.best_schedule(step).cost + STATEMENT_CYCLES).sum::<f64>()
                < self.best_schedule(statement).cost)
            .then_some(steps)
    }
}
