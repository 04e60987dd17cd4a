//! A product of two dense matrices, sampled at the entries of a sparse one (SDDMM), through cuSPARSE.

use cudarc::cusparse::sys;

use super::descriptor::{self, ColumnPanel, data_type, operation, pointer, workspace};
use super::library::{self, check};
use super::{CusparseMatrix, CusparseOutput, CusparseScalar, Routine};
use crate::gpu::{Device, DeviceArray, DeviceTensor};
use crate::{Error, Result};

/// Computes `alpha * a @ b` at the entries of `sample`, whose values are ignored. The result has the format of `sample`
/// and shares its index arrays, whatever their widths. Its element type is the compute type.
pub fn sddmm(
    alpha: CusparseScalar,
    a: CusparseMatrix,
    b: CusparseMatrix,
    sample: CusparseMatrix,
    output: CusparseOutput,
) -> Result<DeviceTensor> {
    let (layout, shape) = (output.layout()?, a.product_shape(&b)?);
    let routine = Routine::sddmm(a.layout, b.layout, sample.layout).map_err(Error::unsupported)?;
    if (layout, shape) != (super::CusparseLayout { element: routine.compute, ..sample.layout }, sample.shape) {
        return Err(Error::unsupported("it keeps the shape and the format of the sample"));
    }
    let (alpha, beta) = (alpha.round_finite(routine.compute)?, CusparseScalar::ZERO.round(routine.compute));
    let handle = library::handle(&routine)?;
    // cuSPARSE's reference does not promise to leave the values unread when `beta` is 0, so they are cleared.
    let values = DeviceArray::new(Device::Cuda, routine.compute, sample.tensor.values().len())?;
    values.clear(values.len())?;

    let (mut encoding, sample_encoding) = (output.encoding.clone(), sample.tensor.encoding());
    (encoding.position_width, encoding.coordinate_width) =
        (sample_encoding.position_width, sample_encoding.coordinate_width);
    let arrays = sample.indices()?.into_iter().chain([&values]).cloned().collect();
    if !sample.is_empty() && !a.is_empty() {
        // A sample that is stored by columns is passed as its transpose, so compute `b.T @ a.T`.
        let (a, b) = if layout.by_columns { (b.transposed(), a.transposed()) } else { (a, b) };
        let sample = sample.with_library_widths()?;
        let left = ColumnPanel::of(&a, 0..a.shape[1]).describe(&handle, false)?;
        let right = ColumnPanel::of(&b, 0..b.shape[1]).describe(&handle, false)?;
        let result = descriptor::sparse(&handle, &sample, &values)?;
        let (alpha, beta, compute, mut bytes) = (alpha.as_ptr(), beta.as_ptr(), data_type(routine.compute)?, 0);
        let (op, algorithm) = (operation(false), sys::cusparseSDDMMAlg_t::CUSPARSE_SDDMM_ALG_DEFAULT);
        // SAFETY: the descriptors are live and their shapes agree, `alpha` and `beta` have the compute type, and the
        // scratch memory has the size that the library asked for. Only `values` is written, and nothing else refers to
        // it yet.
        unsafe {
            let (h, a, b, c) = (handle.0, left.raw, right.raw, result.raw);
            let status = sys::cusparseSDDMM_bufferSize(h, op, op, alpha, a, b, beta, c, compute, algorithm, &mut bytes);
            check("cusparseSDDMM_bufferSize", status)?;
            let scratch = workspace(bytes)?;
            check(
                "cusparseSDDMM",
                sys::cusparseSDDMM(h, op, op, alpha, a, b, beta, c, compute, algorithm, pointer(&scratch)),
            )?;
        }
    }
    // SAFETY: the indices are those of a valid tensor whose levels have the same kinds and sizes, and every value is
    // initialised.
    Ok(unsafe { DeviceTensor::from_arrays(&output.shape(shape), encoding, arrays) })
}
