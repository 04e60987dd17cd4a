//! The arrays of a `csr` or `csc` matrix, for crates that take those.

use std::borrow::Cow;

use super::refuse;
use crate::{Index, Number, Result, Tensor};

pub fn shape_of(tensor: &Tensor) -> Result<[usize; 2]> {
    tensor.shape().try_into().or_else(|_| refuse(format!("a matrix cannot have the shape {:?}", tensor.shape())))
}

/// `tensor` in `format`. No other crate has an `implicitVal`, and dropping one would change the matrix.
pub fn converted<'a>(tensor: &Tensor<'a>, format: &str) -> Result<Tensor<'a>> {
    let encoding = tensor.0.encoding();
    match encoding.is_dense() || encoding.fill == sparsec_dialects::Number::ZERO {
        true => shape_of(tensor).and_then(|_| tensor.to_format(format)),
        false => refuse(format!("absent entries must stand for 0, not {}", encoding.fill)),
    }
}

/// The positions, coordinates and values of a matrix that is in `format` and has these types.
pub fn borrowed<'t, P: Index, C: Index, T: Number>(
    tensor: &'t Tensor,
    format: &str,
) -> Result<(&'t [P], &'t [C], &'t [T])> {
    shape_of(tensor)?;
    if tensor.format() != format {
        return refuse(format!(
            "this view needs a tensor in {format}, not {}; `to_format` converts it",
            tensor.format()
        ));
    }
    match (tensor.positions(1)?, tensor.coordinates(1)?) {
        (Cow::Borrowed(positions), Cow::Borrowed(coordinates)) => Ok((positions, coordinates, tensor.values()?)),
        _ => refuse(format!(
            "this view needs posWidth = {} and crdWidth = {}, but the tensor is {}; `to_format` converts it",
            8 * size_of::<P>(),
            8 * size_of::<C>(),
            tensor.0.encoding()
        )),
    }
}
