//! Casts, as the few that every back end has: between integers, between `f32` and `f64`, from a 32- or 64-bit integer to
//! a float, and from a float to a 64-bit integer.

use half::{bf16, f16};
use sparsec_dialects::{Builder, Number, NumberKind, Opcode, Predicate, Scalar, Type, Value};

use crate::target::Machine;

/// The bits of `f32::INFINITY`, of the least `f32` that rounds to it as an `f16`, and of the least normal `f16`.
const INFINITY: i64 = 0x7f80_0000;
const F16_OVERFLOW: i64 = (127 + 16) << 23;
const F16_NORMAL: i64 = (127 - 14) << 23;

pub fn half_constant(builder: &mut Builder, number: Number, whole: &Type) -> Value {
    let ty = whole.element();
    let exact = number.cast(ty).to_f64() as f32;
    let bits = if ty == Scalar::F16 { f16::from_f32(exact).to_bits() } else { bf16::from_f32(exact).to_bits() };
    let bits = builder.constant(bits.into(), whole.with_element(Scalar::U16));
    builder.bitcast(bits, ty)
}

pub fn cast(builder: &mut Builder, value: Value, to: Scalar, machine: &Machine) -> Value {
    let from = builder.ty(value).element();
    let through = |builder: &mut Builder, step: Scalar| {
        let value = cast(builder, value, step, machine);
        cast(builder, value, to, machine)
    };
    match (from, to) {
        _ if from == to => value,
        (Scalar::F16, Scalar::F32) | (Scalar::F32, Scalar::F16) if machine.vectors().has_f16 => builder.cast(value, to),
        (Scalar::F16 | Scalar::BF16, Scalar::F32) => widen(builder, value),
        (Scalar::F32, _) if to.is_half() => narrow(builder, value, to),
        (Scalar::F64, _) if to.is_half() => {
            let odd = round_to_odd(builder, value);
            cast(builder, odd, to, machine)
        }
        _ if from.is_half() => through(builder, Scalar::F32),
        _ if to.is_half() => through(builder, Scalar::F64),
        (Scalar::Bool, _) => {
            let [zero, one] = [0, 1].map(|constant| builder.constant(constant, builder.ty(value).with_element(to)));
            builder.select(value, one, zero)
        }
        _ if from.widened() != from && to.kind() != NumberKind::Integer => through(builder, from.widened()),
        (_, Scalar::Bool) => builder.compare_with(Predicate::NotEqual, value, 0),
        _ if from.is_float() && to.kind() == NumberKind::Integer && to.bytes() < 8 => through(builder, Scalar::I64),
        _ => builder.cast(value, to),
    }
}

/// An `f32` with as many lanes as `model`.
fn float_like(builder: &mut Builder, model: Value, number: f64) -> Value {
    builder.number(Number::float(number), builder.ty(model).with_element(Scalar::F32))
}

fn widen(builder: &mut Builder, half: Value) -> Value {
    let bits = builder.bitcast(half, Scalar::U16);
    let bits = builder.cast(bits, Scalar::I32);
    if builder.ty(half).element() == Scalar::BF16 {
        let shifted = builder.by_constant(Opcode::ShiftLeft, bits, 16);
        return builder.bitcast(shifted, Scalar::F32);
    }
    let (size, sign) = (builder.by_constant(Opcode::And, bits, 0x7fff), builder.by_constant(Opcode::And, bits, 0x8000));
    let (size, sign) =
        (builder.by_constant(Opcode::ShiftLeft, size, 13), builder.by_constant(Opcode::ShiftLeft, sign, 16));
    // Read with the bias of an `f32`, the number is 2^112 times too small, whether or not it is normal.
    let (small, scale) = (builder.bitcast(size, Scalar::F32), float_like(builder, size, 2f64.powi(112)));
    let scaled = builder.mul(small, scale);
    let (finite, not_finite) = (builder.bitcast(scaled, Scalar::I32), builder.by_constant(Opcode::Or, size, INFINITY));
    let is_finite = builder.compare_with(Predicate::Less, size, 0x7c00 << 13);
    let size = builder.select(is_finite, finite, not_finite);
    let signed = builder.arith(Opcode::Or, &[size, sign]);
    builder.bitcast(signed, Scalar::F32)
}

/// `bits` without their lowest `dropped`, rounded to the nearest with ties to even.
fn shift_and_round(builder: &mut Builder, bits: Value, dropped: i64) -> Value {
    let kept = builder.by_constant(Opcode::ShiftRight, bits, dropped);
    let (is_odd, nearly_half_up) =
        (builder.by_constant(Opcode::And, kept, 1), builder.offset(bits, (1 << (dropped - 1)) - 1));
    let carried = builder.add(nearly_half_up, is_odd);
    builder.by_constant(Opcode::ShiftRight, carried, dropped)
}

fn narrow(builder: &mut Builder, value: Value, to: Scalar) -> Value {
    let bits = builder.bitcast(value, Scalar::I32);
    let (size, high) =
        (builder.by_constant(Opcode::And, bits, i32::MAX.into()), builder.by_constant(Opcode::ShiftRight, bits, 16));
    let rounded = if to == Scalar::BF16 { shift_and_round(builder, size, 16) } else { size_as_f16(builder, size) };
    let (is_a_number, nan) = (
        builder.compare_with(Predicate::LessOrEqual, size, INFINITY),
        builder.constant(0x7fff, builder.ty(size).clone()),
    );
    let (size, sign) = (builder.select(is_a_number, rounded, nan), builder.by_constant(Opcode::And, high, 0x8000));
    let signed = builder.arith(Opcode::Or, &[size, sign]);
    let short = builder.cast(signed, Scalar::U16);
    builder.bitcast(short, to)
}

/// The bits of an `f16` for those of an `f32` that is not negative.
fn size_as_f16(builder: &mut Builder, size: Value) -> Value {
    let capped = builder.by_constant(Opcode::Min, size, F16_OVERFLOW);
    let rebiased = builder.offset(capped, -(112 << 23));
    let normal = shift_and_round(builder, rebiased, 13);
    // Adding a half leaves, in the lowest bits, the rounded count of the smallest `f16`.
    let (float, half) = (builder.bitcast(capped, Scalar::F32), float_like(builder, size, 0.5));
    let sum = builder.add(float, half);
    let sum = builder.bitcast(sum, Scalar::I32);
    let (subnormal, is_subnormal) =
        (builder.offset(sum, -i64::from(0.5f32.to_bits())), builder.compare_with(Predicate::Less, size, F16_NORMAL));
    builder.select(is_subnormal, subnormal, normal)
}

/// An `f64` as an `f32` whose last bit says whether any were lost, so that to round it again is to round once.
fn round_to_odd(builder: &mut Builder, value: Value) -> Value {
    let nearest = builder.cast(value, Scalar::F32);
    let (back, bits) = (builder.cast(nearest, Scalar::F64), builder.bitcast(nearest, Scalar::I32));
    let sizes = [value, back].map(|float| builder.arith(Opcode::Abs, &[float]));
    let (went_up, below) = (builder.compare(Predicate::Less, sizes[0], sizes[1]), builder.offset(bits, -1));
    let truncated = builder.select(went_up, below, bits);
    let (is_exact, odd) =
        (builder.compare(Predicate::Equal, back, value), builder.by_constant(Opcode::Or, truncated, 1));
    let bits = builder.select(is_exact, bits, odd);
    builder.bitcast(bits, Scalar::F32)
}
