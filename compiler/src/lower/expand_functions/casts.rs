//! Expands any cast into the few that every back end has: between integers, between `f32` and `f64`, from a 32- or
//! 64-bit integer to a float, and from a float to a 64-bit integer.
//!
//! ```text
//! f32 -> i8          f32 -> i64 -> i8
//! f32 -> bool        x != 0
//! bf16 -> f32        the bits, shifted left by 16
//! ```
//!
//! A *half* is an `f16` or a `bf16`. Casts of halves are integer arithmetic on their bits, unless the machine has an
//! instruction for them.

use half::{bf16, f16};
use sparsec_dialects::{Builder, Number, NumberKind, Opcode, Predicate, Scalar, Type, Value};

use crate::target::Machine;

/// The bits of `f32::INFINITY`.
const INFINITY: i64 = 0x7f80_0000;
/// The bits of the `f32` 2^16, which converts exactly to the bits of an `f16` infinity.
const F16_OVERFLOW: i64 = (127 + 16) << 23;
/// The bits of the `f32` 2^-14, which is the smallest normal `f16`.
const F16_NORMAL: i64 = (127 - 14) << 23;

/// Builds a constant half, or a vector of halves, from its bits.
pub fn half_constant(builder: &mut Builder, number: Number, result_type: &Type) -> Value {
    let ty = result_type.element();
    let exact = number.cast(ty).to_f64() as f32;
    let bits = if ty == Scalar::F16 { f16::from_f32(exact).to_bits() } else { bf16::from_f32(exact).to_bits() };
    let bits = builder.constant(bits.into(), result_type.with_element(Scalar::U16));
    builder.bitcast(bits, ty)
}

pub fn cast(builder: &mut Builder, value: Value, to: Scalar, machine: &Machine) -> Value {
    let from = builder.ty(value).element();
    let through = |builder: &mut Builder, intermediate: Scalar| {
        let value = cast(builder, value, intermediate, machine);
        cast(builder, value, to, machine)
    };
    match (from, to) {
        _ if from == to => value,
        (Scalar::F16, Scalar::F32) | (Scalar::F32, Scalar::F16) if machine.vectors().has_f16 => builder.cast(value, to),
        (Scalar::F16 | Scalar::BF16, Scalar::F32) => half_to_f32(builder, value),
        (Scalar::F32, _) if to.is_half() => f32_to_half(builder, value, to),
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

/// Builds an `f32` constant with as many lanes as `model`.
fn float_like(builder: &mut Builder, model: Value, number: f64) -> Value {
    builder.number(Number::float(number), builder.ty(model).with_element(Scalar::F32))
}

/// Converts a half to an `f32`, by operations on its bits.
fn half_to_f32(builder: &mut Builder, half: Value) -> Value {
    let bits = builder.bitcast(half, Scalar::U16);
    let bits = builder.cast(bits, Scalar::I32);
    if builder.ty(half).element() == Scalar::BF16 {
        let shifted = builder.by_constant(Opcode::ShiftLeft, bits, 16);
        return builder.bitcast(shifted, Scalar::F32);
    }
    let (magnitude, sign) =
        (builder.by_constant(Opcode::And, bits, 0x7fff), builder.by_constant(Opcode::And, bits, 0x8000));
    let (magnitude, sign) =
        (builder.by_constant(Opcode::ShiftLeft, magnitude, 13), builder.by_constant(Opcode::ShiftLeft, sign, 16));
    // These bits have the exponent bias of an `f16`, so as an `f32` they are 2^112 times too small. One multiplication
    // corrects that, for normal and subnormal numbers alike.
    let (small, scale) = (builder.bitcast(magnitude, Scalar::F32), float_like(builder, magnitude, 2f64.powi(112)));
    let scaled = builder.mul(small, scale);
    let (finite, not_finite) =
        (builder.bitcast(scaled, Scalar::I32), builder.by_constant(Opcode::Or, magnitude, INFINITY));
    let is_finite = builder.compare_with(Predicate::Less, magnitude, 0x7c00 << 13);
    let magnitude = builder.select(is_finite, finite, not_finite);
    let signed = builder.arith(Opcode::Or, &[magnitude, sign]);
    builder.bitcast(signed, Scalar::F32)
}

/// Shifts `bits` right by `dropped`, rounding to the nearest with ties to even.
fn shift_and_round(builder: &mut Builder, bits: Value, dropped: i64) -> Value {
    let truncated = builder.by_constant(Opcode::ShiftRight, bits, dropped);
    let (is_odd, nearly_half_up) =
        (builder.by_constant(Opcode::And, truncated, 1), builder.offset(bits, (1 << (dropped - 1)) - 1));
    let carried = builder.add(nearly_half_up, is_odd);
    builder.by_constant(Opcode::ShiftRight, carried, dropped)
}

/// Rounds an `f32` to the half type `to`, by operations on its bits.
fn f32_to_half(builder: &mut Builder, value: Value, to: Scalar) -> Value {
    let bits = builder.bitcast(value, Scalar::I32);
    let (magnitude, upper_half) =
        (builder.by_constant(Opcode::And, bits, i32::MAX.into()), builder.by_constant(Opcode::ShiftRight, bits, 16));
    let rounded =
        if to == Scalar::BF16 { shift_and_round(builder, magnitude, 16) } else { magnitude_to_f16(builder, magnitude) };
    let (is_a_number, nan) = (
        builder.compare_with(Predicate::LessOrEqual, magnitude, INFINITY),
        builder.constant(0x7fff, builder.ty(magnitude).clone()),
    );
    let (magnitude, sign) =
        (builder.select(is_a_number, rounded, nan), builder.by_constant(Opcode::And, upper_half, 0x8000));
    let signed = builder.arith(Opcode::Or, &[magnitude, sign]);
    let short = builder.cast(signed, Scalar::U16);
    builder.bitcast(short, to)
}

/// Given the bits of a non-negative `f32`, builds the bits of the nearest `f16`.
fn magnitude_to_f16(builder: &mut Builder, magnitude: Value) -> Value {
    let capped = builder.by_constant(Opcode::Min, magnitude, F16_OVERFLOW);
    let rebiased = builder.offset(capped, -(112 << 23));
    let normal = shift_and_round(builder, rebiased, 13);
    // The last place of the `f32` 0.5 is worth 2^-24, the smallest subnormal `f16`. So adding 0.5 rounds the number,
    // and leaves the bits of the subnormal `f16` at the bottom of the sum.
    let (float, one_half) = (builder.bitcast(capped, Scalar::F32), float_like(builder, magnitude, 0.5));
    let sum = builder.add(float, one_half);
    let sum = builder.bitcast(sum, Scalar::I32);
    let (subnormal, is_subnormal) = (
        builder.offset(sum, -i64::from(0.5f32.to_bits())),
        builder.compare_with(Predicate::Less, magnitude, F16_NORMAL),
    );
    builder.select(is_subnormal, subnormal, normal)
}

/// Truncates an `f64` to an `f32`, and sets the last bit if that was inexact. Rounding the result to a half then gives
/// the same as rounding the `f64` directly, with no error from double rounding.
fn round_to_odd(builder: &mut Builder, value: Value) -> Value {
    let nearest = builder.cast(value, Scalar::F32);
    let (back, bits) = (builder.cast(nearest, Scalar::F64), builder.bitcast(nearest, Scalar::I32));
    let magnitudes = [value, back].map(|float| builder.arith(Opcode::Abs, &[float]));
    let (was_rounded_up, below) =
        (builder.compare(Predicate::Less, magnitudes[0], magnitudes[1]), builder.offset(bits, -1));
    let truncated = builder.select(was_rounded_up, below, bits);
    let (is_exact, odd) =
        (builder.compare(Predicate::Equal, back, value), builder.by_constant(Opcode::Or, truncated, 1));
    let bits = builder.select(is_exact, bits, odd);
    builder.bitcast(bits, Scalar::F32)
}
