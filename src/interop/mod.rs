//! `TryFrom` conversions between tensors and the types of other crates. Each crate is behind the Cargo feature of its
//! name.
//!
//! A conversion to a view type borrows the tensor's arrays, and fails unless the layouts agree. A conversion to an
//! owned type converts the format and copies.

#[cfg(feature = "faer")]
mod faer;
#[cfg(any(feature = "faer", feature = "sprs"))]
mod matrix;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "sprs")]
mod sprs;

use crate::{Error, ErrorKind, Result};

fn argument_error<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Arguments, message))
}

/// Returns true for a column-major dense tensor and false for a row-major one. Any other layout is an error, because a
/// view cannot describe it.
#[cfg(any(feature = "faer", feature = "ndarray"))]
fn is_column_major(tensor: &crate::Tensor) -> Result<bool> {
    let encoding = tensor.0.encoding();
    let is_reversed = encoding.levels().iter().rev().enumerate().all(|(dimension, level)| level.dimension == dimension);
    match encoding.is_row_major() || (encoding.is_dense() && encoding.is_plain() && is_reversed) {
        true => Ok(!encoding.is_row_major()),
        false => argument_error(format!("a view needs a row-major or column-major tensor, not {}", tensor.format())),
    }
}

/// A dense tensor whose `values` are in column-major order.
#[cfg(any(feature = "faer", feature = "ndarray"))]
fn column_major<'a>(shape: &[usize], values: crate::Values<'a>) -> Result<crate::Tensor<'a>> {
    let encoding = sparsec_runtime::column_major(shape.len()).map_err(Error::runtime)?;
    crate::Tensor::assemble(shape, &encoding, shape.iter().map(|_| crate::Level::dense()), values)
}
