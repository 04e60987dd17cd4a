//! The two ways in which the host rearranges a sparse matrix before tiles see it.
//!
//! For an IPU, `tile.buckets` packs the entries into *buckets* of a fixed size, so that one compiled program works for
//! any pattern. The matrix is cut into equal parts, each part owns some buckets, and entries that do not fit overflow
//! into the buckets of other parts.
//!
//! For a SparseCore, `tile.number` gives each entry a column of its own, so that a stream can gather one dense row for
//! each entry.

use sparsec_dialects::{Encoding, Scalar, TensorType};
use sparsec_runtime::memory::fallible;
use sparsec_runtime::{Buffer, Entries, Error, Result, Tensor};

/// The 16-bit words in the header of a bucket of blocks.
const BLOCK_HEADER_WORDS: u64 = 7;

/// The 16-bit words in the header of a bucket of single entries: 9, and 5 for each of a tile's 6 workers.
const ENTRY_HEADER_WORDS: u64 = 39;

/// The size of a bucket for `capacity` blocks of `area` entries each, which come from at most `rows` rows of blocks.
/// Besides its values, each block takes one 16-bit word, and each row two.
pub fn bucket_bytes(capacity: u64, area: u64, element: Scalar, rows: u64) -> u64 {
    let header = if area == 1 { ENTRY_HEADER_WORDS } else { BLOCK_HEADER_WORDS };
    let words = header + capacity + 2 * rows.min(capacity);
    capacity.saturating_mul(area).saturating_mul(element.bytes() as u64).saturating_add(2 * words)
}

/// How a matrix is cut into parts, and the buckets that each part owns.
pub struct BucketLayout {
    /// The rows and columns of each part.
    pub part_shape: [u64; 2],
    pub buckets_per_part: u64,
    /// How many blocks a bucket holds. In a format without blocks, each entry is one.
    pub capacity: u64,
}

impl BucketLayout {
    pub fn bucket_bytes(&self, ty: &TensorType) -> u64 {
        let [height, width] = [1, 2].map(|dimension| ty.encoding.block(dimension));
        bucket_bytes(
            self.capacity,
            height * width,
            ty.element,
            (self.part_shape[0] / height).div_ceil(self.buckets_per_part),
        )
    }

    /// Packs `matrix` into buckets. Returns a tensor of type `ty`, whose first dimension is the bucket, and the
    /// farthest that any block has been passed on, counted in parts.
    ///
    /// A part's blocks fill its own buckets in turn. Blocks that are left over go to the next part that has room: first
    /// among the parts for the same rows, and then those further down.
    pub fn fill_buckets(&self, matrix: &Tensor, ty: &TensorType) -> Result<(Tensor<'static>, u64)> {
        let (shape, sides) = (ty.expect_fixed_shape(), [1, 2].map(|dimension| ty.encoding.block(dimension)));
        let parts = [0, 1].map(|axis| (shape[axis + 1] as u64).div_ceil(self.part_shape[axis]).max(1));
        let Entries { coordinates, values, .. } = matrix.entries()?;
        let part_of = |entry: usize| {
            coordinates[0][entry] / self.part_shape[0] * parts[1] + coordinates[1][entry] / self.part_shape[1]
        };
        let key = |entry: usize| (part_of(entry), coordinates[0][entry] / sides[0], coordinates[1][entry] / sides[1]);
        let mut order = fallible::collect((0..values.len()).map(|entry| (key(entry), entry)))?;
        order.sort_unstable();
        let mut unplaced: Vec<Vec<&[_]>> = vec![Vec::new(); (parts[0] * parts[1]) as usize];
        order.chunk_by(|left, right| left.0 == right.0).for_each(|block| unplaced[block[0].0.0 as usize].push(block));
        let (blocks, total_capacity) =
            (unplaced.iter().map(Vec::len).sum::<usize>() as u64, self.capacity.saturating_mul(shape[0] as u64));
        if blocks > total_capacity {
            return Err(Error::limit(format!(
                "the matrix has {blocks} blocks, but the buckets hold {total_capacity}; \
                 compile for a higher `max_density`"
            )));
        }

        let (mut buckets, mut filled) = (fallible::zeros::<u64>(values.len())?, vec![0; unplaced.len()]);
        let (part_capacity, mut distance) = ((self.capacity * self.buckets_per_part) as usize, 0);
        while unplaced.iter().any(|blocks| !blocks.is_empty()) {
            for (part, blocks) in unplaced.iter_mut().enumerate() {
                let receiver = (part as u64 / parts[1] + distance / parts[1]) % parts[0] * parts[1]
                    + (part as u64 + distance) % parts[1];
                let count = &mut filled[receiver as usize];
                for block in blocks.drain(..blocks.len().min(part_capacity - *count)) {
                    block.iter().for_each(|&(_, entry)| {
                        buckets[entry] = receiver * self.buckets_per_part + *count as u64 / self.capacity
                    });
                    *count += 1;
                }
            }
            distance += 1;
        }
        let coordinates = [buckets].into_iter().chain(coordinates.iter().cloned()).collect();
        Ok((Entries { shape, coordinates, values }.into_tensor(&ty.encoding)?, distance.saturating_sub(1)))
    }
}

/// Moves each entry of `matrix` to a column of its own, numbered in row-major order. Returns that matrix, of type `ty`,
/// and a vector of each entry's original column.
pub fn number_entries(matrix: &Tensor, ty: &TensorType) -> Result<[Tensor<'static>; 2]> {
    let (shape, by_rows) = (ty.expect_fixed_shape(), Encoding::built_in("dcsr", 2).expect("it is built in"));
    let Entries { mut coordinates, values, .. } = matrix.entries()?.into_tensor(&by_rows)?.entries()?;
    if values.len() > shape[1] || i32::try_from(matrix.shape()[1]).is_err() {
        let (entries, columns, total_capacity) = (values.len(), matrix.shape()[1], shape[1]);
        return Err(Error::limit(format!(
            "the matrix has {entries} entries and {columns} columns; the limits are {total_capacity} and 2^31"
        )));
    }
    let mut columns = fallible::zeros::<i32>(shape[1])?;
    for (entry, (column, old)) in coordinates[1].iter_mut().zip(&mut columns).enumerate() {
        *old = std::mem::replace(column, entry as u64) as i32;
    }
    let columns = Tensor::dense(&shape[1..], Buffer::from_vec(columns))?;
    Ok([Entries { shape, coordinates, values }.into_tensor(&ty.encoding)?, columns])
}
