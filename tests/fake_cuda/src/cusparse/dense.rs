//! Creates and destroys the descriptors of dense vectors and matrices.

use super::number::DeviceValues;
use super::{CusparseOut, CusparseStatus, Result, descriptors, status};

#[derive(Clone, Copy)]
pub(super) struct DenseMatDescr {
    pub shape: [usize; 2],
    /// The distance, in elements, from one row to the next and from one column to the next.
    strides: [usize; 2],
    pub values: DeviceValues,
}

/// A dense vector, held as a matrix with one column.
#[derive(Clone, Copy)]
pub(super) struct DenseVecDescr(pub DenseMatDescr);

impl DenseMatDescr {
    pub fn transposed_if(self, transposes: bool) -> DenseMatDescr {
        let transpose = |[first, second]: [usize; 2]| if transposes { [second, first] } else { [first, second] };
        DenseMatDescr { shape: transpose(self.shape), strides: transpose(self.strides), ..self }
    }

    /// The position in `values` of an element.
    pub fn position(&self, row: usize, column: usize) -> usize {
        row * self.strides[0] + column * self.strides[1]
    }
}

pub(super) fn size(size: i64) -> Result<usize> {
    usize::try_from(size).map_err(|_| CusparseStatus::InvalidValue.because("a size is negative"))
}

/// Whether a `cusparseOrder_t` is `CUSPARSE_ORDER_ROW`.
pub(super) fn is_row_major(order: u32) -> Result<bool> {
    CusparseStatus::InvalidValue.unless(matches!(order, 1 | 2), "no such order")?;
    Ok(order == 2)
}

#[unsafe(no_mangle)]
extern "C" fn cusparseCreateDnVec(handle: CusparseOut<usize>, length: i64, values: u64, ty: u32) -> u32 {
    status("cusparseCreateDnVec", || {
        descriptors::create(
            handle,
            DenseVecDescr(DenseMatDescr {
                shape: [size(length)?, 1],
                strides: [1, 0],
                values: DeviceValues::new(values, ty)?,
            }),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cusparseCreateDnMat(
    handle: CusparseOut<usize>,
    rows: i64,
    columns: i64,
    leading: i64,
    values: u64,
    ty: u32,
    order: u32,
) -> u32 {
    status("cusparseCreateDnMat", || {
        let (min_leading, strides) =
            if is_row_major(order)? { (columns, [size(leading)?, 1]) } else { (rows, [1, size(leading)?]) };
        CusparseStatus::InvalidValue.unless(leading >= min_leading, "the leading dimension is too small")?;
        descriptors::create(
            handle,
            DenseMatDescr { shape: [size(rows)?, size(columns)?], strides, values: DeviceValues::new(values, ty)? },
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cusparseDestroyDnVec(handle: usize) -> u32 {
    status("cusparseDestroyDnVec", || descriptors::destroy::<DenseVecDescr>(handle))
}

#[unsafe(no_mangle)]
extern "C" fn cusparseDestroyDnMat(handle: usize) -> u32 {
    status("cusparseDestroyDnMat", || descriptors::destroy::<DenseMatDescr>(handle))
}
