//! The types of a tensor's values, and conversion between them.

use std::fmt::Debug;

use sparsec_dialects::Scalar;

use crate::{Error, Native, Result};

/// Evaluates `$body` with `$T` as the Rust type of `$scalar`, which has passed [`check_element`].
macro_rules! for_element {
    ($scalar:expr, $T:ident => $body:expr) => {
        $crate::element::for_scalar!($scalar, [I32: i32, I64: i64, F32: f32, F64: f64], $T => $body)
    };
}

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
pub(crate) use {for_element, for_scalar};

pub fn check_element(scalar: Scalar) -> Result<()> {
    match scalar.is_element() {
        true => Ok(()),
        false => Err(Error::data(format!("a tensor cannot hold {scalar} values, only f32, f64, i32 or i64"))),
    }
}

pub trait Element: Native + PartialEq + Default + Debug {
    /// Integers wrap.
    fn plus(self, other: Self) -> Self;

    /// `None` where more than rounding would be lost.
    fn cast<T: Element>(self) -> Option<T>;

    fn from_integer(value: i64) -> Option<Self>;

    fn from_float(value: f64) -> Option<Self>;
}

macro_rules! integer_element {
    ($($type:ty),*) => {$(
        impl Element for $type {
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            fn cast<T: Element>(self) -> Option<T> {
                T::from_integer(self.into())
            }

            fn from_integer(value: i64) -> Option<Self> {
                value.try_into().ok()
            }

            fn from_float(value: f64) -> Option<Self> {
                // The cast saturates, and `i64::MAX` rounds back up to the first float that is too large.
                let integer = value as Self;
                (integer as f64 == value && value < -(Self::MIN as f64)).then_some(integer)
            }
        }
    )*};
}
integer_element!(i32, i64);

macro_rules! float_element {
    ($($type:ty),*) => {$(
        impl Element for $type {
            fn plus(self, other: Self) -> Self {
                self + other
            }

            fn cast<T: Element>(self) -> Option<T> {
                T::from_float(self.into())
            }

            fn from_integer(value: i64) -> Option<Self> {
                Some(value as Self)
            }

            fn from_float(value: f64) -> Option<Self> {
                let rounded = value as Self;
                (rounded.is_finite() == value.is_finite()).then_some(rounded)
            }
        }
    )*};
}
float_element!(f32, f64);
