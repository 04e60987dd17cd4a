//! Translates comparisons. A comparison of any two integers is exact, even of a `u64` with a negative number, although
//! no type holds both.

use sparsec_dialects::{Diagnostic, Number, NumberKind, Predicate, Scalar, Span};

use super::{ArrayResult, StatementTranslator};
use crate::frontend::ast::{ExprKind, ExprSyntax, Lexeme};
use crate::frontend::typing::{self, Precision};
use crate::tensor::{Expr, MAX_NODES, Operator};

impl<'s> StatementTranslator<'_, 's> {
    pub fn comparison(&mut self, symbol: Lexeme, left: &ExprSyntax<'s>, right: &ExprSyntax<'s>) -> ArrayResult {
        let predicate = match symbol.text {
            "==" => Predicate::Equal,
            "!=" => Predicate::NotEqual,
            "<" | ">" => Predicate::Less,
            _ => Predicate::LessOrEqual,
        };
        let operands = if symbol.text.starts_with('>') { [right, left] } else { [left, right] };
        let kind =
            operands.iter().map(|operand| typing::kind(operand, self.scope)).fold(NumberKind::Integer, NumberKind::max);
        if kind == NumberKind::Integer
            && let Some(signed) = self.signed_against_u64(operands)
        {
            return self.mixed_comparison(predicate, operands, signed, symbol.span);
        }
        let mut precision = self.precision.for_operands(&operands, self.scope);
        // In a statement that computes in floats, users do not expect integer arithmetic in a comparison to wrap, so it
        // is done in 64 bits.
        let widens =
            kind == NumberKind::Integer && self.kind >= NumberKind::Float && operands.into_iter().any(is_computed);
        if widens && precision.element(kind).bytes() < 8 {
            precision = precision.with(Scalar::I64);
        }
        self.in_region(precision, kind, |this| {
            let compare = |this: &mut Self| this.apply(Operator::Compare(predicate), &operands, &[], symbol.span);
            if matches!(predicate, Predicate::Equal | Predicate::NotEqual) {
                compare(this)
            } else {
                this.in_ordered_region(&operands, kind, compare)
            }
        })
    }

    /// If one operand is a `u64` and the other may be negative, returns the position of the signed one, 0 or 1.
    fn signed_against_u64(&self, operands: [&ExprSyntax; 2]) -> Option<usize> {
        let precisions = operands.map(|operand| Precision::of(operand, self.scope));
        let elements = precisions.map(|precision| precision.element(NumberKind::Integer));
        (0..2).find(|&side| {
            let may_be_negative = precisions[side].has_signed() || is_computed(operands[side]);
            elements[1 - side] == Scalar::U64 && elements[side].is_signed_integer() && may_be_negative
        })
    }

    /// Compares a `u64` with the operand at position `signed`. If that is negative, its sign decides the result.
    /// Otherwise both are compared as `u64`s. So `s < u` becomes `s < 0 || u64(s) < u`.
    fn mixed_comparison(
        &mut self,
        predicate: Predicate,
        operands: [&ExprSyntax<'s>; 2],
        signed: usize,
        at: Span,
    ) -> ArrayResult {
        let mut sides = Vec::new();
        for (side, operand) in operands.into_iter().enumerate() {
            let precision = self.precision.for_operands(&[operand], self.scope);
            let precision = if side == signed { precision.with(Scalar::I64) } else { precision };
            sides.push(self.in_region(precision, NumberKind::Integer, |this| this.translate(operand, &[]))?);
        }
        let comparison = self.elementwise_of(Operator::Compare(predicate), sides, at)?;
        // The signed operand appears twice in the result, so nested comparisons could grow exponentially.
        let signed_value = comparison.element.children()[signed].substitute(&[]);
        if signed_value.node_count() > MAX_NODES {
            let message = format!("the comparison has more than the limit of {MAX_NODES} operations");
            return Err(Diagnostic::limit(at, message).help("split it with `let`"));
        }
        let zero = Expr::Literal(Number::ZERO, Scalar::I64);
        let (logic, sign) = match if signed == 0 { predicate.holds(-1, 0) } else { predicate.holds(0, -1) } {
            true => (Operator::OR, Expr::apply(Operator::Compare(Predicate::Less), [signed_value, zero])),
            false => (Operator::AND, Expr::apply(Operator::Compare(Predicate::LessOrEqual), [zero, signed_value])),
        };
        Ok(comparison.map(at, |comparison| {
            Expr::apply(logic, [sign, comparison.map_children(|side| side.clone().cast(Scalar::U64))])
        }))
    }
}

/// Whether `operand` is an operation, rather than a literal, a name or a read.
fn is_computed(operand: &ExprSyntax) -> bool {
    !matches!(operand.kind, ExprKind::Number(_) | ExprKind::Name(_) | ExprKind::Subscripted(..))
}
