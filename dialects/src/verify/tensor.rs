//! Typing rules of the `tensor` dialect. A `coord` names its dimension, so a read at one is in range.

use super::{Checked, Rule, Signature, ensure, size_rule};
use crate::{Assembly, GatherMode, NumberKind, Opcode, Reduction, Scalar, ScheduledLoop, Type, Value};

pub(super) fn allows_arith(checked: &Checked) -> Rule<()> {
    use Opcode::*;
    let is_for_machines = matches!(checked.op.opcode, Fma | ShiftLeft | ShiftRight | TrailingZeros | Bitcast);
    let is_bitwise = matches!(checked.op.opcode, And | Or) && checked.result()? != Type::BOOL;
    let uses_indices = checked.operands_from(0).contains(&Type::INDEX) && checked.op.opcode != Cast;
    let allowed = !(is_for_machines || is_bitwise || uses_indices || checked.result()? == Type::INDEX);
    ensure(allowed, "cannot be used in this way in the `tensor` stage")?;
    ensure(checked.depth > 0, "must be inside a statement")
}

pub(super) fn rule(checked: &Checked) -> Rule {
    let is_statement = matches!(checked.op.opcode, Opcode::Compute | Opcode::Check);
    ensure(!is_statement || checked.depth == 0, "must be directly in the function")?;
    ensure(is_statement || checked.depth > 0, "must be inside a statement")?;
    match checked.op.opcode {
        Opcode::Compute => compute(checked),
        Opcode::Reduce => {
            let (ty, params) = (element(checked.result()?)?, coordinates(checked)?);
            reduction(checked, ty.element())?;
            plan(checked, params.len(), 0)?;
            Ok(Signature::new([], [ty.clone()]).region(params, [ty]))
        }
        Opcode::Read => {
            let tensor = checked.tensor(0)?;
            let subscript = |(number, size): (usize, &crate::Dim)| match checked.operand(1 + number) {
                Ok(Type::INDEX) => Type::INDEX,
                _ => Type::Coordinate(size.clone()),
            };
            let operands = [checked.operand(0)?].into_iter().chain(tensor.shape.iter().enumerate().map(subscript));
            Ok(Signature::new(operands.collect::<Vec<_>>(), [tensor.element.into()]))
        }
        Opcode::Gather => {
            size_rule(checked)?;
            let result = match gather_mode(checked)? {
                GatherMode::Fill => Type::INDEX,
                _ => Type::Coordinate(checked.attribute("size", |size| size.as_dim())?),
            };
            Ok(Signature::new([dense_integer(checked, checked.op.operands.first())?], [result]))
        }
        Opcode::Check => {
            size_rule(checked)?;
            gather_mode(checked)?;
            checked.attribute("place", |place| place.as_text().map(drop))?;
            let params = coordinates(checked)?;
            let integer = dense_integer(checked, checked.function[checked.op.regions[0]].yields.first())?;
            Ok(Signature::default().region(params, [integer]))
        }
        Opcode::Size => size_rule(checked),
        Opcode::Affine => {
            let operands = checked.operands_from(0);
            checked.optional_in("offset", i64::MIN..=i64::MAX)?;
            checked.attribute("weights", |weights| {
                let weights = weights.as_list()?;
                (weights.len() == operands.len() && weights.iter().all(|weight| weight.as_integer().is_some()))
                    .then_some(())
            })?;
            ensure(operands.iter().all(|ty| ty.element() == Scalar::Index), "needs coordinates or sizes")?;
            Ok(Signature::new(operands, [Type::INDEX]))
        }
        Opcode::Within => {
            size_rule(checked)?;
            checked.optional_in("pads", 0..=1)?;
            Ok(Signature::new([Type::INDEX], [Type::BOOL]))
        }
        Opcode::Stored => Ok(Signature::new([element(checked.operand(0)?)?], [Type::BOOL])),
        Opcode::Otherwise | Opcode::Without | Opcode::Everywhere => {
            let ty = element(checked.result()?)?;
            if checked.op.opcode != Opcode::Everywhere {
                checked.number("value", ty.element())?;
            }
            Ok(Signature::new([ty.clone()], [ty]))
        }
        opcode => unreachable!("{opcode:?} is not a tensor operation"),
    }
}

fn compute(checked: &Checked) -> Rule {
    let result = checked.result()?;
    let tensor = result.as_tensor().ok_or("must make a tensor")?;
    let reduced = coordinates(checked)?.into_iter().skip(tensor.rank());
    let params: Vec<Type> = tensor.shape.iter().cloned().map(Type::Coordinate).chain(reduced).collect();
    let is_an_update = tensor.encoding.is_dense() && !checked.op.operands.is_empty();
    if is_an_update || params.len() > tensor.rank() || checked.op.attributes.get("by").is_some() {
        reduction(checked, tensor.element)?;
    }
    ensure(Assembly::of(&checked.op.attributes).is_some(), "has an unknown `assembly`")?;
    checked.optional_in("streams", 0..=1)?;
    checked.optional_in("range_checked", 0..=1)?;
    checked.optional_in("local", 0..=tensor.encoding.depth() as i64)?;
    plan(checked, params.len(), tensor.rank())?;
    let operands = if is_an_update { vec![result.clone()] } else { checked.pattern_lender(tensor)? };
    Ok(Signature::new(operands, [result.clone()]).region(params, [tensor.element.into()]))
}

fn element(ty: Type) -> Rule<Type> {
    ensure(ty.as_scalar().is_some_and(Scalar::is_element), "works on the elements of tensors").map(|()| ty)
}

fn reduction(checked: &Checked, ty: Scalar) -> Rule<()> {
    let reduction = Reduction::of(&checked.op.attributes).ok_or("has an unknown reduction in `by`")?;
    ensure(reduction.takes(ty), &format!("cannot take the `{}` of `{ty}`", reduction.name()))
}

fn gather_mode(checked: &Checked) -> Rule<GatherMode> {
    Ok(GatherMode::of(&checked.op.attributes).ok_or("has an unknown `mode`")?)
}

/// The type of `value`, which must be read from a dense tensor of integers.
fn dense_integer(checked: &Checked, value: Option<&Value>) -> Rule<Type> {
    let function = checked.function;
    let read = value.and_then(|&value| function.defined_by(value, Opcode::Read));
    let tensor = read.and_then(|read| function.ty(*read.operands.first()?).as_tensor());
    let tensor = tensor.filter(|tensor| tensor.encoding.is_dense() && tensor.encoding.is_plain());
    let tensor = tensor.filter(|tensor| tensor.element.kind() == NumberKind::Integer);
    Ok(tensor.ok_or("needs an element of a dense tensor of integers")?.element.into())
}

/// The parameters of the operation's region, which must all be coordinates.
fn coordinates(checked: &Checked) -> Rule<Vec<Type>> {
    let region = checked.op.regions.first().ok_or("needs a region")?;
    let params = checked.function.types(&checked.function[*region].params);
    ensure(params.iter().all(|ty| matches!(ty, Type::Coordinate(_))), "needs a region that takes coordinates")?;
    Ok(params)
}

fn plan(checked: &Checked, count: usize, independent: usize) -> Rule<()> {
    for key in ["long", "sole", "single", "merged"] {
        let are_in_range = checked.op.attributes.numbers(key).iter().all(|&number| number < count);
        ensure(are_in_range, &format!("needs numbers of its region's parameters in `{key}`"))?;
    }
    if checked.op.attributes.get("loops").is_none() {
        return Ok(());
    }
    let loops = checked.attribute("loops", ScheduledLoop::from_attribute)?;
    ScheduledLoop::check(&loops, count, independent).map_err(|fault| format!("has a faulty plan: {fault}"))
}
