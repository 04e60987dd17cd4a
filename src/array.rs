//! Arrays that pass between the caller and sparsec: [`Values`] and [`Indices`] go into a tensor, an [`Output`] receives
//! a result, and an [`Array`] comes out of a tensor. Each wraps a runtime buffer, so that no internal type is public.

use std::borrow::Cow;
use std::fmt;

use sparsec_compiler::Destination;
use sparsec_runtime::{Buffer, UniqueBuffer};

use crate::{Element, Index, Number};

/// The values from which to make a [`Tensor`](crate::Tensor). A slice is borrowed and a `Vec` is moved, so neither is
/// copied.
#[derive(Clone, Debug)]
pub struct Values<'a>(pub(crate) Buffer<'a>);

/// The positions or coordinates from which to make a [`Tensor`](crate::Tensor). A slice is borrowed and a `Vec` is
/// moved, so neither is copied.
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
                $array((T::$table.from_vec)(numbers))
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
    /// A buffer that a call overwrites with a result. `values` must have exactly as many elements as the result.
    pub fn new<T: Number>(values: &'a mut [T]) -> Output<'a> {
        Output((T::VALUES.destination)(values))
    }

    /// A buffer for a dense `inout` parameter, which a call reads and updates in place. Leave that parameter out of the
    /// call's arguments.
    pub fn updating<T: Number>(shape: &[usize], values: &'a mut [T]) -> Output<'a> {
        Output((T::VALUES.destination)(values).with_argument_shape(shape))
    }
}

impl fmt::Debug for Output<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").finish_non_exhaustive()
    }
}

/// An array that [`Tensor::into_arrays`](crate::Tensor::into_arrays) has taken out of a tensor. Nothing else shares its
/// memory.
#[derive(Debug)]
pub struct Array(pub(crate) UniqueBuffer);

impl Array {
    /// The type of the array's elements. Positions and coordinates have an unsigned type.
    pub fn element(&self) -> Element {
        Element::of(self.0.scalar())
    }

    /// The elements, or `None` if they are not of type `T`.
    pub fn as_slice<T: Number>(&self) -> Option<&[T]> {
        (T::VALUES.view_unique)(&self.0)
    }

    /// The elements as a mutable slice, or `None` if they are not of type `T`. Moving the `Array` does not change their
    /// address.
    pub fn as_mut_slice<T: Number>(&mut self) -> Option<&mut [T]> {
        (T::VALUES.view_mut)(&mut self.0)
    }
}
