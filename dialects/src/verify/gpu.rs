//! Typing rules of the `gpu` operations.

use super::{Checked, Rule, Signature, ensure, indices};
use crate::{LARGEST_SPREAD, Opcode, Reduction, Scalar, Type};

/// The most shared memory that a block can have without asking for more, in bytes.
const MAX_SHARED: i64 = 48 << 10;

pub(super) fn rule(checked: &Checked) -> Rule {
    let group = |most: i64| {
        checked.attribute("threads", |own| {
            own.as_integer().filter(|&own| own.count_ones() == 1 && (1..=most).contains(&own))
        })
    };
    match checked.op.opcode {
        Opcode::GpuLaunch | Opcode::GpuHost => {
            let callee = checked.attribute("callee", |name| checked.module.function(name.as_word()?))?;
            let (params, results) = (callee.types(callee.params()), callee.types(callee.results()));
            let is_a_kernel = params.first() == Some(&Type::INDEX)
                && results.is_empty()
                && callee.attributes.integer("block").is_some_and(|block| (1..=1024).contains(&block));
            ensure(
                is_a_kernel || checked.op.opcode == Opcode::GpuHost,
                "needs a callee that takes a thread, yields nothing and has a `block` of up to 1024",
            )?;
            Ok(Signature::new(params, results))
        }
        Opcode::GpuShared => {
            let element = checked.result()?.element();
            checked
                .integer_in("size", 1..=MAX_SHARED / element.bytes() as i64)
                .map(|_| Signature::new([], [Type::Buffer(element)]))
        }
        Opcode::GpuBarrier => group(1024).map(|_| Signature::new([], [])),
        Opcode::GpuShuffle => {
            let ty = checked.operand(0)?;
            checked.integer_in("xor", 0..=group(32)? - 1)?;
            ensure(ty.is_numeric(), "moves a scalar or a vector").map(|()| Signature::new([ty.clone()], [ty]))
        }
        Opcode::GpuAtomic => {
            let element = checked.operand(1)?.element();
            let value = if checked.op.attributes.get("part").is_some() { element.part() } else { element };
            checked.optional_in("part", 0..=i64::from(value != element))?;
            atomic(checked, element)?;
            Ok(Signature::new([value.into(), Type::Buffer(element), Type::INDEX], value_before(checked, value)))
        }
        Opcode::GpuProduct => ensure(
            checked.operands_from(0).iter().take(2).all(|ty| matches!(ty, Type::Buffer(_))),
            "multiplies buffers",
        )
        .and_then(|()| product(checked)),
        Opcode::GpuFragments => {
            Ok(Signature::new([Type::Buffer(checked.operand(0)?.element())], [Type::Buffer(Scalar::U32)]))
        }
        Opcode::GpuMma => {
            let element = checked.attribute("element", |name| Scalar::from_name(name.as_word()?))?;
            let (words, sums) = (Type::Vector(Scalar::U32, 4), Type::Vector(sums(element)?, 4));
            Ok(Signature::new([words.clone(), words, Scalar::U32.into(), sums.clone()], [sums]))
        }
        opcode => unreachable!("{opcode:?} is not a gpu operation"),
    }
}

/// What the tensor cores add products of `element`s in.
fn sums(element: Scalar) -> Rule<Scalar> {
    ensure(matches!(element, Scalar::F16 | Scalar::BF16 | Scalar::I8), "multiplies `f16`, `bf16` or `i8`")
        .map(|()| element.widened())
}

/// What a loop may ask of a GPU.
pub(super) fn requests(checked: &Checked) -> Rule<()> {
    checked.optional_in("ways", 1..=LARGEST_SPREAD.into())?;
    ["shares", "joins"].into_iter().try_for_each(|key| checked.optional_in(key, 0..=1))?;
    ensure(Reduction::of(&checked.op.attributes).is_some(), "has an unknown `by`")
}

pub(super) fn atomic(checked: &Checked, element: Scalar) -> Rule<()> {
    // A buffer holds a `bool` as a byte.
    let element = if element == Scalar::U8 { Scalar::Bool } else { element };
    ensure(
        Reduction::of(&checked.op.attributes).is_some_and(|by| by.can_be_atomic(element)),
        "combines real numbers of 32 or 64 bits, adds complex ones, or takes `any` of flags",
    )
}

/// The results of an atomic: a sum of floats may give what was there before.
pub(super) fn value_before(checked: &Checked, ty: Scalar) -> Vec<Type> {
    let may_give = ty.part().is_float() && Reduction::of(&checked.op.attributes) == Some(Reduction::Sum);
    vec![ty.into(); usize::from(may_give && !checked.op.results.is_empty())]
}

pub(super) fn product(checked: &Checked) -> Rule {
    checked.optional_in("transposed", 0..=1)?;
    let factors = vec![checked.operand(0)?, checked.operand(1)?];
    ensure(factors[0].element() == factors[1].element(), "multiplies matrices of one type")?;
    let sum = sums(factors[0].element())?;
    Ok(Signature::new([factors, indices(5)].concat(), [sum.into()]))
}
