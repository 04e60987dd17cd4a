//! Typing rules of the `tensor` dialect. A subscript's type names its dimension, so a verified read is in range.

use super::{Checked, Rule, Signature, ensure, size_rule};
use crate::{Opcode, PlannedLoop, Type};

pub(super) fn allows_arith(checked: &Checked) -> Rule<()> {
    use Opcode::*;
    let allowed = match checked.op.opcode {
        Const | Cast => checked.result()?.element().is_float() || matches!(checked.result()?, Type::Coordinate(_)),
        Add | Sub | Mul | Div | Neg => checked.result()?.element().is_float(),
        _ => false,
    };
    ensure(allowed, "cannot be used in this way in the `tensor` stage")?;
    ensure(checked.depth > 0, "must be inside a statement")
}

pub(super) fn rule(checked: &Checked) -> Rule {
    let is_statement = matches!(checked.op.opcode, Opcode::Compute | Opcode::Check);
    ensure(!is_statement || checked.depth == 0, "must be directly in the function")?;
    ensure(is_statement || checked.depth > 0, "must be inside a statement")?;
    match checked.op.opcode {
        Opcode::Compute => {
            let result = checked.result()?;
            let tensor = result.as_tensor().ok_or("must make a tensor")?;
            ensure(tensor.element.is_float(), "must make a tensor of floats")?;
            let summed = coordinates(checked)?.into_iter().skip(tensor.rank());
            let params: Vec<Type> = tensor.shape.iter().cloned().map(Type::Coordinate).chain(summed).collect();
            plan(checked, params.len(), tensor.rank())?;
            Ok(Signature::new(checked.pattern_lender(tensor)?, [result.clone()])
                .region(params, [tensor.element.into()]))
        }
        Opcode::Sum => {
            let (ty, params) = (float_result(checked)?, coordinates(checked)?);
            plan(checked, params.len(), 0)?;
            Ok(Signature::new([], [ty.clone()]).region(params, [ty]))
        }
        Opcode::Read | Opcode::Stored | Opcode::Nonzero => {
            let tensor = checked.tensor(0)?;
            ensure(checked.op.opcode == Opcode::Read || tensor.element.is_float(), "needs a tensor of floats")?;
            ensure(checked.op.opcode != Opcode::Nonzero || tensor.encoding.is_dense(), "needs a dense tensor")?;
            let subscripts = tensor.shape.iter().cloned().map(Type::Coordinate);
            let operands: Vec<Type> = [checked.operand(0)?].into_iter().chain(subscripts).collect();
            Ok(Signature::new(operands, [tensor.element.into()]))
        }
        Opcode::Gather => {
            ensure(matches!(checked.result()?, Type::Coordinate(_)), "must make a coordinate")?;
            Ok(Signature::new([dense_integer(checked, checked.op.operands.first())?], [checked.result()?]))
        }
        Opcode::Check => {
            size_rule(checked)?;
            checked.attribute("place", |place| place.as_text().map(drop))?;
            let params = coordinates(checked)?;
            let integer = dense_integer(checked, checked.function[checked.op.regions[0]].yields.first())?;
            Ok(Signature::default().region(params, [integer]))
        }
        Opcode::Size => size_rule(checked),
        opcode => unreachable!("{opcode:?} is not a tensor operation"),
    }
}

fn float_result(checked: &Checked) -> Rule<Type> {
    let ty = checked.result()?;
    ensure(ty.as_scalar().is_some_and(|scalar| scalar.is_float()), "must make a float").map(|()| ty)
}

/// The type of `value`, which must be read from a dense tensor of integers.
fn dense_integer(checked: &Checked, value: Option<&crate::Value>) -> Rule<Type> {
    let function = checked.function;
    let read = value.and_then(|&value| function.defined_by(value, Opcode::Read));
    let tensor = read.and_then(|read| function.ty(*read.operands.first()?).as_tensor());
    let tensor = tensor.filter(|tensor| tensor.encoding.is_dense() && tensor.element.is_signed_integer());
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
    if checked.op.attributes.get("loops").is_none() {
        return Ok(());
    }
    let loops = checked.attribute("loops", PlannedLoop::from_attribute)?;
    PlannedLoop::check(&loops, count, independent).map_err(|fault| format!("has a faulty plan: {fault}"))
}
