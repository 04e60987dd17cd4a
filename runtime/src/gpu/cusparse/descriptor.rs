//! Owns cuSPARSE's descriptors: the host-side records of an operand's shape, type and device addresses.
//!
//! Invariant: a descriptor covers only memory inside the arrays that it borrows, and the indices in a sparse one are in
//! range. Creating one takes the library's handle, which proves that the library is loaded and has the functions.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::{null_mut, without_provenance_mut};

use cudarc::cusparse::sys::{
    self, cudaDataType, cusparseIndexType_t, cusparseOperation_t, cusparseOrder_t, cusparseStatus_t as Status,
};
use sparsec_dialects::{Reason, Scalar};

use super::library::{CusparseHandle, check};
use super::{CusparseFormat, CusparseMatrix};
use crate::gpu::{Device, DeviceArray};
use crate::{Error, Result};

const FROM_ZERO: sys::cusparseIndexBase_t = sys::cusparseIndexBase_t::CUSPARSE_INDEX_BASE_ZERO;

pub struct CusparseDescriptor<'a, T> {
    pub raw: *mut T,
    destroy: unsafe fn(*mut T) -> Status,
    arrays: PhantomData<&'a DeviceArray>,
}

pub type SparseDescriptor<'a> = CusparseDescriptor<'a, sys::cusparseSpMatDescr>;

impl<'a, T> CusparseDescriptor<'a, T> {
    /// `destroy` must be what frees the descriptor that `create` writes.
    fn new(
        _: &CusparseHandle,
        function: &str,
        create: impl FnOnce(*mut *mut T) -> Status,
        destroy: unsafe fn(*mut T) -> Status,
    ) -> Result<Self> {
        let mut raw = null_mut();
        check(function, create(&mut raw))?;
        Ok(CusparseDescriptor { raw, destroy, arrays: PhantomData })
    }
}

impl<T> Drop for CusparseDescriptor<'_, T> {
    fn drop(&mut self) {
        // SAFETY: the descriptor is live and owned by `self`. Work that is still running on the GPU does not refer to
        // it.
        _ = unsafe { (self.destroy)(self.raw) };
    }
}

pub fn pointer(array: &DeviceArray) -> *mut c_void {
    without_provenance_mut(array.address() as usize)
}

/// Allocates scratch memory for a cuSPARSE call. It is freed in stream order, so it may be dropped as soon as that call
/// has returned.
pub fn workspace(bytes: usize) -> Result<DeviceArray> {
    DeviceArray::new(Device::Cuda, Scalar::U8, bytes)
}

pub fn operation(transposes: bool) -> cusparseOperation_t {
    match transposes {
        true => cusparseOperation_t::CUSPARSE_OPERATION_TRANSPOSE,
        false => cusparseOperation_t::CUSPARSE_OPERATION_NON_TRANSPOSE,
    }
}

pub fn data_type(element: Scalar) -> Result<cudaDataType> {
    Ok(match element {
        Scalar::I8 => cudaDataType::CUDA_R_8I,
        Scalar::I32 => cudaDataType::CUDA_R_32I,
        Scalar::F16 => cudaDataType::CUDA_R_16F,
        Scalar::BF16 => cudaDataType::CUDA_R_16BF,
        Scalar::F32 => cudaDataType::CUDA_R_32F,
        Scalar::F64 => cudaDataType::CUDA_R_64F,
        Scalar::C64 => cudaDataType::CUDA_C_32F,
        Scalar::C128 => cudaDataType::CUDA_C_64F,
        other => return Err(Error::unsupported(format!("it has no {other} values"))),
    })
}

/// Describes `values` as a dense vector.
pub fn vector<'a>(
    handle: &CusparseHandle,
    values: &'a DeviceArray,
) -> Result<CusparseDescriptor<'a, sys::cusparseDnVecDescr>> {
    let element = data_type(values.scalar())?;
    // SAFETY: the call writes one descriptor, which covers exactly this array.
    let create = |raw| unsafe { sys::cusparseCreateDnVec(raw, values.len() as i64, pointer(values), element) };
    // SAFETY: the descriptor that is destroyed is the one that `create` made.
    CusparseDescriptor::new(handle, "cusparseCreateDnVec", create, |raw| unsafe { sys::cusparseDestroyDnVec(raw) })
}

/// A range of the columns of a dense matrix.
pub struct ColumnPanel<'a> {
    pub values: &'a DeviceArray,
    /// The shape of the whole matrix.
    pub shape: [usize; 2],
    pub by_columns: bool,
    pub columns: Range<usize>,
}

impl<'a> ColumnPanel<'a> {
    pub fn of(matrix: &'a CusparseMatrix, columns: Range<usize>) -> ColumnPanel<'a> {
        ColumnPanel {
            values: matrix.tensor.values(),
            shape: matrix.shape,
            by_columns: matrix.layout.by_columns,
            columns,
        }
    }

    /// Describes the panel to cuSPARSE. With `transposes`, it describes the same memory as the panel's transpose, with
    /// row-major and column-major order swapped.
    pub fn describe(
        &self,
        handle: &CusparseHandle,
        transposes: bool,
    ) -> Result<CusparseDescriptor<'a, sys::cusparseDnMatDescr>> {
        let ([height, width], first) = (self.shape, self.columns.start);
        if height.checked_mul(width) != Some(self.values.len()) || self.columns.is_empty() || self.columns.end > width {
            return Err(Error::data(format!("the columns {:?} are not in the shape {:?}", self.columns, self.shape))
                .because(Reason::Bug));
        }
        let (leading, offset) = if self.by_columns { (height, first * height) } else { (width, first) };
        let start = pointer(self.values).wrapping_byte_add(offset * self.values.scalar().bytes());
        let (rows, columns) = if transposes { (self.columns.len(), height) } else { (height, self.columns.len()) };
        let order = match self.by_columns != transposes {
            true => cusparseOrder_t::CUSPARSE_ORDER_COL,
            false => cusparseOrder_t::CUSPARSE_ORDER_ROW,
        };
        let element = data_type(self.values.scalar())?;
        // SAFETY: the call writes one descriptor, whose columns were checked above to lie in the array.
        let create = |raw| unsafe {
            sys::cusparseCreateDnMat(raw, rows as i64, columns as i64, leading as i64, start, element, order)
        };
        // SAFETY: the descriptor that is destroyed is the one that `create` made.
        CusparseDescriptor::new(handle, "cusparseCreateDnMat", create, |raw| unsafe { sys::cusparseDestroyDnMat(raw) })
    }
}

/// # Safety
///
/// `raw` must be a live descriptor.
unsafe fn destroy_sparse(raw: sys::cusparseSpMatDescr_t) -> Status {
    // SAFETY: the caller guarantees that `raw` is live.
    unsafe { sys::cusparseDestroySpMat(raw) }
}

/// Describes a sparse matrix with the pattern of `matrix` and these `values`. If `matrix` is stored by columns, the
/// descriptor is of its transpose, which has the same arrays stored by rows.
pub fn sparse<'a>(
    handle: &CusparseHandle,
    matrix: &'a CusparseMatrix,
    values: &'a DeviceArray,
) -> Result<SparseDescriptor<'a>> {
    let [outer, inner] = matrix.indices()?;
    // cuSPARSE reads our unsigned indices as signed. That is safe, since no index exceeds a size that fits the signed
    // type.
    let index = match [outer, inner].map(DeviceArray::scalar) {
        [Scalar::U32, Scalar::U32] if matrix.fits_i32() => cusparseIndexType_t::CUSPARSE_INDEX_32I,
        [Scalar::U64, Scalar::U64] => cusparseIndexType_t::CUSPARSE_INDEX_64I,
        [outer, inner] => {
            return Err(Error::unsupported(format!("it cannot index this matrix with {outer} and {inner}")));
        }
    };
    if values.len() != matrix.tensor.values().len() {
        return Err(Error::data(format!("{} values do not fit the pattern", values.len())).because(Reason::Bug));
    }
    let (format, [height, width]) = (matrix.layout.format, matrix.shape);
    let stored = if matrix.layout.by_columns { [width, height] } else { [height, width] };
    // For BSR, cuSPARSE counts rows, columns and entries in blocks.
    let ([rows, columns], count) = (stored.map(|size| (size / format.side()) as i64), inner.len() as i64);
    let (element, [outer, inner, values]) = (data_type(values.scalar())?, [outer, inner, values].map(pointer));
    // SAFETY: each call writes one descriptor, over the arrays of a valid tensor in that format. `library::handle` has
    // checked that this version of cuSPARSE has BSR.
    let create = |raw| unsafe {
        match format {
            CusparseFormat::Coo => {
                sys::cusparseCreateCoo(raw, rows, columns, count, outer, inner, values, index, FROM_ZERO, element)
            }
            CusparseFormat::Bsr(side) => {
                let (side, order) = (side.into(), cusparseOrder_t::CUSPARSE_ORDER_ROW);
                sys::cusparseCreateBsr(
                    raw, rows, columns, count, side, side, outer, inner, values, index, index, FROM_ZERO, element,
                    order,
                )
            }
            _ => sys::cusparseCreateCsr(
                raw, rows, columns, count, outer, inner, values, index, index, FROM_ZERO, element,
            ),
        }
    };
    CusparseDescriptor::new(handle, "describing a sparse matrix to cuSPARSE", create, destroy_sparse)
}

/// Describes a CSR matrix with no entries yet, for SpGEMM to fill. `offsets` is 32-bit, with one element more than the
/// matrix has rows.
pub fn empty_csr<'a>(
    handle: &CusparseHandle,
    offsets: &'a DeviceArray,
    columns: usize,
    element: Scalar,
) -> Result<SparseDescriptor<'a>> {
    let (rows, element, index) =
        (offsets.len() as i64 - 1, data_type(element)?, cusparseIndexType_t::CUSPARSE_INDEX_32I);
    let (offsets, none) = (pointer(offsets), null_mut());
    // SAFETY: the call writes one descriptor. With no entries, the columns and the values may be null.
    let create = |raw| unsafe {
        sys::cusparseCreateCsr(raw, rows, columns as i64, 0, offsets, none, none, index, index, FROM_ZERO, element)
    };
    CusparseDescriptor::new(handle, "cusparseCreateCsr", create, destroy_sparse)
}

/// Creates the descriptor in which cuSPARSE keeps its state between the steps of one SpGEMM.
pub fn spgemm_state(handle: &CusparseHandle) -> Result<CusparseDescriptor<'static, sys::cusparseSpGEMMDescr>> {
    // SAFETY: the call writes one descriptor.
    let create = |raw| unsafe { sys::cusparseSpGEMM_createDescr(raw) };
    // SAFETY: the descriptor that is destroyed is the one that `create` made.
    CusparseDescriptor::new(handle, "cusparseSpGEMM_createDescr", create, |raw| unsafe {
        sys::cusparseSpGEMM_destroyDescr(raw)
    })
}
