//! The stand-in's SpMV and SpMM: `C = alpha * op(A) * op(B) + beta * C`.

use super::dense::{DenseMatDescr, DenseVecDescr};
use super::number::{CudaDataType, HostNumber};
use super::sparse::{SparseMatDescr, SparseMatFormat};
use super::{CusparseOut, CusparseStatus, Result, descriptors, on_device, put, transposes, use_workspace, version};
use crate::memory::FakeDeviceMemory;

/// Past this many columns, some versions of `CUSPARSE_SPMM_CSR_ALG1` silently give zeros.
const MAX_COLUMNS: usize = 65535 * 16;

/// The validated arguments of an SpMV or an SpMM.
struct SpmmCall {
    a: SparseMatDescr,
    /// Whether `op(A)` is the transpose of `A`.
    transposes: bool,
    b: DenseMatDescr,
    c: DenseMatDescr,
    compute: CudaDataType,
    /// The bytes of scratch memory to ask for. The amount is arbitrary, but varies with the operands.
    workspace: usize,
}

impl SpmmCall {
    fn new(op_a: u32, a: usize, b: DenseMatDescr, c: DenseMatDescr, compute: u32) -> Result<SpmmCall> {
        let (a, transposes): (SparseMatDescr, _) = (descriptors::get(a)?, transposes(op_a)?);
        let [rows, depth] = if transposes { [a.shape()[1], a.shape()[0]] } else { a.shape() };
        CusparseStatus::InvalidValue
            .unless(depth == b.shape[0] && c.shape == [rows, b.shape[1]], "the shapes do not agree")?;
        CusparseStatus::NotSupported
            .unless(!(transposes && matches!(a.format, SparseMatFormat::Bsr { .. })), "BSR cannot be transposed")?;
        let workspace = 100 + a.count * a.index_bytes()? + c.shape[1];
        Ok(SpmmCall { a, transposes, b, c, compute: CudaDataType::new(compute)?, workspace })
    }

    fn types(&self) -> [CudaDataType; 4] {
        [self.a.values.ty, self.b.values.ty, self.c.values.ty, self.compute]
    }

    fn is_uniform(&self) -> bool {
        matches!(self.compute, CudaDataType::R32F | CudaDataType::R64F | CudaDataType::C32F | CudaDataType::C64F)
            && self.types() == [self.compute; 4]
    }

    fn is_mixed(&self) -> bool {
        use CudaDataType::*;
        matches!(
            self.types(),
            [R8I, R8I, R32I, R32I]
                | [R8I, R8I, R32F, R32F]
                | [R16F, R16F, R16F | R32F, R32F]
                | [R16BF, R16BF, R16BF | R32F, R32F]
        )
    }

    fn spmv(op_a: u32, [a, x, y]: [usize; 3], compute: u32, algorithm: u32) -> Result<SpmmCall> {
        use CudaDataType::*;
        let (DenseVecDescr(x), DenseVecDescr(y)) = (descriptors::get(x)?, descriptors::get(y)?);
        let product = SpmmCall::new(op_a, a, x, y, compute)?;
        let widens =
            matches!(product.types(), [R32F, R64F, R64F, R64F] | [R32F, C32F, C32F, C32F] | [R64F, C64F, C64F, C64F]);
        let has_types =
            product.is_uniform() || product.is_mixed() || widens && product.a.format == SparseMatFormat::Csr;
        CusparseStatus::NotSupported.unless(has_types, "the types are not supported")?;
        // The numbers are values of `cusparseSpMVAlg_t`.
        match (product.a.format, algorithm) {
            (SparseMatFormat::Coo, 0 | 1) => Ok(SpmmCall { workspace: 0, ..product }),
            (SparseMatFormat::Coo, 4) | (SparseMatFormat::Csr, 0 | 2 | 3) => Ok(product),
            (SparseMatFormat::Bsr { .. }, 0 | 6) if version() >= 12603 => Ok(SpmmCall { workspace: 0, ..product }),
            _ => Err(CusparseStatus::NotSupported.because("the algorithm does not suit the format")),
        }
    }

    fn spmm([op_a, op_b]: [u32; 2], [a, b, c]: [usize; 3], compute: u32, algorithm: u32) -> Result<SpmmCall> {
        let b = descriptors::get::<DenseMatDescr>(b)?.transposed_if(transposes(op_b)?);
        let product = SpmmCall::new(op_a, a, b, descriptors::get(c)?, compute)?;
        let has_types = product.is_uniform() || product.is_mixed() && !product.transposes;
        CusparseStatus::NotSupported.unless(has_types, "the types are not supported, with this operation")?;
        CusparseStatus::ExecutionFailed.unless(b.shape[1] <= MAX_COLUMNS, "the columns overflow the grid")?;
        // The numbers are values of `cusparseSpMMAlg_t`.
        match (product.a.format, algorithm) {
            (SparseMatFormat::Coo, 1 | 3 | 5) => Ok(SpmmCall { workspace: 0, ..product }),
            (SparseMatFormat::Coo, 0 | 2) | (SparseMatFormat::Csr, 0 | 4 | 6) => Ok(product),
            (SparseMatFormat::Csr, 12) if !product.transposes => Ok(product),
            (SparseMatFormat::Bsr { is_row_major: true, .. }, 0 | 14) if version() >= 12501 => {
                Ok(SpmmCall { workspace: 0, ..product })
            }
            _ => Err(CusparseStatus::NotSupported.because("the algorithm does not suit the format and the operation")),
        }
    }

    /// Computes the product into `C`.
    ///
    /// # Safety
    ///
    /// `alpha` and `beta` must point to values of the compute type on the host.
    unsafe fn run(
        &self,
        memory: &mut FakeDeviceMemory,
        alpha: *const u8,
        beta: *const u8,
        workspace: u64,
    ) -> Result<()> {
        let SpmmCall { a, b, c, .. } = self;
        // SAFETY: the caller guarantees that both point to such values.
        let (alpha, beta) = unsafe { (self.compute.read_scalar(alpha)?, self.compute.read_scalar(beta)?) };
        CusparseStatus::InvalidValue.unless(b.values != c.values, "the result is also a factor")?;
        use_workspace(memory, workspace, self.workspace)?;
        let ([rows, columns], mut sums) = (c.shape, vec![HostNumber::default(); c.shape[0] * c.shape[1]]);
        for (position, [row, column]) in a.entries(memory)?.into_iter().enumerate() {
            let (value, [i, k]) =
                (a.values.get(memory, position)?, if self.transposes { [column, row] } else { [row, column] });
            for (j, sum) in sums[i * columns..][..columns].iter_mut().enumerate() {
                *sum = *sum + value * b.values.get(memory, b.position(k, j))?;
            }
        }
        (0..rows * columns).try_for_each(|cell| {
            c.values.update(memory, c.position(cell / columns, cell % columns), alpha * sums[cell], beta)
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn cusparseSpMV_bufferSize(
    handle: usize,
    op_a: u32,
    _alpha: *const u8,
    a: usize,
    x: usize,
    _beta: *const u8,
    y: usize,
    compute: u32,
    algorithm: u32,
    bytes: CusparseOut<usize>,
) -> u32 {
    on_device("cusparseSpMV_bufferSize", handle, |_| {
        put(bytes, SpmmCall::spmv(op_a, [a, x, y], compute, algorithm)?.workspace)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cusparseSpMV(
    handle: usize,
    op_a: u32,
    alpha: *const u8,
    a: usize,
    x: usize,
    beta: *const u8,
    y: usize,
    compute: u32,
    algorithm: u32,
    workspace: u64,
) -> u32 {
    on_device("cusparseSpMV", handle, |memory| {
        // SAFETY: `cusparse.h` requires `alpha` and `beta` to point to values of the compute type.
        unsafe { SpmmCall::spmv(op_a, [a, x, y], compute, algorithm)?.run(memory, alpha, beta, workspace) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cusparseSpMM_bufferSize(
    handle: usize,
    op_a: u32,
    op_b: u32,
    _alpha: *const u8,
    a: usize,
    b: usize,
    _beta: *const u8,
    c: usize,
    compute: u32,
    algorithm: u32,
    bytes: CusparseOut<usize>,
) -> u32 {
    on_device("cusparseSpMM_bufferSize", handle, |_| {
        put(bytes, SpmmCall::spmm([op_a, op_b], [a, b, c], compute, algorithm)?.workspace)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cusparseSpMM(
    handle: usize,
    op_a: u32,
    op_b: u32,
    alpha: *const u8,
    a: usize,
    b: usize,
    beta: *const u8,
    c: usize,
    compute: u32,
    algorithm: u32,
    workspace: u64,
) -> u32 {
    on_device("cusparseSpMM", handle, |memory| {
        // SAFETY: `cusparse.h` requires `alpha` and `beta` to point to values of the compute type.
        unsafe { SpmmCall::spmm([op_a, op_b], [a, b, c], compute, algorithm)?.run(memory, alpha, beta, workspace) }
    })
}
