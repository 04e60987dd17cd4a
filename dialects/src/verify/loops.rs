//! Typing rules of the `loop` dialect.

use super::{OpSignature, RuleContext, RuleResult, ensure, indices};
use crate::{ComplexPart, NumberKind, OpKind, Opcode, Scalar, Type};

pub(super) fn rule(checked: &RuleContext) -> RuleResult {
    match checked.op.kind {
        OpKind::For { .. } => Ok(OpSignature::of_loop(indices(2), indices(1), checked.results())),
        OpKind::While { .. } => {
            let (carried, results) = (checked.operands_from(0), checked.results());
            let tested = [vec![Type::BOOL], results.clone()].concat();
            Ok(OpSignature::new(carried.clone(), results.clone())
                .region(carried.clone(), tested)
                .region(results, carried))
        }
        OpKind::If { .. } => Ok(OpSignature::new([Type::BOOL], checked.results())
            .region([], checked.results())
            .region([], checked.results())),
        OpKind::Parallel { .. } => Ok(OpSignature::new([], checked.results()).region(indices(1), pieces(checked)?)),
        OpKind::Launch { ref callee, .. } => {
            let callee = checked.callee(callee)?;
            let params = callee.types(callee.params());
            ensure(
                params.first() == Some(&Type::INDEX) && callee.types(callee.results()) == pieces(checked)?,
                "needs a callee that takes a task and returns a piece of each result",
            )?;
            Ok(OpSignature::new(&params[1..], checked.results()))
        }
        OpKind::Free { .. } => Ok(OpSignature::new([Type::Buffer(checked.operand(0)?.element())], [])),
        OpKind::RangeCheck { .. } => Ok(OpSignature::default()),
        OpKind::Math { function } => {
            let [operands, results] = function.arity().map(|count| vec![function.scalar().into(); count]);
            Ok(OpSignature::new(operands, results))
        }
        OpKind::Load { part, .. } => {
            Ok(OpSignature::new(address_operands(checked, &checked.result()?, part, 0)?, [checked.result()?]))
        }
        OpKind::LoadWord { .. } => Ok(OpSignature::new([Type::Buffer(Scalar::U8), Type::INDEX], [Type::INDEX])),
        OpKind::Store { part, .. } => {
            let value = checked.operand(0)?;
            Ok(OpSignature::new([vec![value.clone()], address_operands(checked, &value, part, 1)?].concat(), []))
        }
        OpKind::Prefetch { .. } => {
            Ok(OpSignature::new(address_operands(checked, &checked.operand(0)?.element().into(), None, 0)?, []))
        }
        OpKind::Splat { .. } => vector(checked.result()?).map(|ty| OpSignature::new([ty.element().into()], [ty])),
        OpKind::Blend { .. } => {
            vector(checked.result()?).map(|ty| OpSignature::new([Type::INDEX, ty.clone(), ty.clone()], [ty]))
        }
        OpKind::ZipLow { .. } | OpKind::ZipHigh { .. } => {
            vector(checked.result()?).map(|ty| OpSignature::new([ty.clone(), ty.clone()], [ty]))
        }
        OpKind::ReduceLanes { reduction } => {
            let ty = vector(checked.operand(0)?)?;
            ensure(reduction.takes(ty.element()), &format!("cannot take the `{}` of `{ty}`", reduction.name()))?;
            Ok(OpSignature::new([ty.clone()], [ty.element().into()]))
        }
        OpKind::Iota { .. } => integer_vector(checked.result()?).map(|ty| OpSignature::new([], [ty])),
        OpKind::Lane { .. } => {
            vector(checked.operand(1)?).map(|ty| OpSignature::new([Type::INDEX, ty.clone()], [ty.element().into()]))
        }
        OpKind::Permute { .. } => {
            vector(checked.result()?).map(|ty| OpSignature::new([ty.with_element(Scalar::U32), ty.clone()], [ty]))
        }
        OpKind::MaskBits { .. } => {
            let ty = vector(checked.operand(0)?)?;
            ensure(ty.lanes() < 64, "takes fewer than 64 lanes")?;
            Ok(OpSignature::new([ty.with_element(Scalar::Bool)], [Type::INDEX]))
        }
        OpKind::Gather { .. } => {
            let ty = vector(checked.result()?)?;
            let offsets = ty.with_element(integer_vector(checked.operand(2)?)?.element());
            let address = [Type::Buffer(ty.element()), Type::INDEX, offsets];
            Ok(OpSignature::new(Vec::from_iter(address.into_iter().chain(active_lanes(checked, &ty, 3))), [ty]))
        }
        OpKind::Find { .. } => {
            let element = checked.operand(0)?.element();
            ensure(matches!(element, Scalar::U8 | Scalar::U16 | Scalar::U32), "searches `u8`, `u16` or `u32`")?;
            let operands = [Type::Buffer(element), Type::INDEX, Type::INDEX, Scalar::U32.into()];
            Ok(OpSignature::new(operands, [Type::BOOL, Type::INDEX]))
        }
        OpKind::Allocate { .. } | OpKind::Grow { .. } => {
            let buffer = Type::Buffer(checked.result()?.element());
            let replaced = vec![buffer.clone(); usize::from(checked.op.opcode == Opcode::Grow)];
            let sizes = indices(checked.operands_from(replaced.len()).len());
            Ok(OpSignature::new([replaced, sizes].concat(), [buffer]))
        }
        OpKind::Clear { .. } => Ok(OpSignature::new([Type::Buffer(checked.operand(0)?.element()), Type::INDEX], [])),
        OpKind::Sort { .. } => {
            let keys = vec![Type::Buffer(Scalar::Index); checked.operands_from(2).len()];
            let values = Type::Buffer(checked.operand(1)?.element());
            Ok(OpSignature::new([vec![Type::INDEX, values], keys].concat(), []))
        }
        OpKind::Require { ref message } => {
            let holes = message.matches("{}").count();
            Ok(OpSignature::new([vec![Type::BOOL], indices(holes)].concat(), []))
        }
        OpKind::Poll { .. } => Ok(OpSignature::new([], [])),
        OpKind::Matmul { .. } => {
            let matrix = |position: usize| {
                let element = checked.operand(3 + 4 * position)?.element();
                ensure(element.widened() == Scalar::F32, "multiplies `f32`, `f16` or `bf16`")?;
                Ok([vec![Type::Buffer(element)], indices(3)].concat())
            };
            let matrices = (0..3).map(matrix).collect::<RuleResult<Vec<_>>>()?;
            Ok(OpSignature::new([indices(3), matrices.concat()].concat(), []))
        }
        _ => super::gpu::rule(checked),
    }
}

/// The types that each task of a parallel loop yields: a buffer and a range of it, for each result.
fn pieces(checked: &RuleContext) -> RuleResult<Vec<Type>> {
    ensure(checked.results().iter().all(|ty| matches!(ty, Type::Buffer(_))), "can only make buffers")?;
    Ok(checked.results().into_iter().flat_map(|buffer| [buffer, Type::INDEX, Type::INDEX]).collect())
}

fn vector(ty: Type) -> RuleResult<Type> {
    ensure(matches!(ty, Type::Vector(..)), "works on vectors").map(|()| ty)
}

fn integer_vector(ty: Type) -> RuleResult<Type> {
    ensure(ty.element().kind() == NumberKind::Integer, "needs a vector of integers")?;
    vector(ty)
}

/// The type of the operand at `position`, if there is one, that limits the lanes of a vector of type `ty`: a count or a
/// mask.
fn active_lanes(checked: &RuleContext, ty: &Type, position: usize) -> Option<Type> {
    let given = checked.operand(position).ok().filter(|_| ty.lanes() > 1)?;
    Some(if given.lanes() > 1 { ty.with_element(Scalar::Bool) } else { Type::INDEX })
}

/// The types of the operands that address a value of type `ty`: a buffer, an index and perhaps its active lanes. The
/// buffer is the operand at position `first`.
fn address_operands(
    checked: &RuleContext,
    ty: &Type,
    part: Option<ComplexPart>,
    first: usize,
) -> RuleResult<Vec<Type>> {
    ensure(ty.is_numeric(), "moves a scalar or a vector")?;
    let is_partial = ty.lanes() > 1 && checked.op.operands.len() > first + 2;
    if part.is_some() {
        let whole = checked.operand(first)?.element();
        ensure(
            whole.kind() == NumberKind::Complex && ty.element() == whole.part(),
            "has a `part`, but not of a complex number",
        )?;
        return Ok([vec![Type::Buffer(whole)], indices(1 + usize::from(is_partial))].concat());
    }
    Ok([Type::Buffer(ty.element()), Type::INDEX].into_iter().chain(active_lanes(checked, ty, first + 2)).collect())
}
