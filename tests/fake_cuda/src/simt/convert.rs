//! Evaluates `cvt`, with the ISA's rules for rounding, saturation and NaN.

use half::{bf16, f16};

use crate::ptx::{CvtTypes, IsaType, IsaTypeKind};

/// The float that the low bits stand for.
pub(super) fn float(ty: IsaType, bits: u64) -> f64 {
    match (ty.kind, ty.bits) {
        (IsaTypeKind::BrainFloat, _) => bf16::from_bits(bits as u16).to_f64(),
        (_, 16) => f16::from_bits(bits as u16).to_f64(),
        (_, 32) => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

/// Narrows to `f32`, and makes the significand odd if that is inexact. Rounding the result to 16 bits then gives the
/// same as rounding `value` directly.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value {
        return nearest;
    }
    f32::from_bits((nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs())) | 1)
}

fn round(ty: IsaType, value: f64) -> u64 {
    match (ty.kind, ty.bits) {
        _ if value.is_nan() => ty.mask() >> 1,
        (IsaTypeKind::BrainFloat, _) => bf16::from_f32(round_to_odd(value)).to_bits().into(),
        (_, 16) => f16::from_f32(round_to_odd(value)).to_bits().into(),
        (_, 32) => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

fn saturate(ty: IsaType, value: i128) -> u64 {
    let least = if ty.kind == IsaTypeKind::Signed { -1 << (ty.bits - 1) } else { 0 };
    value.clamp(least, least + i128::from(ty.mask())) as u64
}

/// Converts `bits` from one type to the other. The result is in the low bits.
pub(super) fn convert(CvtTypes { to, from, saturates }: CvtTypes, bits: u64) -> u64 {
    match (to.is_float(), from.is_float()) {
        (false, false) if saturates => saturate(to, from.integer(bits)),
        (false, false) => from.integer(bits) as u64,
        (false, true) => match float(from, bits) {
            // NaN gives 0 only where neither type has 64 bits.
            value if value.is_nan() && (from.bits == 64 || to.bits == 64) => 1 << (to.bits - 1),
            value => saturate(to, value as i128),
        },
        (true, false) if to.bits == 32 => (from.integer(bits) as f32).to_bits().into(),
        (true, false) => round(to, from.integer(bits) as f64),
        (true, true) => round(to, float(from, bits)),
    }
}
