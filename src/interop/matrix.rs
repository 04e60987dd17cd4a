//! Gets the arrays of a `csr` or `csc` matrix, for the conversions to faer and sprs.

use std::borrow::Cow;

use super::argument_error;
use crate::{Index, Number, Reason, Result, Tensor};

pub fn matrix_shape(tensor: &Tensor) -> Result<[usize; 2]> {
    tensor
        .shape()
        .try_into()
        .or_else(|_| argument_error(format!("a matrix cannot have the shape {:?}", tensor.shape())))
}

/// Converts a matrix to `format`. A fill value other than 0 is an error: the other crates have no fill values, and
/// dropping one would change the matrix.
pub fn convert_matrix<'a>(tensor: &Tensor<'a>, format: &str) -> Result<Tensor<'a>> {
    let encoding = tensor.0.encoding();
    match encoding.is_dense() || encoding.fill == sparsec_dialects::Number::ZERO {
        true => matrix_shape(tensor).and_then(|_| tensor.to_format(format)),
        false => argument_error(format!("absent entries must stand for 0, not {}", encoding.fill))
            .map_err(|error| error.because(Reason::Unsupported)),
    }
}

/// Borrows the positions, coordinates and values of a matrix. It is an error unless the matrix is already in `format`,
/// and its arrays have the types `P`, `C` and `T`.
pub fn borrow_arrays<'t, P: Index, C: Index, T: Number>(
    tensor: &'t Tensor,
    format: &str,
) -> Result<(&'t [P], &'t [C], &'t [T])> {
    matrix_shape(tensor)?;
    if tensor.format() != format {
        return argument_error(format!(
            "this view needs a tensor in {format}, not {}; `to_format` converts it",
            tensor.format()
        ));
    }
    match (tensor.positions(1)?, tensor.coordinates(1)?) {
        (Cow::Borrowed(positions), Cow::Borrowed(coordinates)) => Ok((positions, coordinates, tensor.values()?)),
        _ => argument_error(format!(
            "this view needs posWidth = {} and crdWidth = {}, but the tensor is {}; `to_format` converts it",
            8 * size_of::<P>(),
            8 * size_of::<C>(),
            tensor.0.encoding()
        )),
    }
}
