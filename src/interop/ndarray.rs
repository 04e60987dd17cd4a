//! Conversions between tensors and ndarray's dense arrays.

use ndarray::{Array, ArrayView, Dimension, IxDyn, ShapeBuilder};

use super::{argument_error, column_major, is_column_major};
use crate::{Error, Number, Result, Tensor};

/// Borrows an array in C or Fortran order, and copies any other.
impl<'a, T: Number, D: Dimension> TryFrom<ArrayView<'a, T, D>> for Tensor<'a> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        match (array.to_slice(), array.clone().reversed_axes().to_slice()) {
            (Some(values), _) => Tensor::dense(array.shape(), values),
            (_, Some(values)) => column_major(array.shape(), values.into()),
            _ => Tensor::dense(array.shape(), array.iter().copied().collect::<Vec<_>>()),
        }
    }
}

/// Borrows a row-major or column-major tensor.
impl<'t, T: Number, D: Dimension> TryFrom<&'t Tensor<'_>> for ArrayView<'t, T, D> {
    type Error = Error;

    fn try_from(tensor: &'t Tensor<'_>) -> Result<Self> {
        ArrayView::from_shape(IxDyn(tensor.shape()).set_f(is_column_major(tensor)?), tensor.values()?)
            .and_then(ArrayView::into_dimensionality)
            .or_else(|error| argument_error(format!("ndarray refuses {tensor:?}: {error}")))
    }
}

/// Copies a tensor in any format, and writes the fill value in place of each absent entry.
impl<T: Number, D: Dimension> TryFrom<&Tensor<'_>> for Array<T, D> {
    type Error = Error;

    fn try_from(tensor: &Tensor<'_>) -> Result<Self> {
        ArrayView::try_from(&tensor.to_format("dense")?).map(|view| view.to_owned())
    }
}
