//! Packs a matrix whose diagonals are nearly full as `dia`, which stores one coordinate for each diagonal.
//!
//! Each diagonal has a value for every column. Below, `_` is padding outside the matrix and `0` is a hole.
//!
//! ```text
//! a b . .
//! . c d .   ->  coordinates  4        5
//! . . e .       values       a c e f  _ b d 0
//! . . . f
//! ```

use sparsec_dialects::IndexWidth;

use super::layout::{PackedLayout, SourcesBuilder, compressed_level};
use crate::Result;
use crate::analysis::diagonals::{OccupiedDiagonals, diagonal_coordinate, diagonal_length};
use crate::tensor::buffer::BufferMut;
use crate::tensor::buffer::indices::{self, StoredIndex, for_index, for_value_position};
use crate::tensor::rows::RowPattern;

/// With more values than this for every ten entries, holes and padding cost more than the coordinates that are saved.
const MAX_VALUES_PER_TEN_ENTRIES: usize = 13;

#[derive(Debug)]
pub struct DiagonalPacking {
    /// The coordinate of each stored diagonal, ascending.
    pub coordinates: Vec<usize>,
    /// The number of values, including holes and padding.
    pub value_count: usize,
    pub has_holes: bool,
    pub coordinate_width: IndexWidth,
}

impl DiagonalPacking {
    /// Returns `None` if the packing would store too many values that are not entries.
    pub fn choose(pattern: &RowPattern) -> Result<Option<DiagonalPacking>> {
        let shape @ [row_count, column_count] = pattern.shape.map(|size| size as usize);
        let max_diagonals = pattern.entry_count() * MAX_VALUES_PER_TEN_ENTRIES / 10 / column_count;
        let Some(diagonals) = OccupiedDiagonals::at_most(max_diagonals, pattern)? else { return Ok(None) };
        let coordinates = diagonals.into_coordinates()?;
        let element_count: usize = coordinates.iter().map(|&coordinate| diagonal_length(coordinate, shape)).sum();
        Ok(Some(DiagonalPacking {
            value_count: coordinates.len() * column_count,
            coordinates,
            has_holes: element_count > pattern.entry_count(),
            coordinate_width: IndexWidth::default_for((row_count + column_count - 1) as u64),
        }))
    }

    pub fn lay_out(&self, pattern: &RowPattern) -> Result<PackedLayout> {
        let [row_count, column_count] = pattern.shape.map(|size| size as usize);
        // Indexed by a diagonal's coordinate: where its values start.
        let mut value_starts = BufferMut::<usize>::zeroed(row_count + column_count)?;
        for (position, &coordinate) in self.coordinates.iter().enumerate() {
            value_starts[coordinate] = position * column_count;
        }
        let position_type = pattern.value_position_width().scalar();
        let sources = for_index!(pattern.columns.scalar(), C => for_value_position!(position_type, P => {
            let columns = pattern.columns.typed::<C>();
            let mut sources = SourcesBuilder::<P>::new(pattern, self.value_count)?;
            for row in 0..row_count {
                for entry in pattern.row(row) {
                    let column = columns[entry].widen() as usize;
                    sources.set(value_starts[diagonal_coordinate(row, column, row_count)] + column, entry);
                }
            }
            sources.finish()
        }));
        let coordinates = self.coordinates.iter().map(|&coordinate| coordinate as u64);
        let arrays = compressed_level(&[0, coordinates.len()], indices::store(coordinates, self.coordinate_width)?)?;
        Ok(PackedLayout { arrays, sources: Some(sources), row_order: None })
    }
}
