//! Typing rules of the `tensor` dialect. The type `coord<N>` says that a value is a coordinate in a dimension of size
//! `N`, so a read at such a subscript needs no range check.

use super::{OpSignature, RuleContext, RuleResult, ensure, ensure_constant, ensure_in};
use crate::{GatherMode, NumberKind, OpKind, Opcode, Reduction, Scalar, ScheduledLoop, TensorReadOp, Type, Value};

/// Checks the extra limits on `arith` in the `tensor` stage: no bit manipulation, no `fma`, and no arithmetic on
/// indices.
pub(super) fn allows_arith(checked: &RuleContext) -> RuleResult<()> {
    use Opcode::*;
    let is_low_level =
        matches!(checked.op.opcode, Fma | DotAdd | ShiftLeft | ShiftRight | TrailingZeros | CountOnes | Bitcast);
    let is_bitwise = matches!(checked.op.opcode, And | Or) && checked.result()? != Type::BOOL;
    let uses_indices = checked.operands_from(0).contains(&Type::INDEX) && checked.op.opcode != Cast;
    let allowed = !(is_low_level || is_bitwise || uses_indices || checked.result()? == Type::INDEX);
    ensure(allowed, "cannot be used in this way in the `tensor` stage")?;
    ensure(checked.depth > 0, "must be inside a statement")
}

pub(super) fn rule(checked: &RuleContext) -> RuleResult {
    let is_statement = matches!(checked.op.opcode, Opcode::TensorCompute | Opcode::TensorCheck);
    ensure(!is_statement || checked.depth == 0, "must be directly in the function")?;
    ensure(is_statement || checked.depth > 0, "must be inside a statement")?;
    checked.op.kind.dimension_size().map_or(Ok(()), |size| checked.check_size(size))?;
    match checked.op.kind {
        OpKind::TensorCompute { reduction, local_levels, .. } => compute(checked, reduction, local_levels),
        OpKind::TensorReduce { reduction, .. } => {
            let (ty, params) = (element(checked.result()?)?, coordinates(checked)?);
            check_reduction(reduction, ty.element())?;
            check_schedule(checked, params.len(), 0)?;
            Ok(OpSignature::new([], [ty.clone()]).region(params, [ty]))
        }
        OpKind::TensorRead { .. } => {
            let tensor = checked.tensor(0)?;
            let subscript = |(dimension, size): (usize, &crate::Dim)| match checked.operand(1 + dimension) {
                Ok(Type::INDEX) => Type::INDEX,
                _ => Type::Coordinate(size.clone()),
            };
            let operands = [checked.operand(0)?].into_iter().chain(tensor.shape.iter().enumerate().map(subscript));
            Ok(OpSignature::new(operands.collect::<Vec<_>>(), [tensor.element.into()]))
        }
        OpKind::TensorGather { ref size, mode } => {
            let result = match mode {
                GatherMode::Fill => Type::INDEX,
                _ => Type::Coordinate(size.clone()),
            };
            Ok(OpSignature::new([dense_integer(checked, checked.op.operands.first())?], [result]))
        }
        OpKind::TensorCheck { .. } => {
            let params = coordinates(checked)?;
            let integer = dense_integer(checked, checked.function[checked.op.regions[0]].yields.first())?;
            Ok(OpSignature::default().region(params, [integer]))
        }
        OpKind::TensorSize { .. } => Ok(OpSignature::new([], [Type::INDEX])),
        OpKind::TensorAffine { ref weights, .. } => {
            let operands = checked.operands_from(0);
            ensure(weights.len() == operands.len(), "has a malformed `weights`: it needs one for each operand")?;
            ensure(operands.iter().all(|ty| ty.element() == Scalar::Index), "needs coordinates or sizes")?;
            Ok(OpSignature::new(operands, [Type::INDEX]))
        }
        OpKind::TensorWithin { .. } => Ok(OpSignature::new([Type::INDEX], [Type::BOOL])),
        OpKind::TensorStored { .. } => Ok(OpSignature::new([element(checked.operand(0)?)?], [Type::BOOL])),
        OpKind::TensorOtherwise { value } | OpKind::TensorWithout { value } => {
            let ty = element(checked.result()?)?;
            ensure_constant("value", value, ty.element())?;
            Ok(OpSignature::new([ty.clone()], [ty]))
        }
        OpKind::TensorEverywhere { .. } => element(checked.result()?).map(|ty| OpSignature::new([ty.clone()], [ty])),
        _ => unreachable!("{:?} is not a tensor operation", checked.op.opcode),
    }
}

fn compute(checked: &RuleContext, reduction: Reduction, local_levels: usize) -> RuleResult {
    let result = checked.result()?;
    let tensor = result.as_tensor().ok_or("must make a tensor")?;
    let reduced = coordinates(checked)?.into_iter().skip(tensor.rank());
    let params: Vec<Type> = tensor.shape.iter().cloned().map(Type::Coordinate).chain(reduced).collect();
    let is_an_update = tensor.encoding.is_dense() && !checked.op.operands.is_empty();
    let scan_axis = checked.op.cast::<crate::TensorComputeOp>().scan_axis;
    if let Some(axis) = scan_axis {
        ensure(is_an_update && tensor.encoding.is_plain(), "needs a dense tensor without blocks to scan")?;
        ensure(
            params.len() == tensor.rank() && (0..=tensor.rank() as i64).contains(&axis),
            "must scan an axis of its result",
        )?;
    }
    if is_an_update && scan_axis.is_none() || params.len() > tensor.rank() || reduction != Reduction::Sum {
        check_reduction(reduction, tensor.element)?;
    }
    ensure_in("local", local_levels, 0..=tensor.encoding.depth())?;
    // Threads that split a reduced index each fill a whole copy of the result.
    let is_threaded = |item: &&crate::ScheduledLoop| matches!(item.role, crate::LoopRole::Thread { .. });
    let schedule = checked.op.cast::<crate::TensorComputeOp>().schedule;
    let can_factor = tensor.encoding.is_dense()
        && tensor.encoding.is_plain()
        && tensor.rank() < crate::MAX_RANK
        && schedule.is_some_and(|loops| loops.iter().filter(is_threaded).count() == 1);
    check_schedule(checked, params.len(), if can_factor { params.len() } else { tensor.rank() })?;
    let operands = if is_an_update { vec![result.clone()] } else { checked.pattern_source(tensor)? };
    Ok(OpSignature::new(operands, [result.clone()]).region(params, [tensor.element.into()]))
}

fn element(ty: Type) -> RuleResult<Type> {
    ensure(ty.as_scalar().is_some_and(Scalar::is_element), "works on the elements of tensors").map(|()| ty)
}

fn check_reduction(reduction: Reduction, ty: Scalar) -> RuleResult<()> {
    ensure(reduction.takes(ty), &format!("cannot take the `{}` of `{ty}`", reduction.name()))
}

/// The type of `value`, which must be read from a dense tensor of integers.
fn dense_integer(checked: &RuleContext, value: Option<&Value>) -> RuleResult<Type> {
    let function = checked.function;
    let read = value.and_then(|&value| function.defining_op::<TensorReadOp>(value));
    let tensor = read.and_then(|read| function.ty(read.tensor).as_tensor());
    let tensor = tensor.filter(|tensor| tensor.encoding.is_dense() && tensor.encoding.is_plain());
    let tensor = tensor.filter(|tensor| tensor.element.kind() == NumberKind::Integer);
    Ok(tensor.ok_or("needs an element of a dense tensor of integers")?.element.into())
}

/// The parameters of the operation's region, which must all be coordinates.
fn coordinates(checked: &RuleContext) -> RuleResult<Vec<Type>> {
    let region = checked.op.regions.first().ok_or("needs a region")?;
    let params = checked.function.types(&checked.function[*region].params);
    ensure(params.iter().all(|ty| matches!(ty, Type::Coordinate(_))), "needs a region that takes coordinates")?;
    Ok(params)
}

/// Checks the attributes that refer to a statement's `count` indices, the first `independent` of which index its
/// result.
fn check_schedule(checked: &RuleContext, count: usize, independent: usize) -> RuleResult<()> {
    let (OpKind::TensorCompute { schedule, long_indices, sole_indices, single_indices, merged_indices, .. }
    | OpKind::TensorReduce { schedule, long_indices, sole_indices, single_indices, merged_indices, .. }) =
        &checked.op.kind
    else {
        return Ok(());
    };
    let lists =
        [("long", long_indices), ("sole", sole_indices), ("single", single_indices), ("merged", merged_indices)];
    if let Some((key, _)) = lists.iter().find(|(_, list)| list.iter().any(|&index| index >= count)) {
        return Err(format!("needs numbers of its region's parameters in `{key}`"));
    }
    let Some(loops) = schedule else { return Ok(()) };
    ScheduledLoop::check(loops, count, independent).map_err(|fault| format!("has a faulty schedule: {fault}"))
}
