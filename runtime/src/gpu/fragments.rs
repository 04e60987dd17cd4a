//! Rearranges a 2:4 matrix into *fragments*: the words that each lane of a warp passes to the tensor cores' `mma.sp`
//! instruction. With this done once on the host, a kernel fetches its operands with plain contiguous loads.
//!
//! The matrix is padded with zeros, and cut into tiles of 16 rows and [`depth`] columns,
//! which are stored in row-major order. A tile has [`TILE_WORDS`] 32-bit words: four words of values for each of the 32
//! lanes, and then one word of metadata for each lane.
//!
//! Write a lane's index as `4 * g + t`, as the PTX ISA does. Then word `q` of its values is word `4 * (q / 2) + t` of
//! the stored values of the tile's row `g + 8 * (q % 2)`. Each group of four columns has four bits of metadata, which
//! give the columns of its two stored values within the group.

use sparsec_dialects::{Encoding, LevelKind, Number, Part, Scalar};

use crate::memory::fallible;
use crate::{Buffer, Result, Tensor};

/// The most rows, and the most tiles across, that a kernel copies at a time. The matrix is padded to multiples of
/// these.
const ROWS: usize = 256;
pub const TILES_IN_A_GROUP: usize = 4;
/// The words of a tile that hold values, and all its words.
pub const VALUE_WORDS: usize = 4 * 32;
pub const TILE_WORDS: usize = VALUE_WORDS + 32;

/// The metadata for padding: it selects columns 0 and 1 in every group.
const FIRST_TWO: u32 = 0x4444_4444;

/// How many columns a tile has: enough that each row holds 32 bytes of stored values.
pub fn depth(element: Scalar) -> usize {
    64 / element.bytes()
}

/// Whether the tensor cores can multiply by a sparse matrix with this element type and encoding.
pub fn is_supported(element: Scalar, encoding: &Encoding) -> bool {
    let wanted = [
        (0, Part::Whole, LevelKind::Dense),
        (1, Part::Quotient(4), LevelKind::Dense),
        (1, Part::Remainder(4), LevelKind::Structured(2)),
    ];
    matches!(element, Scalar::F16 | Scalar::BF16 | Scalar::I8)
        && encoding.levels().iter().map(|level| (level.dimension, level.part, level.kind)).eq(wanted)
        && encoding.fill == Number::ZERO
}

/// Builds the fragments of a matrix that [`is_supported`] accepts.
pub(super) fn rearrange(matrix: &Tensor) -> Result<Buffer<'static>> {
    let (&[rows, columns], bytes) = (matrix.shape().try_into().expect("it is a matrix"), matrix.element().bytes());
    let (coordinates, values) =
        (matrix.levels()[2].coordinates.as_ref().expect("it is 2:4"), matrix.values().as_bytes());
    let (groups, groups_per_tile) = (columns.div_ceil(4), depth(matrix.element()) / 4);
    let tiles_across = groups.div_ceil(groups_per_tile).next_multiple_of(TILES_IN_A_GROUP);
    let mut words = fallible::zeros::<u32>(rows.next_multiple_of(ROWS) / 16 * tiles_across * TILE_WORDS)?;
    words.chunks_mut(TILE_WORDS).for_each(|tile| tile[VALUE_WORDS..].fill(FIRST_TWO));
    for (row, group) in (0..rows).flat_map(|row| (0..groups).map(move |group| (row, group))) {
        let tile = &mut words[(row / 16 * tiles_across + group / groups_per_tile) * TILE_WORDS..][..TILE_WORDS];
        let (first, group_in_tile, g, half) =
            (2 * (row * groups + group), group % groups_per_tile, row % 8, row % 16 / 8);
        let (word, shift) = (group_in_tile * bytes / 2, 16 * (group_in_tile * bytes % 2));
        // What is stored past the last column is padding, and may be anything.
        for entry in (0..2).filter(|entry| 4 * group + (coordinates.index(first + entry) as usize) < columns) {
            let value = values[(first + entry) * bytes..][..bytes]
                .iter()
                .rev()
                .fold(0, |bits, &byte| bits << 8 | u32::from(byte));
            tile[4 * (4 * g + word % 4) + 2 * (word / 4) + half] |= value << (shift + 8 * bytes * entry);
        }

        // For 16-bit values, lanes `t` = 0 and 1 each hold the metadata of four groups in both of the rows `g` and `g +
        // 8`. For 8-bit values, each lane holds that of eight groups in one row.
        let (t, nibble) = if bytes == 2 {
            (group_in_tile / 4, 4 * half + group_in_tile % 4)
        } else {
            (2 * (group_in_tile / 8) + half, group_in_tile % 8)
        };
        let (metadata, selectors) =
            (&mut tile[VALUE_WORDS + 4 * g + t], coordinates.index(first) + 4 * coordinates.index(first + 1));
        *metadata = *metadata & !(0xf << (4 * nibble)) | (selectors as u32) << (4 * nibble);
    }
    Ok(Buffer::from_vec(words))
}
