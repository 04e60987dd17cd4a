//! Typing rules of the `gpu` operations. The `sparse` operations that are lowered to them share some of these rules.

use super::{OpSignature, RuleContext, RuleResult, ensure, ensure_in, indices};
use crate::{ComplexPart, LeftFactor, MAX_SHARED_BYTES, OpKind, ProductTile, Reduction, Scalar, Type};

/// The type of one thread's part of a left fragment.
const WORDS: Type = Type::Vector(Scalar::U32, 4);
const SHARED_WORDS: Type = Type::Buffer(Scalar::U32);

pub(super) fn rule(checked: &RuleContext) -> RuleResult {
    if let Some(size) = checked.op.kind.group_size().filter(|size| size.count_ones() != 1) {
        return Err(format!("has a malformed `threads`: {size} is not a power of two"));
    }
    match checked.op.kind {
        OpKind::GpuLaunch { ref callee } => {
            let callee = checked.callee(callee)?;
            let params = callee.types(callee.params());
            let is_a_kernel = params.first() == Some(&Type::INDEX)
                && callee.results().is_empty()
                && callee.attributes.gpu_block_size.is_some_and(|size| (1..=1024).contains(&size));
            ensure(is_a_kernel, "needs a callee that takes a thread, yields nothing and has a `block` of up to 1024")?;
            Ok(OpSignature::new(params, []))
        }
        OpKind::GpuHost { ref callee } => {
            let callee = checked.callee(callee)?;
            Ok(OpSignature::new(callee.types(callee.params()), callee.types(callee.results())))
        }
        OpKind::GpuShared { length, .. } => {
            let element = checked.result()?.element();
            ensure_in("size", length, 1..=MAX_SHARED_BYTES / element.bytes() as i64)?;
            Ok(OpSignature::new([], [Type::Buffer(element)]))
        }
        OpKind::GpuBarrier { .. } => Ok(OpSignature::default()),
        OpKind::GpuShuffle { xor_mask, group_size } => {
            let ty = checked.operand(0)?;
            ensure_in("xor", xor_mask, 0..=group_size - 1)?;
            ensure(ty.is_numeric(), "moves a scalar or a vector").map(|()| OpSignature::new([ty.clone()], [ty]))
        }
        OpKind::GpuAtomic { reduction, part } => {
            let element = checked.operand(1)?.element();
            let value = if part.is_some() { element.part() } else { element };
            ensure(
                part != Some(ComplexPart::Imaginary) || value != element,
                "has a `part`, but not of a complex number",
            )?;
            if (reduction, element) != (Reduction::Any, Scalar::U32) {
                check_atomic(reduction, element)?;
            }
            let results = atomic_results(checked, reduction, value);
            Ok(OpSignature::new([value.into(), Type::Buffer(element), Type::INDEX], results))
        }
        OpKind::GpuCompareAndSwap { .. } => Ok(OpSignature::new(
            [Scalar::U32.into(), Scalar::U32.into(), SHARED_WORDS, Type::INDEX],
            [Scalar::U32.into()],
        )),
        OpKind::GpuProduct { tile, is_two_of_four, block_width, .. } => {
            let buffer = |position| Ok::<_, String>(Type::Buffer(checked.operand(position)?.element()));
            ensure([checked.operand(0)?, checked.operand(1)?] == [buffer(0)?, buffer(1)?], "multiplies buffers")?;
            match block_width {
                Some(width) => {
                    product(checked, tile, LeftFactor::Blocks([tile.rows, width as u32]), vec![buffer(7)?, buffer(8)?])
                }
                None if is_two_of_four => product(checked, tile, LeftFactor::TwoOfFour, Vec::new()),
                None => product(checked, tile, LeftFactor::Dense, Vec::new()),
            }
        }
        OpKind::GpuFragments { .. } => {
            Ok(OpSignature::new([Type::Buffer(checked.operand(0)?.element())], [Type::Buffer(Scalar::U32)]))
        }
        OpKind::GpuCopy { .. } => {
            let source = Type::Buffer(checked.operand(0)?.element());
            Ok(OpSignature::new([source, Type::INDEX, SHARED_WORDS, Type::INDEX, Type::BOOL], []))
        }
        OpKind::GpuAwaitCopies { .. } => Ok(OpSignature::default()),
        OpKind::GpuLoadMatrices { .. } => {
            let matrices = if checked.result()?.lanes() == 2 { Type::Vector(Scalar::U32, 2) } else { WORDS };
            Ok(OpSignature::new([SHARED_WORDS, Type::INDEX], [matrices]))
        }
        OpKind::GpuMma { element } => {
            let sums = vec![Type::Vector(accumulator_type(element)?, 2); 2];
            let (right, metadata) = match checked.op.operands.len() {
                5 => (WORDS, vec![Scalar::U32.into()]),
                _ => (Type::Vector(Scalar::U32, 2), Vec::new()),
            };
            Ok(OpSignature::new([vec![WORDS, right], sums.clone(), metadata].concat(), sums))
        }
        OpKind::GpuAwaitProduct { .. } => Ok(OpSignature::new(checked.operands_from(0), checked.operands_from(0))),
        OpKind::GpuWaveMma { element } => {
            let (sums, word) = (vec![accumulator_type(element)?.into(); 4], Type::from(Scalar::U32));
            let (right, metadata) = match checked.op.operands.len() {
                8 => (WORDS, vec![word.clone()]),
                _ => (Type::Vector(Scalar::U32, 2), Vec::new()),
            };
            Ok(OpSignature::new([vec![right, word.clone(), word], sums.clone(), metadata].concat(), sums))
        }
        OpKind::GpuWarpgroupMma { element, steps, is_two_of_four, is_right_transposed } => {
            let (count, fewest_steps) = (checked.op.results.len(), if is_two_of_four { 2 } else { 4 });
            ensure(matches!(count, 16 | 32 | 64), "computes 64, 128 or 256 columns")?;
            ensure(steps == fewest_steps || steps == 2 * fewest_steps, "needs a depth of 128 or 256 bytes")?;
            ensure(element != Scalar::I8 || is_right_transposed, "needs bytes to be `transposed`")?;
            let (sums, metadata) = (vec![Type::Vector(accumulator_type(element)?, 2); count], Scalar::U32.into());
            let fragments = [vec![WORDS; steps], vec![metadata; steps * usize::from(is_two_of_four)]].concat();
            Ok(OpSignature::new([vec![SHARED_WORDS, Type::INDEX], fragments, sums.clone()].concat(), sums))
        }
        _ => unreachable!("{:?} is not a gpu operation", checked.op.opcode),
    }
}

/// The type in which tensor cores add up products of `element`s.
fn accumulator_type(element: Scalar) -> RuleResult<Scalar> {
    ensure(ProductTile::takes(element), "multiplies `f16`, `bf16` or `i8`").map(|()| element.widened())
}

/// Checks that a GPU has an atomic for this reduction of `element`s.
pub(super) fn check_atomic(reduction: Reduction, element: Scalar) -> RuleResult<()> {
    // A buffer holds a `bool` as a byte.
    let element = if element == Scalar::U8 { Scalar::Bool } else { element };
    ensure(
        reduction.can_be_atomic(element),
        "combines real numbers of 32 or 64 bits, adds complex ones, or takes `any` of flags",
    )
}

/// The result types of an atomic. A sum may return the previous value, and any other atomic has no result.
pub(super) fn atomic_results(checked: &RuleContext, reduction: Reduction, ty: Scalar) -> Vec<Type> {
    let may_return = reduction == Reduction::Sum;
    vec![ty.into(); usize::from(may_return && !checked.op.results.is_empty())]
}

/// The rule that `gpu.product` and `sparse.product` share. `more` has the types of any further operands.
pub(super) fn product(checked: &RuleContext, tile: ProductTile, left: LeftFactor, more: Vec<Type>) -> RuleResult {
    let factors = vec![checked.operand(0)?, checked.operand(1)?];
    ensure(factors[0].element() == factors[1].element(), "multiplies matrices of one type")?;
    let sum = accumulator_type(factors[0].element())?;
    ensure(tile.suits(left, factors[0].element()), "has a `tile` that does not suit its left factor")?;
    let element = [Type::INDEX, Type::INDEX, sum.into(), Type::BOOL];
    Ok(OpSignature::new([factors, indices(5), more].concat(), []).region(element, []))
}
