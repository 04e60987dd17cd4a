//! A result whose entries each have a place already: a dense one, or one with another tensor's pattern.

use smallvec::smallvec;
use sparsec_dialects::{Attributes, Number, Opcode, Scalar, Type, Value, Values};

use super::Sparsifier;
use super::scope::Scope;
use crate::algebra::{Access, Expr, Indexed, Operator, Statement};

/// Whether the statement's loops are to visit every place of the result, and set each once. That is no dearer than
/// visiting the present ones, unless a sparse level or a constraint picks those.
pub fn writes_all(statement: &Statement) -> bool {
    let Statement { body, indices, .. } = statement;
    let lender = statement.pattern.as_ref().map(|lender| statement.aligned(lender));
    let picks = |access: &&Access| {
        Some(*access) != lender.as_ref()
            && access.levels().any(|(level, own)| !level.is_full() && indices.iter().any(|index| own.is(index)))
    };
    let is_narrowed =
        || body.required().iter().any(|constraint| indices.iter().any(|index| constraint.form.uses(index)));
    !statement.accumulates() && (body.is_full() || !(body.accesses().iter().any(picks) || is_narrowed()))
}

impl Sparsifier {
    /// Writes the result into `existing`, if that is given: the values to start from, or any if it [`writes_all`].
    pub fn fill(&mut self, statement: &Statement, existing: Option<Value>) {
        let Statement { result, body, reduction, .. } = statement;
        let (element, writes_all, accumulates) = (result.ty.element, writes_all(statement), statement.accumulates());
        let (target, lender) = (statement.target(), statement.pattern.as_ref().map(|lender| statement.aligned(lender)));
        let stored = |expr: Expr| Expr::apply(Operator::Stored, [expr]);
        let limits = lender.clone().map(Expr::Read).into_iter().chain((!writes_all).then(|| body.clone()));
        let domain = Expr::product(limits.map(stored), Scalar::Bool);

        let tensor = existing.unwrap_or_else(|| {
            let background =
                if accumulates { reduction.identity(element) } else { body.fill().number().unwrap_or(Number::ZERO) };
            let has_unvisited = !writes_all || result.ty.encoding.levels().iter().any(|level| level.has_gaps());
            let fill =
                if has_unvisited { Attributes::of("fill", background.to_attribute(element)) } else { Attributes::NONE };
            let operands: Values = lender.iter().map(|lender| self.tensors[&lender.tensor]).collect();
            self.builder.value(Opcode::Empty, &operands, fill, Type::Tensor(result.ty.clone()))
        });
        self.define(result, tensor);

        let place = lender.as_ref().unwrap_or(&target);
        let scope = Scope { unread: Some(&target), ..Scope::over(&mut self.builder, body, Some(place)) };
        self.enter(&domain, scope, &[], &|this, scope, _| {
            this.nest(&statement.loops, &domain, scope, &[], &|this, scope, _| {
                let (mut value, position) = (this.entry(body, scope).value, scope.cursor(place).position);
                if accumulates {
                    let before = this.builder.value(Opcode::Get, &[tensor, position], Attributes::NONE, element.into());
                    value = this.builder.arith(reduction.opcode(), &[before, value]);
                }
                this.builder.effect(Opcode::Set, &[value, tensor, position], Attributes::NONE);
                smallvec![]
            })
        });
    }
}
