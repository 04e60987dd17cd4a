//! Typing rules of scalar and vector arithmetic.

use super::{Checked, Rule, Signature, ensure};
use crate::{Dim, Opcode, Predicate, Scalar, Type};

pub(super) fn rule(checked: &Checked) -> Rule {
    let ty = checked.result()?;
    let is_float = ty.is_numeric() && ty.element().is_float();
    let is_index = ty == Type::INDEX;
    let uniform = |count: usize, allowed: bool| match allowed {
        true => Ok(Signature::new(vec![ty.clone(); count], [ty.clone()])),
        false => Err(format!("does not work on `{ty}`")),
    };
    match checked.op.opcode {
        Opcode::Const => {
            match &ty {
                _ if is_float => checked.attribute("value", |value| value.as_float().map(drop))?,
                &Type::BOOL => _ = checked.integer_in("value", 0..=1)?,
                &Type::INDEX => _ = checked.integer_in("value", i64::MIN..=i64::MAX)?,
                Type::Coordinate(Dim::Fixed(size)) => _ = checked.integer_in("value", 0..=*size as i64 - 1)?,
                _ => return uniform(0, false),
            }
            uniform(0, true)
        }
        Opcode::Add | Opcode::Sub | Opcode::Mul => uniform(2, is_float || is_index),
        Opcode::Div => {
            let divisor = checked.op.operands.get(1).and_then(|&divisor| checked.function.integer_constant(divisor));
            ensure(
                !is_index || divisor.is_some_and(|divisor| divisor > 0),
                "needs a positive constant to divide an index by",
            )?;
            uniform(2, is_float || is_index)
        }
        Opcode::Neg => uniform(1, is_float),
        Opcode::Fma => uniform(3, is_float),
        Opcode::Min | Opcode::Max => uniform(2, is_index),
        Opcode::And | Opcode::Or => uniform(2, ty == Type::BOOL),
        Opcode::Compare => {
            ensure(Predicate::of(&checked.op.attributes).is_some(), "needs a `predicate`: eq, ne, lt or le")?;
            let compared = checked.operand(0)?;
            let comparable = compared.as_scalar().is_some_and(|scalar| scalar.is_float() || scalar == Scalar::Index);
            ensure(comparable, "compares indices or scalar floats")?;
            Ok(Signature::new([compared.clone(), compared], [Type::BOOL]))
        }
        Opcode::Select => {
            ensure(ty.is_numeric(), "chooses between scalars or vectors")?;
            Ok(Signature::new([Type::BOOL, ty.clone(), ty.clone()], [ty]))
        }
        Opcode::Cast => {
            let from = checked.operand(0)?;
            let is_scalar = matches!(from, Type::Scalar(_) | Type::Coordinate(_));
            let possible =
                ty.as_scalar().is_some_and(|to| to != Scalar::Bool && (to.is_float() || !from.element().is_float()));
            ensure(is_scalar && possible && from != ty, &format!("cannot turn `{from}` into `{ty}`"))?;
            Ok(Signature::new([from], [ty]))
        }
        opcode => unreachable!("{opcode:?} is not arithmetic"),
    }
}
