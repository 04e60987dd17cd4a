//! Typing rules of scalar and vector arithmetic.

use super::{Checked, Rule, Signature, ensure};
use crate::{Dim, MathFunction, Number, NumberKind, Opcode, Predicate, Scalar, Type};

pub(super) fn rule(checked: &Checked) -> Rule {
    use NumberKind::*;
    let ty = checked.result()?;
    let element = ty.element();
    let is_of = |ty: &Type, kinds: std::ops::RangeInclusive<NumberKind>| {
        ty.is_numeric() && ty.element().widened() == ty.element() && kinds.contains(&ty.element().kind())
    };
    let uniform = |count: usize, kinds| match is_of(&ty, kinds) {
        true => Ok(Signature::new(vec![ty.clone(); count], [ty.clone()])),
        false => Err(format!("does not work on `{ty}`")),
    };
    let last_constant = || checked.op.operands.last().and_then(|&last| checked.function.integer_constant(last));
    match checked.op.opcode {
        Opcode::Const => {
            match &ty {
                Type::Coordinate(Dim::Fixed(size)) => _ = checked.integer_in("value", 0..=*size as i64 - 1)?,
                _ if ty.is_numeric() => _ = checked.number("value", element)?,
                _ => return Err(format!("does not work on `{ty}`")),
            }
            Ok(Signature::new([], [ty]))
        }
        Opcode::Add | Opcode::Sub | Opcode::Mul | Opcode::Pow => uniform(2, Integer..=Complex),
        Opcode::Div if ty == Type::INDEX => {
            ensure(last_constant().is_none_or(|divisor| divisor > 0), "needs a positive divisor for an index")?;
            uniform(2, Integer..=Integer)
        }
        Opcode::Div => uniform(2, Float..=Complex),
        Opcode::Neg => uniform(1, Integer..=Complex),
        Opcode::Abs => {
            let operand = checked.operand(0)?;
            ensure(is_of(&operand, Integer..=Complex), &format!("does not work on `{operand}`"))?;
            Ok(Signature::new([operand.clone()], [operand.with_element(operand.element().part())]))
        }
        Opcode::Sqrt | Opcode::Exp | Opcode::Log | Opcode::Tanh => uniform(1, Float..=Complex),
        Opcode::Conj | Opcode::TimesI => uniform(1, Complex..=Complex),
        Opcode::Call => {
            let function = MathFunction::of(&checked.op.attributes).filter(|own| own.is_callable());
            let function = function.ok_or("needs a known `function`")?;
            let fits = element == function.scalar() || (element, function.scalar()) == (Scalar::F32, Scalar::F64);
            ensure(fits && ty.lanes() == 1, &format!("does not work on `{ty}`"))?;
            uniform(function.arity()[0], Integer..=Float)
        }
        Opcode::Fma => uniform(3, Float..=Float),
        Opcode::Min | Opcode::Max => uniform(2, Integer..=Float),
        Opcode::And | Opcode::Or => uniform(2, Bool..=Integer),
        Opcode::Not => uniform(1, Bool..=Bool),
        Opcode::ShiftLeft | Opcode::ShiftRight => {
            ensure(ty.lanes() == 1 || last_constant().is_some(), "shifts a vector by a constant")?;
            uniform(2, Integer..=Integer)
        }
        Opcode::TrailingZeros => Ok(Signature::new([Type::INDEX], [Type::INDEX])),
        Opcode::Compare => {
            let predicate = Predicate::of(&checked.op.attributes).ok_or("needs a `predicate`: eq, ne, lt or le")?;
            let widest = if matches!(predicate, Predicate::Equal | Predicate::NotEqual) { Complex } else { Float };
            let compared = checked.operand(0)?;
            ensure(is_of(&compared, Integer..=widest), &format!("cannot compare `{compared}` in this way"))?;
            Ok(Signature::new([compared.clone(), compared.clone()], [compared.with_element(Scalar::Bool)]))
        }
        Opcode::Select => {
            ensure(ty.is_numeric(), "chooses between scalars or vectors")?;
            let condition = if checked.operand(0)?.lanes() > 1 { ty.with_element(Scalar::Bool) } else { Type::BOOL };
            Ok(Signature::new([condition, ty.clone(), ty.clone()], [ty]))
        }
        Opcode::Cast | Opcode::Bitcast => {
            let from = checked.operand(0)?;
            let possible = match checked.op.opcode {
                Opcode::Cast => from.is_numeric() || matches!(from, Type::Coordinate(_)),
                _ => {
                    let kinds = [from.element().kind(), element.kind()];
                    from.is_numeric()
                        && from.element().bytes() == element.bytes()
                        && kinds.contains(&Integer)
                        && kinds.contains(&Float)
                }
            };
            let keeps_lanes = ty.is_numeric() && from.lanes() == ty.lanes() && from != ty;
            ensure(possible && keeps_lanes, &format!("cannot turn `{from}` into `{ty}`"))?;
            Ok(Signature::new([from], [ty]))
        }
        opcode => unreachable!("{opcode:?} is not arithmetic"),
    }
}

impl Checked<'_> {
    /// An attribute that is a constant of type `ty`.
    pub(super) fn number(&self, key: &str, ty: Scalar) -> Rule<Number> {
        self.attribute(key, |value| {
            let number = Number::from_attribute(value)?;
            let is_written_right = value.as_integer().is_some() == (ty.kind() < NumberKind::Float);
            (is_written_right && (ty.kind() >= NumberKind::Float || ty.bytes() == 8 || number.fits(ty)))
                .then_some(number)
        })
    }
}
