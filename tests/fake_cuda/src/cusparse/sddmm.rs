//! The stand-in's SDDMM: `C = alpha * op(A) * op(B) + beta * C`, computed only at the entries of `C`.

use super::dense::DenseMatDescr;
use super::number::{CudaDataType, HostNumber};
use super::sparse::{SparseMatDescr, SparseMatFormat};
use super::{CusparseOut, CusparseStatus, Result, descriptors, on_device, put, transposes, use_workspace};

/// The bytes of scratch memory to ask for. NVIDIA's reference says that none is needed, but also that callers must ask.
const WORKSPACE: usize = 24;

/// Looks up and validates the operands. Returns `op(A)`, `op(B)` and `C`.
fn operands(
    [op_a, op_b]: [u32; 2],
    [a, b, c]: [usize; 3],
    compute: u32,
    algorithm: u32,
) -> Result<(DenseMatDescr, DenseMatDescr, SparseMatDescr)> {
    use CudaDataType::*;
    let a = descriptors::get::<DenseMatDescr>(a)?.transposed_if(transposes(op_a)?);
    let b = descriptors::get::<DenseMatDescr>(b)?.transposed_if(transposes(op_b)?);
    let (c, compute): (SparseMatDescr, _) = (descriptors::get(c)?, CudaDataType::new(compute)?);
    CusparseStatus::InvalidValue.unless(algorithm == 0, "no such algorithm")?;
    CusparseStatus::InvalidValue
        .unless(a.shape[1] == b.shape[0] && c.shape() == [a.shape[0], b.shape[1]], "the shapes do not agree")?;
    let has_format =
        matches!(c.format, SparseMatFormat::Csr | SparseMatFormat::Bsr { side: 2 | 4 | 8 | 16 | 32 | 64 | 128, .. });
    CusparseStatus::NotSupported.unless(has_format, "the format or the size of a block is not supported")?;
    let has_types = match [a.values.ty, b.values.ty, c.values.ty, compute] {
        [R16F, R16F, R16F | R32F, R32F] => true,
        [R16BF, R16BF, R16BF | R32F, R32F] => c.format != SparseMatFormat::Csr,
        types => matches!(compute, R32F | R64F | C32F | C64F) && types == [compute; 4],
    };
    CusparseStatus::NotSupported.unless(has_types, "the types are not supported")?;
    c.index_bytes().map(|_| (a, b, c))
}

#[unsafe(no_mangle)]
extern "C" fn cusparseSDDMM_bufferSize(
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
    on_device("cusparseSDDMM_bufferSize", handle, |_| {
        operands([op_a, op_b], [a, b, c], compute, algorithm)?;
        put(bytes, WORKSPACE)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cusparseSDDMM(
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
    on_device("cusparseSDDMM", handle, |memory| {
        let ((a, b, c), compute) =
            (operands([op_a, op_b], [a, b, c], compute, algorithm)?, CudaDataType::new(compute)?);
        // SAFETY: `cusparse.h` requires `alpha` and `beta` to point to values of the compute type.
        let (alpha, beta) = unsafe { (compute.read_scalar(alpha)?, compute.read_scalar(beta)?) };
        use_workspace(memory, workspace, WORKSPACE)?;
        for (position, [i, j]) in c.entries(memory)?.into_iter().enumerate() {
            let mut sum = HostNumber::default();
            for k in 0..a.shape[1] {
                sum = sum + a.values.get(memory, a.position(i, k))? * b.values.get(memory, b.position(k, j))?;
            }
            c.values.update(memory, position, alpha * sum, beta)?;
        }
        Ok(())
    })
}
