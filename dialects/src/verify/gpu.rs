//! Typing rules of the `gpu` operations. The `sparse` operations that are lowered to them share some of these rules.

use super::{OpSignature, RuleContext, RuleResult, ensure, ensure_in, indices};
use crate::{ComplexPart, OpKind, Reduction, Scalar, Type};

/// The most shared memory, in bytes, that a block can have without asking the driver for more.
const MAX_SHARED: i64 = 48 << 10;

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
        OpKind::GpuShared { length } => {
            let element = checked.result()?.element();
            ensure_in("size", length, 1..=MAX_SHARED / element.bytes() as i64)?;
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
            check_atomic(reduction, element)?;
            let results = atomic_results(checked, reduction, value);
            Ok(OpSignature::new([value.into(), Type::Buffer(element), Type::INDEX], results))
        }
        OpKind::GpuProduct { .. } => {
            let has_buffers = checked.operands_from(0).iter().take(2).all(|ty| matches!(ty, Type::Buffer(_)));
            ensure(has_buffers, "multiplies buffers").and_then(|()| product(checked))
        }
        OpKind::GpuFragments { .. } => {
            Ok(OpSignature::new([Type::Buffer(checked.operand(0)?.element())], [Type::Buffer(Scalar::U32)]))
        }
        OpKind::GpuMmaSp { element } => {
            let (words, sums) = (Type::Vector(Scalar::U32, 4), Type::Vector(accumulator_type(element)?, 4));
            Ok(OpSignature::new([words.clone(), words, Scalar::U32.into(), sums.clone()], [sums]))
        }
        _ => unreachable!("{:?} is not a gpu operation", checked.op.opcode),
    }
}

/// The type in which tensor cores add up products of `element`s.
fn accumulator_type(element: Scalar) -> RuleResult<Scalar> {
    ensure(matches!(element, Scalar::F16 | Scalar::BF16 | Scalar::I8), "multiplies `f16`, `bf16` or `i8`")
        .map(|()| element.widened())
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

/// The result types of an atomic. A sum of floats may return the previous value, and any other atomic has no result.
pub(super) fn atomic_results(checked: &RuleContext, reduction: Reduction, ty: Scalar) -> Vec<Type> {
    let may_return = ty.part().is_float() && reduction == Reduction::Sum;
    vec![ty.into(); usize::from(may_return && !checked.op.results.is_empty())]
}

/// The rule that `gpu.product` and `sparse.product` share.
pub(super) fn product(checked: &RuleContext) -> RuleResult {
    let factors = vec![checked.operand(0)?, checked.operand(1)?];
    ensure(factors[0].element() == factors[1].element(), "multiplies matrices of one type")?;
    let sum = accumulator_type(factors[0].element())?;
    Ok(OpSignature::new([factors, indices(5)].concat(), [sum.into()]))
}
