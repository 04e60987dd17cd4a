//! The stand-in's SpGEMM: `C = alpha * A * B + beta * C`. Its steps must be called in order, and with the same
//! arguments.

use std::collections::BTreeMap;

use super::number::{CudaDataType, HostNumber};
use super::sparse::{SparseMatDescr, SparseMatFormat};
use super::{CusparseOut, CusparseStatus, Result, descriptors, on_device, put, status, transposes, use_workspace};
use crate::memory::FakeDeviceMemory;

const ALG2: u32 = 4;
const ALG3: u32 = 5;

/// The most scalar products that the default algorithm and `ALG2` can handle. The limits are low, so that tests reach
/// `ALG3`.
const MAX_PRODUCTS: [usize; 2] = [20_000, 100_000];

/// The validated arguments that every step of one SpGEMM must repeat.
#[derive(Clone, Copy, PartialEq)]
struct SpgemmCall {
    a: SparseMatDescr,
    b: SparseMatDescr,
    c: usize,
    compute: CudaDataType,
    algorithm: u32,
}

/// What an SpGEMM descriptor remembers between steps.
#[derive(Clone, Default)]
struct SpgemmState {
    /// Set once the work has been estimated.
    arguments: Option<SpgemmCall>,
    is_memory_estimated: bool,
    /// The address and the size of each scratch buffer that must stay allocated for later steps.
    workspaces: Vec<(u64, usize)>,
    sums: Option<BTreeMap<[usize; 2], HostNumber>>,
}

impl SpgemmCall {
    fn new(operations: [u32; 2], [a, b, c]: [usize; 3], compute: u32, algorithm: u32) -> Result<SpgemmCall> {
        let (matrices, compute): ([SparseMatDescr; 3], _) =
            ([descriptors::get(a)?, descriptors::get(b)?, descriptors::get(c)?], CudaDataType::new(compute)?);
        let [a, b, result] = matrices;
        CusparseStatus::NotSupported
            .unless(!transposes(operations[0])? && !transposes(operations[1])?, "nothing can be transposed")?;
        for matrix in matrices {
            CusparseStatus::NotSupported.unless(matrix.format == SparseMatFormat::Csr, "every matrix must be CSR")?;
            CusparseStatus::NotSupported.unless(matrix.index_bytes()? == 4, "the indices must be 32-bit")?;
            let has_type = matrix.values.ty == compute && !matches!(compute, CudaDataType::R8I | CudaDataType::R32I);
            CusparseStatus::NotSupported.unless(has_type, "the types are not supported")?;
        }
        let agree = a.shape()[1] == b.shape()[0] && result.shape() == [a.shape()[0], b.shape()[1]];
        CusparseStatus::InvalidValue.unless(agree, "the shapes do not agree")?;
        CusparseStatus::InvalidValue.unless(matches!(algorithm, 0 | 3 | ALG2 | ALG3), "no such algorithm")?;
        Ok(SpgemmCall { a, b, c, compute, algorithm })
    }

    /// The size in bytes of scratch buffer 1, 2 or 3, as NVIDIA's reference numbers them. The sizes are arbitrary.
    fn workspace(&self, buffer_number: usize) -> usize {
        [0, 40, 300, 170][buffer_number] + self.a.count + self.b.count
    }

    /// Returns the state that the earlier steps left, after checking that they had these arguments and that their
    /// scratch buffers are still allocated.
    fn resume(&self, memory: &FakeDeviceMemory, progress: usize) -> Result<SpgemmState> {
        let progress: SpgemmState = descriptors::get(progress)?;
        CusparseStatus::InvalidValue
            .unless(progress.arguments == Some(*self), "the work was not estimated for these arguments")?;
        progress.workspaces.iter().try_for_each(|&(address, bytes)| memory.slice(address, bytes).map(drop))?;
        Ok(progress)
    }

    /// Handles a step's scratch buffer. If `workspace` is null, the call is a query: this writes the needed size to
    /// `bytes`, and returns `false`. Otherwise it checks the buffer, and returns `true` to say that the step should
    /// run.
    fn size_or_use_workspace(
        &self,
        memory: &mut FakeDeviceMemory,
        buffer_number: usize,
        bytes: Option<&mut usize>,
        workspace: u64,
    ) -> Result<bool> {
        let bytes = bytes.ok_or_else(|| CusparseStatus::InvalidValue.because("the size of the workspace is null"))?;
        if workspace == 0 {
            *bytes = self.workspace(buffer_number);
            return Ok(false);
        }
        CusparseStatus::InsufficientResources
            .unless(*bytes >= self.workspace(buffer_number), "the workspace is too small")?;
        use_workspace(memory, workspace, *bytes).map(|()| true)
    }

    fn sums(&self, memory: &FakeDeviceMemory) -> Result<BTreeMap<[usize; 2], HostNumber>> {
        let (left, right) = (self.a.entries(memory)?, self.b.entries(memory)?);
        CusparseStatus::ExecutionFailed
            .unless(left.is_sorted() && right.is_sorted(), "the columns of each row must be sorted")?;
        let row = |k| right.partition_point(|entry| entry[0] < k)..right.partition_point(|entry| entry[0] <= k);
        let max_products =
            if self.algorithm == ALG3 { usize::MAX } else { MAX_PRODUCTS[usize::from(self.algorithm == ALG2)] };
        let products: usize = left.iter().map(|&[_, k]| row(k).len()).sum();
        CusparseStatus::InsufficientResources.unless(products <= max_products, "there are too many products")?;
        let mut sums = BTreeMap::new();
        for (position, &[i, k]) in left.iter().enumerate() {
            for other in row(k) {
                let sum: &mut HostNumber = sums.entry([i, right[other][1]]).or_default();
                *sum = *sum + self.a.values.get(memory, position)? * self.b.values.get(memory, other)?;
            }
        }
        Ok(sums)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cusparseSpGEMM_createDescr(handle: CusparseOut<usize>) -> u32 {
    status("cusparseSpGEMM_createDescr", || descriptors::create(handle, SpgemmState::default()))
}

#[unsafe(no_mangle)]
extern "C" fn cusparseSpGEMM_destroyDescr(handle: usize) -> u32 {
    status("cusparseSpGEMM_destroyDescr", || descriptors::destroy::<SpgemmState>(handle))
}

#[unsafe(no_mangle)]
extern "C" fn cusparseSpGEMM_workEstimation(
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
    progress: usize,
    bytes: Option<&mut usize>,
    workspace: u64,
) -> u32 {
    on_device("cusparseSpGEMM_workEstimation", handle, |memory| {
        let arguments = SpgemmCall::new([op_a, op_b], [a, b, c], compute, algorithm)?;
        let mut begun = SpgemmState::default();
        if arguments.size_or_use_workspace(memory, 1, bytes, workspace)? {
            (begun.arguments, begun.workspaces) = (Some(arguments), vec![(workspace, arguments.workspace(1))]);
        }
        descriptors::change(progress, |state| *state = begun)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cusparseSpGEMM_estimateMemory(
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
    progress: usize,
    chunk: f32,
    bytes: Option<&mut usize>,
    workspace: u64,
    later_bytes: CusparseOut<usize>,
) -> u32 {
    on_device("cusparseSpGEMM_estimateMemory", handle, |memory| {
        let arguments = SpgemmCall::new([op_a, op_b], [a, b, c], compute, algorithm)?;
        arguments.resume(memory, progress)?;
        CusparseStatus::InvalidValue.unless(algorithm >= ALG2, "only ALG2 and ALG3 estimate their memory")?;
        CusparseStatus::InvalidValue
            .unless(algorithm == ALG2 || chunk > 0.0 && chunk <= 1.0, "the chunk is not in (0, 1]")?;
        if arguments.size_or_use_workspace(memory, 3, bytes, workspace)? {
            put(later_bytes, arguments.workspace(2))?;
            descriptors::change(progress, |state: &mut SpgemmState| state.is_memory_estimated = true)?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cusparseSpGEMM_compute(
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
    progress: usize,
    bytes: Option<&mut usize>,
    workspace: u64,
) -> u32 {
    on_device("cusparseSpGEMM_compute", handle, |memory| {
        let arguments = SpgemmCall::new([op_a, op_b], [a, b, c], compute, algorithm)?;
        let mut so_far = arguments.resume(memory, progress)?;
        CusparseStatus::InvalidValue
            .unless(algorithm < ALG2 || so_far.is_memory_estimated, "the memory was not estimated")?;
        if arguments.size_or_use_workspace(memory, 2, bytes, workspace)? {
            let count = so_far.sums.insert(arguments.sums(memory)?).len();
            so_far.workspaces.push((workspace, arguments.workspace(2)));
            descriptors::change(c, |result: &mut SparseMatDescr| result.count = count)?;
        }
        descriptors::change(progress, |state| *state = so_far)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cusparseSpGEMM_copy(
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
    progress: usize,
) -> u32 {
    on_device("cusparseSpGEMM_copy", handle, |memory| {
        let (arguments, result) =
            (SpgemmCall::new([op_a, op_b], [a, b, c], compute, algorithm)?, descriptors::get::<SparseMatDescr>(c)?);
        let sums = arguments.resume(memory, progress)?.sums;
        let sums = sums.ok_or_else(|| CusparseStatus::InvalidValue.because("the product has not been computed"))?;
        // SAFETY: `cusparse.h` requires `alpha` and `beta` to point to values of the compute type.
        let (alpha, beta) = unsafe { (arguments.compute.read_scalar(alpha)?, arguments.compute.read_scalar(beta)?) };
        let entries: Vec<[usize; 2]> = sums.keys().copied().collect();
        let offsets = (0..=result.shape()[0]).map(|row| entries.partition_point(|entry| entry[0] < row));
        let arrays: [Vec<usize>; 2] = [offsets.collect(), entries.iter().map(|entry| entry[1]).collect()];
        for (address, indices) in result.indices.into_iter().zip(arrays) {
            let bytes: Vec<u8> = indices.into_iter().flat_map(|index| (index as i32).to_le_bytes()).collect();
            memory.slice_mut(address, bytes.len())?.copy_from_slice(&bytes);
        }
        sums.into_values()
            .enumerate()
            .try_for_each(|(position, sum)| result.values.update(memory, position, alpha * sum, beta))
    })
}
