//! The element types of a tensor: dispatch from a run-time [`Scalar`] to a Rust type, and conversion between the types.

use std::fmt;

use half::{bf16, f16};
use num_complex::Complex;
use sparsec_dialects::{Number, Scalar, round};

use crate::{Error, Native, Result};

/// Evaluates `$body` with `$T` as the Rust type of `$scalar`, which is an element type.
#[macro_export]
macro_rules! for_element {
    ($scalar:expr, $T:ident => $body:expr) => {
        $crate::for_scalar!($scalar, [
            Bool: bool, U8: u8, U16: u16, U32: u32, U64: u64, I8: i8, I16: i16, I32: i32, I64: i64,
            F16: $crate::f16, BF16: $crate::bf16, F32: f32, F64: f64,
            C64: $crate::Complex<f32>, C128: $crate::Complex<f64>
        ], $T => $body)
    };
}

/// Evaluates `$body` with `$T` as the Rust type of `$scalar`, which is one of those listed.
#[macro_export]
macro_rules! for_scalar {
    ($scalar:expr, [$($variant:ident: $type:ty),*], $T:ident => $body:expr) => {
        match $scalar {
            $(sparsec_dialects::Scalar::$variant => {
                type $T = $type;
                $body
            })*
            other => unreachable!("{other} was refused earlier"),
        }
    };
}

pub fn check_element(scalar: Scalar) -> Result<()> {
    match scalar.is_element() {
        true => Ok(()),
        false => Err(Error::data(format!("a tensor cannot hold {scalar} values"))),
    }
}

/// A value of any element type, held exactly. Conversions go through it, so that each type needs two conversion
/// functions and not one for every other type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ElementValue {
    /// An integer, or a `bool` as 0 or 1.
    Integer(i128),
    Real(f64),
    Complex(Complex<f64>),
}

impl ElementValue {
    #[inline]
    pub fn to_complex(self) -> Complex<f64> {
        match self {
            ElementValue::Integer(value) => (value as f64).into(),
            ElementValue::Real(value) => value.into(),
            ElementValue::Complex(value) => value,
        }
    }

    #[inline]
    fn to_real(self) -> Option<f64> {
        Some(self.to_complex()).filter(|value| value.im == 0.0).map(|value| value.re)
    }

    #[inline]
    pub(crate) fn to_integer(self) -> Option<i128> {
        match self {
            ElementValue::Integer(value) => Some(value),
            // The cast saturates only at the limits of `i128`, which no element type can hold anyway.
            _ => self.to_real().filter(|value| value.fract() == 0.0).map(|value| value as i128),
        }
    }

    /// The nearest value of the float type `to`. Returns `None` if that overflows, or if the value has an imaginary
    /// part.
    #[inline]
    fn round_to(self, to: Scalar) -> Option<f64> {
        let value = match self {
            // Going through `f64` would round a large integer twice. Folding its low bits into one sticky bit makes the
            // conversion to `f64` exact, so that only the final rounding counts.
            ElementValue::Integer(value) if to != Scalar::F64 && value.unsigned_abs() >> f64::MANTISSA_DIGITS != 0 => {
                (value & !0x7ff | i128::from(value & 0x7ff != 0) << 11) as f64
            }
            _ => self.to_real()?,
        };
        let rounded = match to {
            Scalar::F64 => value,
            Scalar::F32 => (value as f32).into(),
            _ => round(value, to),
        };
        (rounded.is_finite() == value.is_finite()).then_some(rounded)
    }
}

impl From<Number> for ElementValue {
    fn from(number: Number) -> ElementValue {
        number.as_integer().map_or(ElementValue::Real(number.to_f64()), ElementValue::Integer)
    }
}

/// Prints as Python would read it.
impl fmt::Display for ElementValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ElementValue::Integer(value) => write!(f, "{value}"),
            ElementValue::Real(value) => write!(f, "{value:?}"),
            ElementValue::Complex(Complex { re, im }) => {
                write!(f, "{re:?}{}{:?}j", if im.is_sign_negative() { '-' } else { '+' }, im.abs())
            }
        }
    }
}

/// A Rust type that is the element type of some tensor.
pub trait NumericElement: Native + PartialEq + Default {
    /// The sum. Integers wrap, and `bool`s are combined with `or`.
    fn plus(self, other: Self) -> Self;

    fn to_value(self) -> ElementValue;

    /// Returns `None` if this type cannot represent the value, apart from rounding a float.
    fn from_value(value: ElementValue) -> Option<Self>;

    /// Like `==`, except that NaN equals NaN.
    #[inline]
    fn is_same(self, other: Self) -> bool {
        let is_nan = |element: Self| element.to_value().to_complex().is_nan();
        self == other || (is_nan(other) && is_nan(self))
    }

    /// An encoding's fill value (`implicitVal`) in this type, or an error if the type cannot represent it.
    fn from_fill(fill: Number) -> Result<Self> {
        Self::from_value(fill.into())
            .ok_or_else(|| Error::data(format!("implicitVal = {fill} cannot be represented as {}", Self::SCALAR)))
    }
}

macro_rules! elements {
    ($($($type:ty),+: $plus:expr, $to_value:expr, $from_value:expr;)*) => {$($(
        #[allow(clippy::useless_conversion, reason = "one body serves the narrow and the wide type")]
        impl NumericElement for $type {
            #[inline]
            fn plus(self, other: Self) -> Self {
                ($plus as fn(Self, Self) -> Self)(self, other)
            }

            #[inline]
            fn to_value(self) -> ElementValue {
                ($to_value as fn(Self) -> ElementValue)(self)
            }

            #[inline]
            fn from_value(value: ElementValue) -> Option<Self> {
                ($from_value as fn(ElementValue) -> Option<Self>)(value)
            }
        }
    )+)*};
}

elements! {
    bool: |left, right| left || right,
        |element| ElementValue::Integer(element.into()),
        |value| value.to_integer().filter(|value| matches!(value, 0 | 1)).map(|value| value == 1);
    u8, u16, u32, u64, i8, i16, i32, i64: Self::wrapping_add,
        |element| ElementValue::Integer(element.into()),
        |value| value.to_integer()?.try_into().ok();
    f16, bf16: |left, right| left + right,
        |element| ElementValue::Real(element.into()),
        |value| value.round_to(Self::SCALAR).map(|exact| Self::from_f32(exact as f32));
    f32, f64: |left, right| left + right,
        |element| ElementValue::Real(element.into()),
        |value| value.round_to(Self::SCALAR).map(|exact| exact as Self);
    Complex<f32>, Complex<f64>: |left, right| left + right,
        |element| ElementValue::Complex(Complex::new(element.re.into(), element.im.into())),
        |value| {
            let (re, im) = match value {
                ElementValue::Complex(Complex { re, im }) => (ElementValue::Real(re), im),
                real => (real, 0.0),
            };
            Some(Complex::new(NumericElement::from_value(re)?, NumericElement::from_value(ElementValue::Real(im))?))
        };
}
