//! Packs a matrix whose blocks are all full as `bsr`, which stores one coordinate for each block and not each entry.
//!
//! ```text
//! . . a b       positions    0 1
//! . . c d   ->  coordinates  1
//!               values       a b c d
//! ```

use sparsec_dialects::IndexWidth;

use super::layout::{PackedLayout, SourcesBuilder, compressed_level};
use crate::Result;
use crate::analysis::blocks::FullBlocks;
use crate::memory::fallible;
use crate::tensor::buffer::indices::{self, StoredIndex, for_index, for_value_position};
use crate::tensor::rows::RowPattern;

/// The number of values in the packing, including the padding of blocks that cross the edge of the matrix.
pub fn value_count(blocks: &FullBlocks) -> usize {
    blocks.count * blocks.height * blocks.width
}

pub fn coordinate_width(pattern: &RowPattern, blocks: &FullBlocks) -> IndexWidth {
    indices::narrowest_coordinate_width((pattern.shape[1] as usize).div_ceil(blocks.width))
}

pub fn lay_out(pattern: &RowPattern, blocks: &FullBlocks) -> Result<PackedLayout> {
    let (height, width, row_count) = (blocks.height, blocks.width, pattern.shape[0] as usize);
    let mut starts = fallible::with_capacity(row_count.div_ceil(height) + 1)?;
    let mut coordinates = fallible::with_capacity(blocks.count)?;
    for_index!(pattern.columns.scalar(), C => {
        for row in (0..row_count).step_by(height) {
            starts.push(coordinates.len());
            let columns = &pattern.columns.typed::<C>()[pattern.row(row)];
            coordinates.extend(columns.iter().step_by(width).map(|column| column.widen() / width as u64));
        }
    });
    starts.push(coordinates.len());

    let sources = for_value_position!(pattern.value_position_width().scalar(), P => {
        let mut sources = SourcesBuilder::<P>::new(pattern, value_count(blocks))?;
        for row in 0..row_count {
            let row_start = (starts[row / height] * height + row % height) * width;
            let entries = pattern.row(row);
            for (block, first) in entries.clone().step_by(width).enumerate() {
                for (column_in_block, entry) in (first..entries.end.min(first + width)).enumerate() {
                    sources.set(row_start + block * height * width + column_in_block, entry);
                }
            }
        }
        sources.finish()
    });
    let coordinates = indices::store(coordinates.into_iter(), coordinate_width(pattern, blocks))?;
    Ok(PackedLayout { arrays: compressed_level(&starts, coordinates)?, sources: Some(sources), row_order: None })
}
