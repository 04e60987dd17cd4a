//! A sparse matrix times a dense vector (SpMV) or a dense matrix (SpMM), through cuSPARSE.

use std::ops::Range;

use cudarc::cusparse::sys;

use super::descriptor::{self, ColumnPanel, data_type, operation, pointer, workspace};
use super::library::{self, check};
use super::routine::RoutineAlgorithm;
use super::{CusparseMatrix, CusparseOutput, CusparseScalar, Routine};
use crate::gpu::{Device, DeviceArray, DeviceTensor};
use crate::{Error, Result};

/// SpMM is run on panels of about this many columns, and always fewer than twice as many. Some versions of cuSPARSE map
/// columns to a grid axis that holds only 65535 blocks, and silently give zeros beyond that.
const PANEL_COLUMNS: usize = 1 << 15;

/// Computes `alpha * a @ b`, plus `beta * c` if `addend` is `(beta, c)`. `a` is sparse, and the other operands are
/// dense. `c` must have the layout of the output.
pub fn multiply(
    alpha: CusparseScalar,
    a: CusparseMatrix,
    b: CusparseMatrix,
    addend: Option<(CusparseScalar, CusparseMatrix)>,
    output: CusparseOutput,
) -> Result<DeviceTensor> {
    let (layout, shape) = (output.layout()?, a.product_shape(&b)?);
    let routine = Routine::multiply(a.layout, b.layout, layout).map_err(Error::unsupported)?;
    let alpha = alpha.round_finite(routine.compute)?;
    let handle = library::handle(&routine)?;
    let length = shape[0].saturating_mul(shape[1]);
    let uninitialised = || DeviceArray::for_result(output.destination, Device::Cuda, layout.element, length);
    let (beta, values) = match addend {
        Some((_, c)) if (c.layout, c.shape) != (layout, shape) => {
            return Err(Error::unsupported("it adds only a tensor of the result's type"));
        }
        // cuSPARSE's reference does not say what an empty product does, so the call is skipped, and `c` is scaled here.
        Some((beta, c)) if a.is_empty() && !beta.equals(CusparseScalar::ONE, routine.compute) => {
            (beta, beta.scale(c.tensor.values(), routine.compute)?)
        }
        Some((beta, c)) => {
            let values = uninitialised()?;
            values.copy_from(c.tensor.values())?;
            (beta, values)
        }
        // cuSPARSE's reference does not promise to leave the result unread when `beta` is 0, so it is cleared.
        None => {
            let values = uninitialised()?;
            values.clear(values.len())?;
            (CusparseScalar::ZERO, values)
        }
    };

    if !a.is_empty() && !values.is_empty() {
        let (a, beta) = (a.with_library_widths()?, beta.round(routine.compute));
        let (sparse, op_a) = (descriptor::sparse(&handle, &a, a.tensor.values())?, operation(a.layout.by_columns));
        let (alpha, beta, compute, mut bytes) = (alpha.as_ptr(), beta.as_ptr(), data_type(routine.compute)?, 0);
        if let RoutineAlgorithm::Spmv(algorithm) = routine.algorithm {
            let (x, y) = (descriptor::vector(&handle, b.tensor.values())?, descriptor::vector(&handle, &values)?);
            // SAFETY: the descriptors are live and their shapes agree, `alpha` and `beta` have the compute type, and
            // the scratch memory has the size that the library asked for. Only `values` is written, and nothing else
            // refers to it yet.
            unsafe {
                let (h, a, x, y) = (handle.0, sparse.raw, x.raw, y.raw);
                let status =
                    sys::cusparseSpMV_bufferSize(h, op_a, alpha, a, x, beta, y, compute, algorithm, &mut bytes);
                check("cusparseSpMV_bufferSize", status)?;
                let scratch = workspace(bytes)?;
                check(
                    "cusparseSpMV",
                    sys::cusparseSpMV(h, op_a, alpha, a, x, beta, y, compute, algorithm, pointer(&scratch)),
                )?;
            }
        } else if let RoutineAlgorithm::Spmm(algorithm) = routine.algorithm {
            // Both dense matrices are described in the result's order, which the algorithm was chosen for.
            let transposes = b.layout.by_columns != layout.by_columns;
            for columns in panels(shape[1]) {
                let right = ColumnPanel::of(&b, columns.clone()).describe(&handle, transposes)?;
                let result = ColumnPanel { values: &values, shape, by_columns: layout.by_columns, columns };
                let result = result.describe(&handle, false)?;
                // SAFETY: the descriptors are live and their shapes agree, `alpha` and `beta` have the compute type,
                // and the scratch memory has the size that the library asked for. Only `values` is written.
                unsafe {
                    let (h, op_b, a, b, c) = (handle.0, operation(transposes), sparse.raw, right.raw, result.raw);
                    let status = sys::cusparseSpMM_bufferSize(
                        h, op_a, op_b, alpha, a, b, beta, c, compute, algorithm, &mut bytes,
                    );
                    check("cusparseSpMM_bufferSize", status)?;
                    let scratch = workspace(bytes)?;
                    let status =
                        sys::cusparseSpMM(h, op_a, op_b, alpha, a, b, beta, c, compute, algorithm, pointer(&scratch));
                    check("cusparseSpMM", status)?;
                }
            }
        }
    }
    // SAFETY: the encoding is dense with no blocks, and there is a value for each element, which has been set.
    Ok(unsafe { DeviceTensor::from_arrays(&output.shape(shape), output.encoding.without_widths(), vec![values]) })
}

/// Divides the columns into panels. The last panel also takes the remainder, because cuSPARSE might treat a panel of
/// one column as SpMV, which ignores the leading dimension.
fn panels(columns: usize) -> impl Iterator<Item = Range<usize>> {
    let count = (columns / PANEL_COLUMNS).max(1);
    (0..count)
        .map(move |panel| panel * PANEL_COLUMNS..if panel + 1 == count { columns } else { (panel + 1) * PANEL_COLUMNS })
}
