//! What the host does to a sparse matrix before tiles see it: dealing it into buckets, or numbering its entries.

use sparsec_dialects::{Encoding, Scalar, TensorType};
use sparsec_runtime::memory::fallible;
use sparsec_runtime::{Buffer, Entries, Tensor};

use super::{Trouble, trouble};

/// The 16-bit words that head a bucket: 9 and 5 for each of 6 workers where blocks are single entries, and else 7.
const HEADER_WORDS: [u64; 2] = [7, 39];

/// The size of a bucket for `capacity` blocks of this `area`, from up to this many `rows` of blocks. Beside its values,
/// a block takes one word, and a row two.
pub fn bucket_bytes(capacity: u64, area: u64, element: Scalar, rows: u64) -> u64 {
    let words = HEADER_WORDS[usize::from(area == 1)] + capacity + 2 * rows.min(capacity);
    capacity.saturating_mul(area).saturating_mul(element.bytes() as u64).saturating_add(2 * words)
}

/// How a matrix is cut into parts, and the buckets that each part owns.
pub struct Dealing {
    pub size: [u64; 2],
    pub each: u64,
    pub capacity: u64,
}

impl Dealing {
    pub fn bucket_bytes(&self, ty: &TensorType) -> u64 {
        let [height, width] = [1, 2].map(|dimension| ty.encoding.block(dimension));
        bucket_bytes(self.capacity, height * width, ty.element, (self.size[0] / height).div_ceil(self.each))
    }

    /// The tensor of buckets, and the most parts that a block has passed on by. A part's blocks fill its own buckets
    /// in turn. What is left over goes to the next part with room: along the same rows first, and then down.
    pub fn deal(&self, matrix: &Tensor, ty: &TensorType) -> Trouble<(Tensor<'static>, u64)> {
        let (shape, sides) = (ty.expect_fixed_shape(), [1, 2].map(|dimension| ty.encoding.block(dimension)));
        let parts = [0, 1].map(|axis| (shape[axis + 1] as u64).div_ceil(self.size[axis]).max(1));
        let Entries { coordinates, values, .. } = matrix.entries()?;
        let part_of =
            |entry: usize| coordinates[0][entry] / self.size[0] * parts[1] + coordinates[1][entry] / self.size[1];
        let key = |entry: usize| (part_of(entry), coordinates[0][entry] / sides[0], coordinates[1][entry] / sides[1]);
        let mut order = fallible::collect((0..values.len()).map(|entry| (key(entry), entry)))?;
        order.sort_unstable();
        let mut waiting: Vec<Vec<&[_]>> = vec![Vec::new(); (parts[0] * parts[1]) as usize];
        order.chunk_by(|left, right| left.0 == right.0).for_each(|block| waiting[block[0].0.0 as usize].push(block));
        let (blocks, room) =
            (waiting.iter().map(Vec::len).sum::<usize>() as u64, self.capacity.saturating_mul(shape[0] as u64));
        if blocks > room {
            return trouble(format!(
                "the matrix has {blocks} blocks, but the buckets hold {room}; compile for a higher `max_density`"
            ));
        }

        let (mut buckets, mut filled) = (fallible::zeros::<u64>(values.len())?, vec![0; waiting.len()]);
        let (most, mut distance) = ((self.capacity * self.each) as usize, 0);
        while waiting.iter().any(|blocks| !blocks.is_empty()) {
            for (part, blocks) in waiting.iter_mut().enumerate() {
                let host = (part as u64 / parts[1] + distance / parts[1]) % parts[0] * parts[1]
                    + (part as u64 + distance) % parts[1];
                let count = &mut filled[host as usize];
                for block in blocks.drain(..blocks.len().min(most - *count)) {
                    block
                        .iter()
                        .for_each(|&(_, entry)| buckets[entry] = host * self.each + *count as u64 / self.capacity);
                    *count += 1;
                }
            }
            distance += 1;
        }
        let coordinates = [buckets].into_iter().chain(coordinates.iter().cloned()).collect();
        Ok((Entries { shape, coordinates, values }.into_tensor(&ty.encoding)?, distance.saturating_sub(1)))
    }
}

/// A matrix of type `ty` in which each entry has a column of its own, and the old column of each.
pub fn number(matrix: &Tensor, ty: &TensorType) -> Trouble<[Tensor<'static>; 2]> {
    let (shape, by_rows) = (ty.expect_fixed_shape(), Encoding::built_in("dcsr", 2).expect("it is built in"));
    let Entries { mut coordinates, values, .. } = matrix.entries()?.into_tensor(&by_rows)?.entries()?;
    if values.len() > shape[1] || i32::try_from(matrix.shape()[1]).is_err() {
        let (entries, columns, room) = (values.len(), matrix.shape()[1], shape[1]);
        return trouble(format!(
            "the matrix has {entries} entries and {columns} columns; the limits are {room} and 2^31"
        ));
    }
    let mut columns = fallible::zeros::<i32>(shape[1])?;
    for (entry, (column, old)) in coordinates[1].iter_mut().zip(&mut columns).enumerate() {
        *old = std::mem::replace(column, entry as u64) as i32;
    }
    let columns = Tensor::dense(&shape[1..], Buffer::from_vec(columns))?;
    Ok([Entries { shape, coordinates, values }.into_tensor(&ty.encoding)?, columns])
}
