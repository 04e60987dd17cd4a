//! A 2:4 matrix as the lanes of a warp hand it to `mma.sp`.
//!
//! It is cut into tiles of 16 rows and [`depth`] columns, and padded with zeros to [`ROWS`] rows. The tiles come in the order
//! of their rows and then their columns. Each has [`TILE_WORDS`] words: four of values for each lane, and then one of metadata
//! for each lane. With lane = 4g + t, word q of a lane's values is word `4 * (q / 2) + t` of the kept values of row
//! `g + 8 * (q % 2)`. A group of four columns has a nibble of metadata, with the places of its two values.

use sparsec_dialects::{Encoding, LevelKind, Number, Part, Scalar};

use crate::memory::fallible;
use crate::{Buffer, Result, Tensor};

/// What one warp multiplies at a time.
pub const ROWS: usize = 64;
pub const TILE_WORDS: usize = 5 * 32;

/// The places 0 and 1 in every group, as padding has.
const FIRST_TWO: u32 = 0x4444_4444;

/// The columns of a tile, which hold 32 bytes of kept values in each row.
pub fn depth(element: Scalar) -> usize {
    64 / element.bytes()
}

/// Whether the tensor cores take a matrix of this type.
pub fn suit(element: Scalar, encoding: &Encoding) -> bool {
    let wanted = [
        (0, Part::Whole, LevelKind::Dense),
        (1, Part::Quotient(4), LevelKind::Dense),
        (1, Part::Remainder(4), LevelKind::Structured(2)),
    ];
    matches!(element, Scalar::F16 | Scalar::BF16 | Scalar::I8)
        && encoding.levels().iter().map(|level| (level.dimension, level.part, level.kind)).eq(wanted)
        && encoding.fill == Number::ZERO
}

pub(super) fn of(matrix: &Tensor) -> Result<Buffer<'static>> {
    let (&[rows, columns], bytes) = (matrix.shape().try_into().expect("it is a matrix"), matrix.element().bytes());
    let (places, values) = (matrix.levels()[2].coordinates.as_ref().expect("it is 2:4"), matrix.values().as_bytes());
    let (groups, per_tile) = (columns.div_ceil(4), depth(matrix.element()) / 4);
    let across = groups.div_ceil(per_tile);
    let mut words = fallible::zeros::<u32>(rows.next_multiple_of(ROWS) / 16 * across * TILE_WORDS)?;
    words.chunks_mut(TILE_WORDS).for_each(|tile| tile[128..].fill(FIRST_TWO));
    for (row, group) in (0..rows).flat_map(|row| (0..groups).map(move |group| (row, group))) {
        let tile = &mut words[(row / 16 * across + group / per_tile) * TILE_WORDS..][..TILE_WORDS];
        let (first, own, g, half) = (2 * (row * groups + group), group % per_tile, row % 8, row % 16 / 8);
        let (word, shift) = (own * bytes / 2, 16 * (own * bytes % 2));
        // What is stored past the last column is padding, and may be anything.
        for entry in (0..2).filter(|entry| 4 * group + (places.index(first + entry) as usize) < columns) {
            let value = values[(first + entry) * bytes..][..bytes]
                .iter()
                .rev()
                .fold(0, |all, &byte| all << 8 | u32::from(byte));
            tile[4 * (4 * g + word % 4) + 2 * (word / 4) + half] |= value << (shift + 8 * bytes * entry);
        }

        // For 16-bit values the lanes t = 0 and 1 each have four groups of both rows. For bytes, each lane has eight of one.
        let (t, nibble) = if bytes == 2 { (own / 4, 4 * half + own % 4) } else { (2 * (own / 8) + half, own % 8) };
        let (metadata, own) = (&mut tile[128 + 4 * g + t], places.index(first) + 4 * places.index(first + 1));
        *metadata = *metadata & !(0xf << (4 * nibble)) | (own as u32) << (4 * nibble);
    }
    Ok(Buffer::from_vec(words))
}
