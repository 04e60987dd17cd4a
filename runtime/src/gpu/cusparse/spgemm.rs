//! A product of two sparse matrices (SpGEMM), through cuSPARSE.

use std::ptr::null_mut;

use cudarc::cusparse::sys::{self, cusparseSpGEMMAlg_t as Algorithm};
use sparsec_dialects::{IndexWidth, Scalar};

use super::descriptor::{self, data_type, operation, pointer, workspace};
use super::factor::RoundedFactor;
use super::library::{self, CusparseHandle, check};
use super::{CusparseMatrix, CusparseOutput, CusparseScalar, Routine};
use crate::gpu::{Device, DeviceArray, DeviceTensor};
use crate::{Error, ErrorKind, Result};

/// The fraction of the intermediate products that `CUSPARSE_SPGEMM_ALG3` holds in memory at once.
const CHUNK_FRACTION: f32 = 0.2;

/// Computes `alpha * a @ b`, where both operands and the result are sparse. The result's indices are 32-bit, whatever
/// the output's encoding says.
pub fn spgemm(
    alpha: CusparseScalar,
    a: CusparseMatrix,
    b: CusparseMatrix,
    output: CusparseOutput,
) -> Result<DeviceTensor> {
    let (layout, shape) = (output.layout()?, a.product_shape(&b)?);
    let routine = Routine::spgemm(a.layout, b.layout, layout).map_err(Error::unsupported)?;
    // cuSPARSE's reference does not promise to keep the product's pattern when `alpha` is 0.
    if alpha.equals(CusparseScalar::ZERO, routine.compute) {
        return Err(Error::unsupported("it needs a factor other than 0 on a product of two sparse matrices"));
    }
    if !(a.fits_i32() && b.fits_i32()) {
        return Err(too_large());
    }
    let alpha = alpha.round_finite(routine.compute)?;
    let handle = library::handle(&routine)?;
    // Matrices that are stored by columns are passed as their transposes, so compute `b.T @ a.T`.
    let (a, b) = if layout.by_columns { (b.transposed(), a.transposed()) } else { (a, b) };
    let arrays = if a.is_empty() || b.is_empty() {
        empty_arrays(a.shape[0], layout.element)?
    } else {
        let (a, b) = (a.with_width(IndexWidth::U32)?, b.with_width(IndexWidth::U32)?);
        let mut result = product(&handle, &alpha, &a, &b, Algorithm::CUSPARSE_SPGEMM_DEFAULT);
        // If memory runs out, fall back on these algorithms. Each is slower than the one before, and needs less memory.
        for algorithm in [Algorithm::CUSPARSE_SPGEMM_ALG2, Algorithm::CUSPARSE_SPGEMM_ALG3] {
            if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Memory) {
                result = product(&handle, &alpha, &a, &b, algorithm);
            }
        }
        result?
    };
    let mut encoding = output.encoding.clone();
    (encoding.position_width, encoding.coordinate_width) = (Some(IndexWidth::U32), Some(IndexWidth::U32));
    // SAFETY: the arrays are CSR of the stored shape. cuSPARSE sorts each row of a product, and repeats no column.
    Ok(unsafe { DeviceTensor::from_arrays(&output.shape(shape), encoding, arrays) })
}

fn too_large() -> Error {
    Error::limit("it multiplies two sparse matrices only where every size and count of entries is below 2^31")
}

fn empty_arrays(rows: usize, element: Scalar) -> Result<Vec<DeviceArray>> {
    let offsets = DeviceArray::new(Device::Cuda, Scalar::U32, rows + 1)?;
    offsets.clear(rows + 1)?;
    Ok(vec![offsets, DeviceArray::new(Device::Cuda, Scalar::U32, 0)?, DeviceArray::new(Device::Cuda, element, 0)?])
}

/// Multiplies two CSR matrices, and returns the result's offsets, columns and values. cuSPARSE works in steps, and each
/// is called twice: first to ask how much scratch memory it needs, and then to run.
fn product(
    handle: &CusparseHandle,
    alpha: &RoundedFactor,
    a: &CusparseMatrix,
    b: &CusparseMatrix,
    algorithm: Algorithm,
) -> Result<Vec<DeviceArray>> {
    let (element, rows) = (a.layout.element, a.shape[0]);
    let (beta, offsets) = (CusparseScalar::ZERO.round(element), DeviceArray::new(Device::Cuda, Scalar::U32, rows + 1)?);
    let left = descriptor::sparse(handle, a, a.tensor.values())?;
    let right = descriptor::sparse(handle, b, b.tensor.values())?;
    let (result, state) =
        (descriptor::empty_csr(handle, &offsets, b.shape[1], element)?, descriptor::spgemm_state(handle)?);
    let (h, op, alpha, beta, compute) =
        (handle.0, operation(false), alpha.as_ptr(), beta.as_ptr(), data_type(element)?);
    macro_rules! step {
        ($function:ident $(, $more:expr)*) => {{
            let (a, b, c) = (left.raw, right.raw, result.raw);
            let status = sys::$function(h, op, op, alpha, a, b, beta, c, compute, algorithm, state.raw $(, $more)*);
            check(stringify!($function), status)
        }};
    }

    let [mut estimation_bytes, mut compute_bytes, mut sizing_bytes] = [0; 3];
    // SAFETY: the descriptors are live and their shapes agree, and `alpha` and `beta` have the compute type. Each
    // scratch array has the size that the library asked for, and those for estimation and computing live until the copy
    // has been started. The result's arrays get the length that the library reports, before it writes to them.
    unsafe {
        step!(cusparseSpGEMM_workEstimation, &mut estimation_bytes, null_mut())?;
        let estimation_scratch = workspace(estimation_bytes)?;
        step!(cusparseSpGEMM_workEstimation, &mut estimation_bytes, pointer(&estimation_scratch))?;
        if algorithm == Algorithm::CUSPARSE_SPGEMM_DEFAULT {
            step!(cusparseSpGEMM_compute, &mut compute_bytes, null_mut())?;
        } else {
            step!(cusparseSpGEMM_estimateMemory, CHUNK_FRACTION, &mut sizing_bytes, null_mut(), null_mut())?;
            let sizing_scratch = workspace(sizing_bytes)?;
            step!(
                cusparseSpGEMM_estimateMemory,
                CHUNK_FRACTION,
                &mut sizing_bytes,
                pointer(&sizing_scratch),
                &mut compute_bytes
            )?;
        }
        let compute_scratch = workspace(compute_bytes)?;
        step!(cusparseSpGEMM_compute, &mut compute_bytes, pointer(&compute_scratch))?;

        let [mut height, mut width, mut count] = [0; 3];
        check("cusparseSpMatGetSize", sys::cusparseSpMatGetSize(result.raw, &mut height, &mut width, &mut count))?;
        let count = match i32::try_from(count) {
            Ok(0) => return empty_arrays(rows, element),
            Ok(count @ 1..) => count as usize,
            _ => return Err(too_large()),
        };
        let (columns, values) =
            (DeviceArray::new(Device::Cuda, Scalar::U32, count)?, DeviceArray::new(Device::Cuda, element, count)?);
        // cuSPARSE's reference does not promise to leave the values unread when `beta` is 0, so they are cleared.
        values.clear(count)?;
        let status = sys::cusparseCsrSetPointers(result.raw, pointer(&offsets), pointer(&columns), pointer(&values));
        check("cusparseCsrSetPointers", status)?;
        step!(cusparseSpGEMM_copy)?;
        Ok(vec![offsets.clone(), columns, values])
    }
}
