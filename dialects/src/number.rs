//! Numbers with no type, for fill values and constant folding. A [`Number`] holds any integer or float exactly, and
//! [`Number::cast`] defines what a cast means for the whole compiler.

use std::fmt;

use crate::{NumberKind, Scalar};

/// A real number, an infinity or NaN. Each has only one representation, so `2` equals `2.0`, `-0.0` is `0`, and NaN
/// equals itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Number(NumberRepr);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum NumberRepr {
    Integer(i128),
    /// The bits of an `f64` that no integer type holds.
    Float(u64),
}

impl Number {
    pub const ZERO: Number = Number::integer(0);
    pub const ONE: Number = Number::integer(1);

    /// `value` must lie within 2^64 of zero.
    pub const fn integer(value: i128) -> Number {
        Number(NumberRepr::Integer(value))
    }

    pub fn float(value: f64) -> Number {
        match value.fract() == 0.0 && value.abs() < u64::MAX as f64 {
            true => Number::integer(value as i128),
            false => Number(NumberRepr::Float(if value.is_nan() { f64::NAN } else { value }.to_bits())),
        }
    }

    pub fn as_integer(self) -> Option<i128> {
        if let NumberRepr::Integer(value) = self.0 { Some(value) } else { None }
    }

    pub fn to_f64(self) -> f64 {
        match self.0 {
            NumberRepr::Integer(value) => value as f64,
            NumberRepr::Float(bits) => f64::from_bits(bits),
        }
    }

    pub fn is_finite(self) -> bool {
        self.to_f64().is_finite()
    }

    /// The number cast to the type `to`. A cast to a float rounds to the nearest. A cast to an integer wraps, after
    /// first truncating a float and clamping it to 64 bits.
    pub fn cast(self, to: Scalar) -> Number {
        match (to.kind(), self.0) {
            (NumberKind::Bool, _) => Number::integer((self != Number::ZERO).into()),
            (NumberKind::Integer, NumberRepr::Integer(value)) => {
                let [least, greatest] = to.limits();
                Number::integer(value.wrapping_sub(least).rem_euclid(greatest - least + 1) + least)
            }
            (NumberKind::Integer, _) => Number::truncated(self.to_f64(), to),
            (_, NumberRepr::Integer(value)) if to.part() == Scalar::F32 => Number::float((value as f32).into()),
            _ => Number::float(round(self.to_f64(), to.part())),
        }
    }

    /// A float as an integer of type `to`. NaN becomes 0.
    pub fn truncated(value: f64, to: Scalar) -> Number {
        Number::integer(if to == Scalar::U64 { (value as u64).into() } else { (value as i64).into() }).cast(to)
    }

    /// Whether the type `to` can hold the number: exactly for an integer type, and without overflow for a float type.
    pub fn fits(self, to: Scalar) -> bool {
        if to.kind() >= NumberKind::Float {
            self.cast(to).is_finite() == self.is_finite()
        } else {
            self.cast(to) == self
        }
    }
}

/// The value of the float type `to` that is nearest to `value`, with ties to even.
pub fn round(value: f64, to: Scalar) -> f64 {
    let (fraction_bits, greatest_exponent) = match to {
        Scalar::F16 => (10, 15),
        Scalar::BF16 => (7, 127),
        Scalar::F32 => return (value as f32).into(),
        _ => return value,
    };
    let exponent = ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).clamp(1 - greatest_exponent, greatest_exponent);
    let step = 2f64.powi(exponent - fraction_bits);
    let rounded = (value / step).round_ties_even() * step;
    if rounded.abs() >= 2f64.powi(greatest_exponent + 1) { f64::INFINITY.copysign(value) } else { rounded }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_integer().map(i64::try_from) {
            Some(Ok(value)) => write!(f, "{value}"),
            _ => write!(f, "{:?}", self.to_f64()),
        }
    }
}
