//! A caller's memory, on its way into a tensor or a call, and out of a tensor.

use std::borrow::Cow;
use std::fmt;

use sparsec_compiler::Destination;
use sparsec_runtime::{Buffer, UniqueBuffer};

use crate::{Element, Error, Index, Number, Result, Tensor};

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

/// An array that a tensor has given up, and that nothing else shares.
#[derive(Debug)]
pub struct Array(UniqueBuffer);

impl Array {
    /// The type of its numbers, which for indices is unsigned.
    pub fn element(&self) -> Element {
        Element::of(self.0.scalar())
    }

    /// The numbers, if they are of type `T`.
    pub fn as_slice<T: Number>(&self) -> Option<&[T]> {
        (T::VALUES.view_unique)(&self.0)
    }

    /// The same, to change. They stay where they are when the array moves.
    pub fn as_mut_slice<T: Number>(&mut self) -> Option<&mut [T]> {
        (T::VALUES.view_mut)(&mut self.0)
    }
}

/// What [`Tensor::into_arrays`] gives.
#[derive(Debug)]
#[non_exhaustive]
pub struct Arrays {
    /// From the outside in.
    pub levels: Vec<LevelArrays>,
    /// As [`Tensor::values`].
    pub values: Array,
}

/// Those among [`Arrays`] that belong to one level.
#[derive(Debug)]
#[non_exhaustive]
pub struct LevelArrays {
    /// As [`Tensor::positions`], if the level has them.
    pub positions: Option<Array>,
    /// As [`Tensor::coordinates`], likewise.
    pub coordinates: Option<Array>,
}

impl Tensor<'_> {
    /// Its arrays, to keep or to change. Only one that is borrowed, or is shared with another tensor, is copied.
    ///
    /// ```
    /// let tensor = sparsec::Tensor::dense(&[2], vec![1f32, 2.0])?;
    /// let mut copy = tensor.clone().into_arrays()?.values;
    /// copy.as_mut_slice::<f32>().unwrap().fill(0.0);
    /// assert_eq!(tensor.values::<f32>()?, [1.0, 2.0]);
    /// # Ok::<(), sparsec::Error>(())
    /// ```
    pub fn into_arrays(self) -> Result<Arrays> {
        let (levels, values) = self.0.into_parts();
        let unique = |buffer| UniqueBuffer::new(buffer).map(Array).map_err(Error::runtime);
        let level = |sparsec_runtime::LevelArrays { positions, coordinates }| {
            Ok(LevelArrays {
                positions: positions.map(unique).transpose()?,
                coordinates: coordinates.map(unique).transpose()?,
            })
        };
        Ok(Arrays { levels: levels.into_iter().map(level).collect::<Result<_>>()?, values: unique(values)? })
    }
}
