//! Conversions between tensors and the CSR and CSC matrices of sprs.

use std::ops::Deref;

use sprs::{CsMatBase, CsMatI, CsMatViewI, SpIndex};

use super::argument_error;
use super::matrix::{borrow_arrays, convert_matrix, matrix_shape};
use crate::{Error, Index, Number, Result, Tensor};

/// Borrows the matrix as `csr` or `csc`.
impl<'a, T, C, P, Ps, Cs, Ts> TryFrom<&'a CsMatBase<T, C, Ps, Cs, Ts, P>> for Tensor<'a>
where
    T: Number,
    C: Index + SpIndex,
    P: Index + SpIndex,
    Ps: Deref<Target = [P]>,
    Cs: Deref<Target = [C]>,
    Ts: Deref<Target = [T]>,
{
    type Error = Error;

    fn try_from(matrix: &'a CsMatBase<T, C, Ps, Cs, Ts, P>) -> Result<Self> {
        let constructor = if matrix.is_csr() { Tensor::csr } else { Tensor::csc };
        constructor(matrix.shape().into(), matrix.proper_indptr(), matrix.indices(), matrix.data())
    }
}

/// Borrows a `csr` or `csc` matrix whose positions are as wide as `P`, and whose coordinates are as wide as `C`.
impl<'t, T: Number, C: Index + SpIndex, P: Index + SpIndex> TryFrom<&'t Tensor<'_>> for CsMatViewI<'t, T, C, P> {
    type Error = Error;

    fn try_from(tensor: &'t Tensor<'_>) -> Result<Self> {
        let (positions, coordinates, values) = borrow_arrays(tensor, nearest_format(tensor))?;
        build(tensor, positions, coordinates, values)
    }
}

/// Copies a matrix in any format. A `csc` tensor gives a CSC matrix, and any other gives CSR.
impl<T: Number, C: Index + SpIndex, P: Index + SpIndex> TryFrom<&Tensor<'_>> for CsMatI<T, C, P> {
    type Error = Error;

    fn try_from(tensor: &Tensor<'_>) -> Result<Self> {
        let tensor = convert_matrix(tensor, nearest_format(tensor))?;
        build(
            &tensor,
            tensor.positions(1)?.into_owned(),
            tensor.coordinates(1)?.into_owned(),
            tensor.values()?.to_vec(),
        )
    }
}

fn nearest_format(tensor: &Tensor) -> &'static str {
    if tensor.format() == "csc" { "csc" } else { "csr" }
}

fn build<T, C: SpIndex, P: SpIndex, Ps: Deref<Target = [P]>, Cs: Deref<Target = [C]>, Ts: Deref<Target = [T]>>(
    tensor: &Tensor,
    positions: Ps,
    coordinates: Cs,
    values: Ts,
) -> Result<CsMatBase<T, C, Ps, Cs, Ts, P>> {
    let constructor = if nearest_format(tensor) == "csc" { CsMatBase::try_new_csc } else { CsMatBase::try_new };
    constructor(matrix_shape(tensor)?.into(), positions, coordinates, values)
        .or_else(|(.., error)| argument_error(format!("sprs refuses {tensor:?}: {error}")))
}
