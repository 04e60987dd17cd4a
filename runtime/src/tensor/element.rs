//! The types of a tensor's values, and conversion between them.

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

/// Any element, exactly. Conversions go through it, so that each type needs two functions and not one for each other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ElementValue {
    /// Also a `bool`.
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
            // The cast saturates far outside every element type.
            _ => self.to_real().filter(|value| value.fract() == 0.0).map(|value| value as i128),
        }
    }

    /// The nearest value of the float type `to`, unless that overflows.
    #[inline]
    fn rounded(self, to: Scalar) -> Option<f64> {
        let value = match self {
            // Folding the bits that an `f64` drops into its last one keeps this from being a first rounding.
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

pub trait NumericElement: Native + PartialEq + Default {
    /// Integers wrap, and `bool`s are joined by `or`.
    fn plus(self, other: Self) -> Self;

    fn to_value(self) -> ElementValue;

    /// `None` where more than rounding would be lost.
    fn from_value(value: ElementValue) -> Option<Self>;

    /// As `==`, but NaN is the same as NaN.
    #[inline]
    fn is_same(self, other: Self) -> bool {
        let is_nan = |element: Self| element.to_value().to_complex().is_nan();
        self == other || (is_nan(other) && is_nan(self))
    }

    /// What an absent entry stands for under the `implicitVal` `fill`.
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
        |own| ElementValue::Integer(own.into()),
        |value| value.to_integer().filter(|value| matches!(value, 0 | 1)).map(|value| value == 1);
    u8, u16, u32, u64, i8, i16, i32, i64: Self::wrapping_add,
        |own| ElementValue::Integer(own.into()),
        |value| value.to_integer()?.try_into().ok();
    f16, bf16: |left, right| left + right,
        |own| ElementValue::Real(own.into()),
        |value| value.rounded(Self::SCALAR).map(|exact| Self::from_f32(exact as f32));
    f32, f64: |left, right| left + right,
        |own| ElementValue::Real(own.into()),
        |value| value.rounded(Self::SCALAR).map(|exact| exact as Self);
    Complex<f32>, Complex<f64>: |left, right| left + right,
        |own| ElementValue::Complex(Complex::new(own.re.into(), own.im.into())),
        |value| {
            let (re, im) = match value {
                ElementValue::Complex(Complex { re, im }) => (ElementValue::Real(re), im),
                real => (real, 0.0),
            };
            Some(Complex::new(NumericElement::from_value(re)?, NumericElement::from_value(ElementValue::Real(im))?))
        };
}
