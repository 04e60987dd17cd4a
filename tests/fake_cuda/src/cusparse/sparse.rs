//! Creates the descriptors of sparse matrices, and reads and validates the index arrays that they point to.

use super::dense::{is_row_major, size};
use super::number::DeviceValues;
use super::{CusparseOut, CusparseStatus, Result, descriptors, put, status};
use crate::memory::FakeDeviceMemory;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SparseMatFormat {
    Coo,
    Csr,
    Bsr { side: usize, is_row_major: bool },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct SparseMatDescr {
    pub format: SparseMatFormat,
    /// The numbers of rows and columns. For BSR, these and `count` are in blocks.
    sizes: [usize; 2],
    pub count: usize,
    /// The addresses of the row offsets or indices, and of the column indices.
    pub indices: [u64; 2],
    /// The `cusparseIndexType_t` of each array in `indices`.
    types: [u32; 2],
    base: i64,
    pub values: DeviceValues,
}

const INDEX_32I: u32 = 2;
const INDEX_64I: u32 = 3;

impl SparseMatDescr {
    fn side(&self) -> usize {
        if let SparseMatFormat::Bsr { side, .. } = self.format { side } else { 1 }
    }

    pub fn shape(&self) -> [usize; 2] {
        self.sizes.map(|size| size * self.side())
    }

    pub fn index_bytes(&self) -> Result<usize> {
        match self.types {
            [INDEX_32I, INDEX_32I] => Ok(4),
            [INDEX_64I, INDEX_64I] => Ok(8),
            _ => Err(CusparseStatus::NotSupported.because("the indices must be all 32-bit or all 64-bit")),
        }
    }

    /// Reads the first `count` indices of `self.indices[array]`, each of which must be below `limit`.
    fn read(&self, memory: &FakeDeviceMemory, array: usize, count: usize, limit: usize) -> Result<Vec<usize>> {
        let (bytes, mut indices) = (self.index_bytes()?, Vec::new());
        for position in 0..count {
            let encoded = memory.slice(self.indices[array] + (position * bytes) as u64, bytes)?;
            let index = encoded
                .iter()
                .rev()
                .fold(-i64::from(encoded[bytes - 1] >> 7), |high, &byte| high << 8 | i64::from(byte));
            let index = usize::try_from(index - self.base).ok().filter(|&index| index < limit);
            indices.push(index.ok_or_else(|| CusparseStatus::ExecutionFailed.because("an index is out of range"))?);
        }
        Ok(indices)
    }

    /// The row and the column of each value.
    pub fn entries(&self, memory: &FakeDeviceMemory) -> Result<Vec<[usize; 2]>> {
        let rows = if self.format == SparseMatFormat::Coo {
            self.read(memory, 0, self.count, self.sizes[0])?
        } else {
            let offsets = self.read(memory, 0, self.sizes[0] + 1, self.count + 1)?;
            let are_valid = offsets.is_sorted() && (offsets[0], offsets[self.sizes[0]]) == (0, self.count);
            CusparseStatus::ExecutionFailed
                .unless(are_valid, "the offsets do not rise from 0 to the number of entries")?;
            offsets.windows(2).enumerate().flat_map(|(row, ends)| (ends[0]..ends[1]).map(move |_| row)).collect()
        };
        CusparseStatus::ExecutionFailed.unless(rows.is_sorted(), "COO must be sorted by rows")?;
        let (side, by_columns) = (self.side(), matches!(self.format, SparseMatFormat::Bsr { is_row_major: false, .. }));
        let block = |(row, column): (usize, usize)| {
            (0..side * side).map(move |offset| match by_columns {
                true => [row * side + offset % side, column * side + offset / side],
                false => [row * side + offset / side, column * side + offset % side],
            })
        };
        Ok(rows.into_iter().zip(self.read(memory, 1, self.count, self.sizes[1])?).flat_map(block).collect())
    }
}

fn create(
    handle: CusparseOut<usize>,
    format: SparseMatFormat,
    [rows, columns, count]: [i64; 3],
    [outer, inner, values]: [u64; 3],
    types: [u32; 2],
    base: u32,
    ty: u32,
) -> Result<()> {
    let (sizes, base) = ([size(rows)?, size(columns)?], i64::from(base));
    CusparseStatus::InvalidValue.unless(base <= 1, "no such index base")?;
    CusparseStatus::InvalidValue.unless(
        rows.checked_mul(columns).is_some_and(|cells| count <= cells),
        "the sizes overflow, or hold fewer entries",
    )?;
    let fits = [rows, columns, count].iter().all(|size| size + base <= i32::MAX.into());
    CusparseStatus::InvalidValue
        .unless(fits || !types.contains(&INDEX_32I), "the sizes are too large for 32-bit indices")?;
    let (count, values) = (size(count)?, DeviceValues::new(values, ty)?);
    descriptors::create(handle, SparseMatDescr { format, sizes, count, indices: [outer, inner], types, base, values })
}

#[unsafe(no_mangle)]
extern "C" fn cusparseCreateCoo(
    handle: CusparseOut<usize>,
    rows: i64,
    columns: i64,
    count: i64,
    row_indices: u64,
    column_indices: u64,
    values: u64,
    index_type: u32,
    base: u32,
    ty: u32,
) -> u32 {
    let (sizes, arrays) = ([rows, columns, count], [row_indices, column_indices, values]);
    status("cusparseCreateCoo", || create(handle, SparseMatFormat::Coo, sizes, arrays, [index_type; 2], base, ty))
}

#[unsafe(no_mangle)]
extern "C" fn cusparseCreateCsr(
    handle: CusparseOut<usize>,
    rows: i64,
    columns: i64,
    count: i64,
    offsets: u64,
    indices: u64,
    values: u64,
    offset_type: u32,
    index_type: u32,
    base: u32,
    ty: u32,
) -> u32 {
    let (sizes, arrays) = ([rows, columns, count], [offsets, indices, values]);
    status("cusparseCreateCsr", || {
        create(handle, SparseMatFormat::Csr, sizes, arrays, [offset_type, index_type], base, ty)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cusparseCreateBsr(
    handle: CusparseOut<usize>,
    rows: i64,
    columns: i64,
    count: i64,
    height: i64,
    width: i64,
    offsets: u64,
    indices: u64,
    values: u64,
    offset_type: u32,
    index_type: u32,
    base: u32,
    ty: u32,
    order: u32,
) -> u32 {
    status("cusparseCreateBsr", || {
        CusparseStatus::NotSupported.unless(super::version() >= 12100, "this version has no such function")?;
        CusparseStatus::InvalidValue.unless(height == width && height > 0, "the blocks must be square")?;
        CusparseStatus::NotSupported.unless(offset_type == index_type, "the two index types differ")?;
        let format = SparseMatFormat::Bsr { side: size(height)?, is_row_major: is_row_major(order)? };
        create(handle, format, [rows, columns, count], [offsets, indices, values], [index_type; 2], base, ty)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cusparseDestroySpMat(handle: usize) -> u32 {
    status("cusparseDestroySpMat", || descriptors::destroy::<SparseMatDescr>(handle))
}

#[unsafe(no_mangle)]
extern "C" fn cusparseSpMatGetSize(
    handle: usize,
    rows: CusparseOut<usize>,
    columns: CusparseOut<usize>,
    count: CusparseOut<usize>,
) -> u32 {
    status("cusparseSpMatGetSize", || {
        let matrix: SparseMatDescr = descriptors::get(handle)?;
        put(rows, matrix.shape()[0])?;
        put(columns, matrix.shape()[1])?;
        put(count, matrix.count * matrix.side().pow(2))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cusparseCsrSetPointers(handle: usize, offsets: u64, indices: u64, values: u64) -> u32 {
    status("cusparseCsrSetPointers", || {
        descriptors::change(handle, |matrix: &mut SparseMatDescr| {
            CusparseStatus::InvalidValue.unless(matrix.format == SparseMatFormat::Csr, "the matrix is not CSR")?;
            (matrix.indices, matrix.values) = ([offsets, indices], DeviceValues::new(values, matrix.values.ty as u32)?);
            Ok(())
        })?
    })
}
