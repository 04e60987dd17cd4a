//! Typing rules of scalar and vector arithmetic.

use super::{OpSignature, RuleContext, RuleResult, ensure, ensure_constant, ensure_in};
use crate::{Dim, NumberKind, OpKind, Opcode, Predicate, Scalar, Type};

pub(super) fn rule(checked: &RuleContext) -> RuleResult {
    use NumberKind::*;
    let ty = checked.result()?;
    let element = ty.element();
    let is_of = |ty: &Type, kinds: std::ops::RangeInclusive<NumberKind>| {
        ty.is_numeric() && ty.element().widened() == ty.element() && kinds.contains(&ty.element().kind())
    };
    // The signature of an operation whose `count` operands all have the type of its result.
    let uniform = |count: usize, kinds| match is_of(&ty, kinds) {
        true => Ok(OpSignature::new(vec![ty.clone(); count], [ty.clone()])),
        false => Err(format!("does not work on `{ty}`")),
    };
    let last_constant = || checked.op.operands.last().and_then(|&last| checked.function.integer_constant(last));
    match checked.op.kind {
        OpKind::Const { value } => {
            match &ty {
                Type::Coordinate(Dim::Fixed(size)) => {
                    ensure_constant("value", value, Scalar::Index)?;
                    ensure_in("value", value.as_integer().unwrap_or_default(), 0..=*size as i64 - 1)?
                }
                _ if ty.is_numeric() => ensure_constant("value", value, element)?,
                _ => return Err(format!("does not work on `{ty}`")),
            }
            Ok(OpSignature::new([], [ty]))
        }
        OpKind::Add { .. } | OpKind::Sub { .. } | OpKind::Mul { .. } | OpKind::Pow { .. } => {
            uniform(2, Integer..=Complex)
        }
        OpKind::Div { .. } if ty == Type::INDEX => {
            ensure(last_constant().is_none_or(|divisor| divisor > 0), "needs a positive divisor for an index")?;
            uniform(2, Integer..=Integer)
        }
        OpKind::Div { .. } if ty == Scalar::U64.into() => uniform(2, Integer..=Integer),
        OpKind::Div { .. } => uniform(2, Float..=Complex),
        OpKind::Neg { .. } => uniform(1, Integer..=Complex),
        OpKind::Abs { .. } => {
            let operand = checked.operand(0)?;
            ensure(is_of(&operand, Integer..=Complex), &format!("does not work on `{operand}`"))?;
            Ok(OpSignature::new([operand.clone()], [operand.with_element(operand.element().part())]))
        }
        OpKind::Sqrt { .. } | OpKind::Exp { .. } | OpKind::Log { .. } | OpKind::Tanh { .. } => {
            uniform(1, Float..=Complex)
        }
        OpKind::Conj { .. } | OpKind::TimesI { .. } => uniform(1, Complex..=Complex),
        OpKind::Call { function } => {
            ensure(function.is_callable(), "needs a known `function` that has no operation of its own")?;
            let fits = element == function.scalar() || (element, function.scalar()) == (Scalar::F32, Scalar::F64);
            ensure(fits && ty.lanes() == 1, &format!("does not work on `{ty}`"))?;
            uniform(function.arity()[0], Integer..=Float)
        }
        OpKind::Fma { .. } => uniform(3, Float..=Float),
        OpKind::Dot { .. } | OpKind::DotAdd { .. } => {
            ensure(element == Scalar::I32, "works only on `i32`")?;
            uniform(if checked.op.opcode == Opcode::Dot { 2 } else { 3 }, Integer..=Integer)
        }
        OpKind::Min { .. } | OpKind::Max { .. } => uniform(2, Integer..=Float),
        OpKind::And { .. } | OpKind::Or { .. } => uniform(2, Bool..=Integer),
        OpKind::Not { .. } => uniform(1, Bool..=Bool),
        OpKind::ShiftLeft { .. } | OpKind::ShiftRight { .. } => {
            ensure(ty.lanes() == 1 || last_constant().is_some(), "shifts a vector by a constant")?;
            uniform(2, Integer..=Integer)
        }
        OpKind::TrailingZeros { .. } | OpKind::CountOnes { .. } => Ok(OpSignature::new([Type::INDEX], [Type::INDEX])),
        OpKind::Compare { predicate } => {
            let widest = if matches!(predicate, Predicate::Equal | Predicate::NotEqual) { Complex } else { Float };
            let compared = checked.operand(0)?;
            ensure(is_of(&compared, Integer..=widest), &format!("cannot compare `{compared}` in this way"))?;
            Ok(OpSignature::new([compared.clone(), compared.clone()], [compared.with_element(Scalar::Bool)]))
        }
        OpKind::Select { .. } => {
            ensure(ty.is_numeric(), "chooses between scalars or vectors")?;
            let condition = if checked.operand(0)?.lanes() > 1 { ty.with_element(Scalar::Bool) } else { Type::BOOL };
            Ok(OpSignature::new([condition, ty.clone(), ty.clone()], [ty]))
        }
        OpKind::Cast { .. } | OpKind::Bitcast { .. } => {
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
            Ok(OpSignature::new([from], [ty]))
        }
        _ => unreachable!("{:?} is not arithmetic", checked.op.opcode),
    }
}
