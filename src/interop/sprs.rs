use std::ops::Deref;

use sprs::{CsMatBase, CsMatI, CsMatViewI, SpIndex};

use super::matrix::{borrowed, converted, shape_of};
use super::refuse;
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
        let make = if matrix.is_csr() { Tensor::csr } else { Tensor::csc };
        make(matrix.shape().into(), matrix.proper_indptr(), matrix.indices(), matrix.data())
    }
}

/// Borrows a `csr` or `csc` matrix whose indices have these widths.
impl<'t, T: Number, C: Index + SpIndex, P: Index + SpIndex> TryFrom<&'t Tensor<'_>> for CsMatViewI<'t, T, C, P> {
    type Error = Error;

    fn try_from(tensor: &'t Tensor<'_>) -> Result<Self> {
        let (positions, coordinates, values) = borrowed(tensor, nearest_format(tensor))?;
        build(tensor, positions, coordinates, values)
    }
}

/// Copies any matrix, by columns if it is `csc` and otherwise by rows.
impl<T: Number, C: Index + SpIndex, P: Index + SpIndex> TryFrom<&Tensor<'_>> for CsMatI<T, C, P> {
    type Error = Error;

    fn try_from(tensor: &Tensor<'_>) -> Result<Self> {
        let tensor = converted(tensor, nearest_format(tensor))?;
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
    let make = if nearest_format(tensor) == "csc" { CsMatBase::try_new_csc } else { CsMatBase::try_new };
    make(shape_of(tensor)?.into(), positions, coordinates, values)
        .or_else(|(.., error)| refuse(format!("sprs refuses {tensor:?}: {error}")))
}
