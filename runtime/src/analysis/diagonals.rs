//! Which diagonals of a matrix hold entries, which decides whether `dia` would store it well.
//!
//! A diagonal is named by its coordinate in `dia`, `column - row + row_count`, which is never negative.

use crate::Result;
use crate::memory::fallible;
use crate::tensor::buffer::BufferMut;
use crate::tensor::buffer::indices::{StoredIndex, for_index};
use crate::tensor::rows::RowPattern;

/// A flag for every diagonal may take this many bytes more than a list with a coordinate for every entry.
const FLAG_ALLOWANCE_BYTES: u64 = 1 << 16;

/// The set of diagonals that hold an entry.
pub enum OccupiedDiagonals {
    /// A flag for every diagonal of the matrix, and the number of flags that are set.
    Flags { is_occupied: BufferMut<bool>, count: usize },
    /// The coordinates in ascending order, for a matrix that has far more diagonals than entries.
    Sorted(Vec<usize>),
}

impl OccupiedDiagonals {
    pub fn of(pattern: &RowPattern) -> Result<OccupiedDiagonals> {
        Ok(OccupiedDiagonals::at_most(usize::MAX, pattern)?.expect("no count exceeds this limit"))
    }

    /// Returns `None` if more than `limit` diagonals hold entries. In an irregular matrix, a few rows show that.
    pub fn at_most(limit: usize, pattern: &RowPattern) -> Result<Option<OccupiedDiagonals>> {
        if limit == 0 && pattern.entry_count() > 0 {
            return Ok(None);
        }
        for_index!(pattern.columns.scalar(), C => find_diagonals(pattern, pattern.columns.typed::<C>(), limit))
    }

    pub fn count(&self) -> usize {
        match self {
            OccupiedDiagonals::Flags { count, .. } => *count,
            OccupiedDiagonals::Sorted(coordinates) => coordinates.len(),
        }
    }

    /// The coordinates of the diagonals, in ascending order.
    pub fn into_coordinates(self) -> Result<Vec<usize>> {
        match self {
            OccupiedDiagonals::Flags { is_occupied, .. } => fallible::true_indices(&is_occupied),
            OccupiedDiagonals::Sorted(coordinates) => Ok(coordinates),
        }
    }
}

/// The coordinate of the diagonal through an element.
#[inline]
pub fn diagonal_coordinate(row: usize, column: usize, row_count: usize) -> usize {
    column + row_count - row
}

/// The number of elements that the diagonal with this coordinate has inside the matrix.
pub fn diagonal_length(coordinate: usize, [row_count, column_count]: [usize; 2]) -> usize {
    coordinate.min(column_count) - coordinate.saturating_sub(row_count)
}

fn find_diagonals<C: StoredIndex>(
    pattern: &RowPattern,
    columns: &[C],
    limit: usize,
) -> Result<Option<OccupiedDiagonals>> {
    let [row_count, column_count] = pattern.shape;
    let rows = pattern.nonempty_rows().map(|(row, entries)| {
        let diagonal = move |column: &C| diagonal_coordinate(row as usize, column.widen() as usize, row_count as usize);
        columns[entries].iter().map(diagonal)
    });
    let list_bytes = (columns.len() * size_of::<usize>()) as u64;
    if row_count + column_count > list_bytes + FLAG_ALLOWANCE_BYTES {
        let mut coordinates = fallible::with_capacity(columns.len())?;
        coordinates.extend(rows.flatten());
        coordinates.sort_unstable();
        coordinates.dedup();
        return Ok((coordinates.len() <= limit).then_some(OccupiedDiagonals::Sorted(coordinates)));
    }
    let (mut is_occupied, mut count) = (BufferMut::<bool>::zeroed((row_count + column_count) as usize)?, 0);
    let flags = &mut *is_occupied;
    for diagonals in rows {
        count += diagonals.map(|diagonal| usize::from(!std::mem::replace(&mut flags[diagonal], true))).sum::<usize>();
        if count > limit {
            return Ok(None);
        }
    }
    Ok(Some(OccupiedDiagonals::Flags { is_occupied, count }))
}
