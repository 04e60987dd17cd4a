//! Packs a matrix as `csr` with its rows sorted by length.
//!
//! Most of a short row's cost is the mispredicted branch that ends its loop. With rows of equal length side by side,
//! the processor predicts that branch.
//!
//! ```text
//! row 0: a b c        row 1: d
//! row 1: d       ->   row 3: g
//! row 2: e f          row 2: e f
//! row 3: g            row 0: a b c
//! ```

use super::layout::{PackedLayout, SourcesBuilder, compressed_level};
use crate::analysis::row_lengths::count_length_changes;
use crate::memory::fallible;
use crate::tensor::buffer::BufferMut;
use crate::tensor::buffer::indices::{for_index, for_value_position};
use crate::tensor::rows::RowPattern;
use crate::{Result, Tensor};

/// Rows are sorted only within windows of this many rows, which keeps the locality of the original order.
const WINDOW_ROWS: usize = 4096;

/// From this mean number of entries in a row, the mispredicted branch at its end hardly matters.
const LONG_ROW: usize = 64;

/// Rows shorter than this are sorted by a counting sort, and the few longer ones by comparison.
const MAX_COUNTED_LENGTH: usize = 255;

/// Whether the rows are short, and more than a quarter of them differ in length from the row before.
pub fn is_worthwhile(pattern: &RowPattern) -> bool {
    let row_count = pattern.shape[0] as usize;
    u32::try_from(row_count).is_ok()
        && pattern.entry_count() < LONG_ROW * row_count
        && 4 * count_length_changes(pattern) > row_count - 1
}

pub fn lay_out(pattern: &RowPattern) -> Result<PackedLayout> {
    let order = order_by_length(pattern)?;
    let mut starts = fallible::with_capacity(order.len() + 1)?;
    let position_type = pattern.value_position_width().scalar();
    let (columns, sources) = for_index!(pattern.columns.scalar(), C => for_value_position!(position_type, P => {
        let (original_columns, mut destination) = (pattern.columns.typed::<C>(), 0);
        let mut columns = BufferMut::<C>::zeroed(pattern.entry_count())?;
        let mut sources = SourcesBuilder::<P>::new(pattern, pattern.entry_count())?;
        for &row in order.iter() {
            starts.push(destination);
            for entry in pattern.row(row as usize) {
                columns[destination] = original_columns[entry];
                sources.set(destination, entry);
                destination += 1;
            }
        }
        starts.push(destination);
        (columns.freeze(), sources.finish())
    }));
    let row_order = Tensor::dense(&[order.len()], order.freeze())?;
    Ok(PackedLayout { arrays: compressed_level(&starts, columns)?, sources: Some(sources), row_order: Some(row_order) })
}

/// The rows of each window, from the shortest to the longest. The sort is stable.
fn order_by_length(pattern: &RowPattern) -> Result<BufferMut<u32>> {
    let mut order = BufferMut::<u32>::zeroed(pattern.shape[0] as usize)?;
    let bucket = |row| pattern.row(row).len().min(MAX_COUNTED_LENGTH);
    for (first_row, window) in (0..).step_by(WINDOW_ROWS).zip(order.chunks_mut(WINDOW_ROWS)) {
        let rows = first_row..first_row + window.len();
        let mut cursors = [0; MAX_COUNTED_LENGTH + 2];
        rows.clone().for_each(|row| cursors[bucket(row) + 1] += 1);
        (0..MAX_COUNTED_LENGTH).for_each(|length| cursors[length + 1] += cursors[length]);
        let first_long = cursors[MAX_COUNTED_LENGTH];
        for row in rows {
            window[cursors[bucket(row)]] = row as u32;
            cursors[bucket(row)] += 1;
        }
        window[first_long..].sort_unstable_by_key(|&row| (pattern.row(row as usize).len(), row));
    }
    Ok(order)
}
