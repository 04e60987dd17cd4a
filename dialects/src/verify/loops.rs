//! Typing rules of the `loop` dialect.

use super::sparse::carrying;
use super::{Checked, Rule, Signature, ensure, indices};
use crate::{MathFunction, NumberKind, Opcode, Scalar, Type};

/// An `offset` times the size of an element fits in the 32 bits of a machine's displacement.
pub const MAX_OFFSET: i64 = 1 << 24;

pub(super) fn rule(checked: &Checked) -> Rule {
    match checked.op.opcode {
        Opcode::For => {
            checked.optional_in("step", 1..=1 << 32)?;
            super::gpu::requests(checked)?;
            checked.optional_in("lanes", 1..=4096)?;
            checked.optional_in("unroll", 1..=4096)?;
            Ok(carrying(indices(2), indices(1), checked.results()))
        }
        Opcode::While => {
            let (carried, results) = (checked.operands_from(0), checked.results());
            let tested = [vec![Type::BOOL], results.clone()].concat();
            Ok(Signature::new(carried.clone(), results.clone())
                .region(carried.clone(), tested)
                .region(results, carried))
        }
        Opcode::If => Ok(Signature::new([Type::BOOL], checked.results())
            .region([], checked.results())
            .region([], checked.results())),
        Opcode::Parallel => {
            checked.integer_in("tasks", 1..=4096)?;
            Ok(Signature::new([], checked.results()).region(indices(1), pieces(checked)?))
        }
        Opcode::Launch => {
            checked.integer_in("tasks", 1..=4096)?;
            let callee = checked.attribute("callee", |name| checked.module.function(name.as_word()?))?;
            let params = callee.types(callee.params());
            ensure(
                params.first() == Some(&Type::INDEX) && callee.types(callee.results()) == pieces(checked)?,
                "needs a callee that takes a task and returns a piece of each result",
            )?;
            Ok(Signature::new(&params[1..], checked.results()))
        }
        Opcode::Free => Ok(Signature::new([Type::Buffer(checked.operand(0)?.element())], [])),
        Opcode::RangeCheck => checked.optional_in("on", 0..=1).map(|_| Signature::default()),
        Opcode::Math => {
            let function = MathFunction::of(&checked.op.attributes).ok_or("needs a known `function`")?;
            let [operands, results] = function.arity().map(|count| vec![function.scalar().into(); count]);
            Ok(Signature::new(operands, results))
        }
        Opcode::Load => Ok(Signature::new(access(checked, &checked.result()?, 0)?, [checked.result()?])),
        Opcode::LoadWord => Ok(Signature::new([Type::Buffer(Scalar::U8), Type::INDEX], [Type::INDEX])),
        Opcode::Store => {
            checked.optional_in("streams", 0..=1)?;
            let value = checked.operand(0)?;
            Ok(Signature::new([vec![value.clone()], access(checked, &value, 1)?].concat(), []))
        }
        Opcode::Prefetch => Ok(Signature::new(access(checked, &checked.operand(0)?.element().into(), 0)?, [])),
        Opcode::Splat => vector(checked.result()?).map(|ty| Signature::new([ty.element().into()], [ty])),
        Opcode::Blend => {
            vector(checked.result()?).map(|ty| Signature::new([Type::INDEX, ty.clone(), ty.clone()], [ty]))
        }
        Opcode::ZipLow | Opcode::ZipHigh => {
            vector(checked.result()?).map(|ty| Signature::new([ty.clone(), ty.clone()], [ty]))
        }
        Opcode::SumLanes => vector(checked.operand(0)?).map(|ty| Signature::new([ty.clone()], [ty.element().into()])),
        Opcode::Allocate | Opcode::Grow => {
            checked.optional_in("extra", 0..=MAX_OFFSET)?;
            checked.optional_in("zeroed", 0..=1)?;
            let buffer = Type::Buffer(checked.result()?.element());
            let replaced = vec![buffer.clone(); usize::from(checked.op.opcode == Opcode::Grow)];
            let sizes = indices(checked.operands_from(replaced.len()).len());
            Ok(Signature::new([replaced, sizes].concat(), [buffer]))
        }
        Opcode::Clear => Ok(Signature::new([Type::Buffer(checked.operand(0)?.element()), Type::INDEX], [])),
        Opcode::Sort => {
            let keys = vec![Type::Buffer(Scalar::Index); checked.operands_from(2).len()];
            let values = Type::Buffer(checked.operand(1)?.element());
            Ok(Signature::new([vec![Type::INDEX, values], keys].concat(), []))
        }
        Opcode::Require => {
            let holes = checked.attribute("message", |message| Some(message.as_text()?.matches("{}").count()))?;
            Ok(Signature::new([vec![Type::BOOL], indices(holes)].concat(), []))
        }
        Opcode::Poll => Ok(Signature::new([], [])),
        Opcode::Matmul => {
            checked.integer_in("side", 1..=4096)?;
            let matrix = |number: usize| {
                let element = checked.operand(3 + 4 * number)?.element();
                ensure(element.widened() == Scalar::F32, "multiplies `f32`, `f16` or `bf16`")?;
                Ok([vec![Type::Buffer(element)], indices(3)].concat())
            };
            let matrices = (0..3).map(matrix).collect::<Rule<Vec<_>>>()?;
            Ok(Signature::new([indices(3), matrices.concat()].concat(), []))
        }
        _ => super::gpu::rule(checked),
    }
}

/// What each task of a parallel loop yields.
fn pieces(checked: &Checked) -> Rule<Vec<Type>> {
    ensure(checked.results().iter().all(|ty| matches!(ty, Type::Buffer(_))), "can only make buffers")?;
    Ok(checked.results().into_iter().flat_map(|buffer| [buffer, Type::INDEX, Type::INDEX]).collect())
}

fn vector(ty: Type) -> Rule<Type> {
    ensure(matches!(ty, Type::Vector(..)), "works on vectors").map(|()| ty)
}

/// The operands, from number `first` on, that address a value of type `ty`.
fn access(checked: &Checked, ty: &Type, first: usize) -> Rule<Vec<Type>> {
    checked.optional_in("offset", -MAX_OFFSET..=MAX_OFFSET)?;
    ensure(ty.is_numeric(), "moves a scalar or a vector")?;
    let is_partial = ty.lanes() > 1 && checked.op.operands.len() > first + 2;
    if checked.op.attributes.get("part").is_some() {
        let whole = checked.operand(first)?.element();
        checked.integer_in("part", 0..=1)?;
        ensure(
            whole.kind() == NumberKind::Complex && ty.element() == whole.part(),
            "has a `part`, but not of a complex number",
        )?;
        return Ok([vec![Type::Buffer(whole)], indices(1 + usize::from(is_partial))].concat());
    }
    Ok([vec![Type::Buffer(ty.element())], indices(1 + usize::from(is_partial))].concat())
}
