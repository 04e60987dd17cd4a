//! Packs a matrix whose blocks are full, or nearly so, as `bsr`, which stores one coordinate for each block and not
//! each entry. Below, `0` is a hole.
//!
//! ```text
//! . . a b       positions    0 1
//! . . c .   ->  coordinates  1
//!               values       a b c 0
//! ```

use sparsec_dialects::IndexWidth;

use super::layout::{PackedLayout, SourcesBuilder, compressed_level};
use crate::Result;
use crate::analysis::blocks::StoredBlocks;
use crate::memory::fallible;
use crate::tensor::buffer::indices::{self, StoredIndex, for_index, for_value_position};
use crate::tensor::rows::RowPattern;

/// The number of values in the packing, including holes and the padding of blocks that cross the edge of the matrix.
pub fn value_count(blocks: &StoredBlocks) -> usize {
    blocks.count * blocks.height * blocks.width
}

pub fn coordinate_width(pattern: &RowPattern, blocks: &StoredBlocks) -> IndexWidth {
    indices::narrowest_coordinate_width((pattern.shape[1] as usize).div_ceil(blocks.width))
}

pub fn lay_out(pattern: &RowPattern, blocks: &StoredBlocks) -> Result<PackedLayout> {
    let (height, width, row_count) = (blocks.height, blocks.width as u64, pattern.shape[0] as usize);
    let mut starts = fallible::with_capacity(row_count.div_ceil(height) + 1)?;
    let (mut coordinates, mut band) = (fallible::with_capacity(blocks.count)?, Vec::new());
    let position_type = pattern.value_position_width().scalar();
    let sources = for_index!(pattern.columns.scalar(), C => for_value_position!(position_type, P => {
        let columns = pattern.columns.typed::<C>();
        let mut sources = SourcesBuilder::<P>::new(pattern, value_count(blocks))?;
        for first_row in (0..row_count).step_by(height) {
            let rows = first_row..row_count.min(first_row + height);
            band.clear();
            for row in rows.clone().filter(|&row| row == first_row || columns[pattern.row(row)] != columns[pattern.row(row - 1)]) {
                fallible::extend(&mut band, columns[pattern.row(row)].iter().map(|column| column.widen() / width))?;
            }
            band.sort_unstable();
            band.dedup();
            for row in rows {
                let mut block = 0;
                for entry in pattern.row(row) {
                    let column = columns[entry].widen();
                    while (band[block] + 1) * width <= column {
                        block += 1;
                    }
                    let row_start = ((coordinates.len() + block) * height + row - first_row) * blocks.width;
                    sources.set(row_start + (column - band[block] * width) as usize, entry);
                }
            }
            starts.push(coordinates.len());
            coordinates.extend_from_slice(&band);
        }
        sources.finish()
    }));
    starts.push(coordinates.len());
    let coordinates = indices::store(coordinates.into_iter(), coordinate_width(pattern, blocks))?;
    Ok(PackedLayout { arrays: compressed_level(&starts, coordinates)?, sources: Some(sources), row_order: None })
}
