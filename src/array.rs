//! A caller's memory, on its way into a tensor or a call.

use std::borrow::Cow;
use std::fmt;

use sparsec_compiler::Destination;
use sparsec_runtime::Buffer;

use crate::{Index, Number};

/// The values for a [`Tensor`](crate::Tensor). A slice is borrowed and a `Vec` is taken over; neither is copied.
#[derive(Clone, Debug)]
pub struct Values<'a>(pub(crate) Buffer<'a>);

/// Positions or coordinates for a [`Tensor`](crate::Tensor), borrowed or taken over as [`Values`] are.
#[derive(Clone, Debug)]
pub struct Indices<'a>(pub(crate) Buffer<'a>);

macro_rules! from_memory {
    ($array:ident, $bound:ident, $table:ident) => {
        impl<'a, T: $bound> From<&'a [T]> for $array<'a> {
            fn from(numbers: &'a [T]) -> Self {
                $array((T::$table.borrow)(numbers))
            }
        }

        impl<'a, T: $bound, const N: usize> From<&'a [T; N]> for $array<'a> {
            fn from(numbers: &'a [T; N]) -> Self {
                numbers.as_slice().into()
            }
        }

        impl<'a, T: $bound> From<&'a Vec<T>> for $array<'a> {
            fn from(numbers: &'a Vec<T>) -> Self {
                numbers.as_slice().into()
            }
        }

        impl<T: $bound> From<Vec<T>> for $array<'_> {
            fn from(numbers: Vec<T>) -> Self {
                $array((T::$table.own)(numbers))
            }
        }

        impl<'a, T: $bound> From<Cow<'a, [T]>> for $array<'a> {
            fn from(numbers: Cow<'a, [T]>) -> Self {
                match numbers {
                    Cow::Borrowed(numbers) => numbers.into(),
                    Cow::Owned(numbers) => numbers.into(),
                }
            }
        }
    };
}
from_memory!(Values, Number, VALUES);
from_memory!(Indices, Index, INDICES);

/// A caller's buffer for a dense result: see [`Kernel::call_into`](crate::Kernel::call_into).
pub struct Output<'a>(pub(crate) Destination<'a>);

impl<'a> Output<'a> {
    /// Lends `values`, which must have exactly as many elements as the result.
    pub fn new<T: Number>(values: &'a mut [T]) -> Output<'a> {
        Output((T::VALUES.lend)(values))
    }

    /// Lends the `values` of a dense `inout` parameter, to be updated where they lie. That parameter is then left out of
    /// the call's arguments.
    pub fn updating<T: Number>(shape: &[usize], values: &'a mut [T]) -> Output<'a> {
        Output((T::VALUES.lend)(values).holding(shape))
    }
}

impl fmt::Debug for Output<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").finish_non_exhaustive()
    }
}
