//! Evaluates PTX's arithmetic, logic and comparisons. Operands and results are raw bits, which are zero above the
//! type's width.

use std::cmp::Ordering;

use super::UNDEFINED;
use crate::ptx::{AluOperation, IsaType, IsaTypeKind};

#[inline]
pub(super) fn compute(operation: AluOperation, ty: IsaType, a: u64, b: u64, c: u64) -> u64 {
    match (operation, ty.kind, ty.bits) {
        (AluOperation::Move, ..) => a & ty.mask(),
        (AluOperation::Select, ..) => {
            if c != 0 {
                a
            } else {
                b
            }
        }
        (_, IsaTypeKind::Float, 32) => single(operation, a, b, c),
        (_, IsaTypeKind::Float, _) => double(operation, a, b, c),
        _ => integer(operation, ty, a, b, c),
    }
}

/// The value that an atomic operation with operands `b` and `c` leaves in memory that held `a`.
pub(super) fn atomic(operation: AluOperation, ty: IsaType, a: u64, b: u64, c: u64) -> u64 {
    if ty != (IsaType { kind: IsaTypeKind::Float, bits: 32 }) {
        return compute(operation, ty, a, b, c);
    }
    // In global memory, `add.f32` flushes subnormal inputs and results to zero.
    let flush = |bits: u64| if f32::from_bits(bits as u32).is_subnormal() { bits & 1 << 31 } else { bits };
    flush(single(operation, flush(a), flush(b), c))
}

fn answer(answers: [bool; 4], ordering: Option<Ordering>) -> u64 {
    answers[ordering.map_or(3, |ordering| (ordering as i8 + 1) as usize)].into()
}

#[inline]
fn integer(operation: AluOperation, ty: IsaType, a: u64, b: u64, c: u64) -> u64 {
    let (x, y) = (ty.integer(a), ty.integer(b));
    let bits = match operation {
        AluOperation::Add => a.wrapping_add(b),
        AluOperation::Subtract => a.wrapping_sub(b),
        AluOperation::Multiply | AluOperation::MultiplyAdd => a.wrapping_mul(b).wrapping_add(c),
        AluOperation::WideMultiplyAdd => return ((x * y) as u64).wrapping_add(c) & u64::MAX >> (64 - 2 * ty.bits),
        AluOperation::Divide => x.checked_div(y).map_or(UNDEFINED, |quotient| quotient as u64),
        AluOperation::Remainder => x.checked_rem(y).map_or(UNDEFINED, |remainder| remainder as u64),
        AluOperation::Negate => a.wrapping_neg(),
        AluOperation::Absolute => x.unsigned_abs() as u64,
        AluOperation::Min { .. } => x.min(y) as u64,
        AluOperation::Max { .. } => x.max(y) as u64,
        AluOperation::And => a & b,
        AluOperation::Or => a | b,
        AluOperation::Xor => a ^ b,
        AluOperation::Not => !a,
        // A shift's count is clamped to the width, not taken modulo it.
        AluOperation::ShiftLeft => a.unbounded_shl(b as u32),
        AluOperation::ShiftRight => (x >> b.min(64)) as u64,
        AluOperation::ReverseBits => a.reverse_bits() >> (64 - ty.bits),
        AluOperation::CountOnes => a.count_ones().into(),
        AluOperation::LeadingZeros => (a.leading_zeros() - (64 - ty.bits)).into(),
        AluOperation::Compare(answers) => answer(answers, Some(x.cmp(&y))),
        AluOperation::CompareAndSwap => {
            if a == b {
                c
            } else {
                a
            }
        }
        AluOperation::Exchange => b,
        AluOperation::Move | AluOperation::Select | AluOperation::SquareRoot => {
            unreachable!("{operation:?} on integers")
        }
    };
    bits & ty.mask()
}

macro_rules! float {
    ($name:ident, $float:ty, $bits:ty) => {
        #[inline]
        fn $name(operation: AluOperation, a: u64, b: u64, c: u64) -> u64 {
            let (x, y) = (<$float>::from_bits(a as $bits), <$float>::from_bits(b as $bits));
            let value = match operation {
                AluOperation::Add => x + y,
                AluOperation::Subtract => x - y,
                AluOperation::Multiply => x * y,
                AluOperation::MultiplyAdd => x.mul_add(y, <$float>::from_bits(c as $bits)),
                AluOperation::Divide => x / y,
                AluOperation::Negate => -x,
                AluOperation::Absolute => x.abs(),
                AluOperation::SquareRoot => x.sqrt(),
                AluOperation::Min { keeps_nan } | AluOperation::Max { keeps_nan } if x.is_nan() || y.is_nan() => {
                    if keeps_nan {
                        <$float>::NAN
                    } else {
                        x.min(y)
                    }
                }
                // -0 is less than +0.
                AluOperation::Min { .. } => std::cmp::min_by(x, y, <$float>::total_cmp),
                AluOperation::Max { .. } => std::cmp::max_by(x, y, <$float>::total_cmp),
                AluOperation::Compare(answers) => return answer(answers, x.partial_cmp(&y)),
                _ => unreachable!("{operation:?} on floats"),
            };
            // A GPU's NaN has every bit set but the sign. Using the same one exposes code that rounds by adding to the
            // bits, which then overflow.
            (if value.is_nan() { <$bits>::MAX >> 1 } else { value.to_bits() }).into()
        }
    };
}

float!(single, f32, u32);
float!(double, f64, u64);
