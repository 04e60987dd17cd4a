//! Comparisons, which are exact between any two integers.

use sparsec_dialects::{Diagnostic, Number, NumberKind, Predicate, Scalar, Span};

use super::{Translated, Translator};
use crate::frontend::array::Array;
use crate::frontend::ast::{self, ExprKind, Name};
use crate::frontend::typing::{self, Precision};
use crate::tensor::{Expr, MAX_NODES, Operator};

impl<'s> Translator<'_, 's> {
    pub fn comparison(&mut self, symbol: Name, left: &ast::Expr<'s>, right: &ast::Expr<'s>) -> Translated {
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
        let mut precision = self.precision.inside(&operands, self.scope);
        // In a statement of floats, arithmetic on integers is not expected to wrap.
        let widens =
            kind == NumberKind::Integer && self.kind >= NumberKind::Float && operands.into_iter().any(computes);
        if widens && precision.element(kind).bytes() < 8 {
            precision = precision.with(Scalar::I64);
        }
        self.in_region(precision, kind, |this| {
            let compare = |this: &mut Self| this.apply(Operator::Compare(predicate), &operands, &[], symbol.span);
            if matches!(predicate, Predicate::Equal | Predicate::NotEqual) {
                compare(this)
            } else {
                this.ordered(&operands, kind, compare)
            }
        })
    }

    /// Which of two integers may be negative, if the other is a `u64`, so that no type holds both.
    fn signed_against_u64(&self, operands: [&ast::Expr; 2]) -> Option<usize> {
        let precisions = operands.map(|operand| Precision::of(operand, self.scope));
        let elements = precisions.map(|precision| precision.element(NumberKind::Integer));
        (0..2).find(|&side| {
            let may_be_negative = precisions[side].has_signed() || computes(operands[side]);
            elements[1 - side] == Scalar::U64 && elements[side].is_signed_integer() && may_be_negative
        })
    }

    /// A negative number on the side `signed` decides the outcome, and any other is a `u64` too.
    fn mixed_comparison(
        &mut self,
        predicate: Predicate,
        operands: [&ast::Expr<'s>; 2],
        signed: usize,
        at: Span,
    ) -> Translated {
        let mut sides = Vec::new();
        for (side, operand) in operands.into_iter().enumerate() {
            let precision = self.precision.inside(&[operand], self.scope);
            let precision = if side == signed { precision.with(Scalar::I64) } else { precision };
            sides.push(self.in_region(precision, NumberKind::Integer, |this| this.array(operand, &[]))?);
        }
        let pair = Array::elementwise(Operator::Compare(predicate), sides, at)?;
        // It is written twice, so nested comparisons could double it without end.
        let number = pair.element.children()[signed].substitute(&[]);
        if number.nodes() > MAX_NODES {
            let message = format!("the comparison has more than the limit of {MAX_NODES} operations");
            return Err(Diagnostic::new(at, message).help("split it with `let`"));
        }
        let zero = Expr::Literal(Number::ZERO, Scalar::I64);
        let (logic, sign) = match if signed == 0 { predicate.holds(-1, 0) } else { predicate.holds(0, -1) } {
            true => (Operator::OR, Expr::apply(Operator::Compare(Predicate::Less), [number, zero])),
            false => (Operator::AND, Expr::apply(Operator::Compare(Predicate::LessOrEqual), [zero, number])),
        };
        Ok(pair.map(at, |pair| Expr::apply(logic, [sign, pair.map_children(|side| side.clone().cast(Scalar::U64))])))
    }
}

fn computes(operand: &ast::Expr) -> bool {
    !matches!(operand.kind, ExprKind::Number(_) | ExprKind::Name(_) | ExprKind::Subscripted(..))
}
