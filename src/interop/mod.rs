//! `TryFrom` between tensors and the types of other crates, each behind the feature of its name.
//!
//! A conversion to a view borrows, and fails unless the layouts agree. One to an owned type converts and copies.

#[cfg(feature = "faer")]
mod faer;
#[cfg(any(feature = "faer", feature = "sprs"))]
mod matrix;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "sprs")]
mod sprs;

use crate::{Error, ErrorKind, Result};

fn refuse<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Arguments, message))
}

/// Whether the values of a dense tensor are column-major, and not row-major. Any other layout has no view.
#[cfg(any(feature = "faer", feature = "ndarray"))]
fn is_column_major(tensor: &crate::Tensor) -> Result<bool> {
    let encoding = tensor.0.encoding();
    let is_reversed = encoding.levels().iter().rev().enumerate().all(|(number, level)| level.dimension == number);
    match encoding.is_row_major() || (encoding.is_dense() && encoding.is_plain() && is_reversed) {
        true => Ok(!encoding.is_row_major()),
        false => refuse(format!("a view needs a row-major or column-major tensor, not {}", tensor.format())),
    }
}

#[cfg(any(feature = "faer", feature = "ndarray"))]
fn column_major<'a>(shape: &[usize], values: crate::Values<'a>) -> Result<crate::Tensor<'a>> {
    let encoding = sparsec_runtime::column_major(shape.len()).map_err(Error::runtime)?;
    crate::Tensor::assemble(shape, &encoding, shape.iter().map(|_| crate::Level::dense()), values)
}
