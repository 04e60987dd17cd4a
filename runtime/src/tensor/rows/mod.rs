//! A row-by-row view of any tensor, so that analysis, repacking, pruning and pictures need not know its format.
//!
//! The tensor is seen as a matrix: its last dimension gives the columns, and the other dimensions, flattened in
//! row-major order, give the rows. The entries are its stored entries, or the non-zeros of a dense tensor. They are
//! numbered from 0 in row-major order.
//!
//! The view is laid out as CSR where there are enough entries to pay for an array over all rows, and otherwise as DCSR,
//! which lists only the rows that have entries. Its memory therefore follows the entries and not the shape.

mod build;

use std::ops::{Deref, Range};

use sparsec_dialects::IndexWidth;

use super::buffer::indices;
use crate::{Buffer, Result, Tensor};

/// With more rows than this for each entry, an array over all rows would dwarf the entries.
const MAX_ROWS_PER_ENTRY: u64 = 4;

/// Whether an array with an element for each row would stay in proportion to the entries. False if there is no entry.
pub fn can_list_every_row(row_count: u64, entry_count: usize) -> bool {
    entry_count > 0 && row_count.div_ceil(MAX_ROWS_PER_ENTRY) <= entry_count as u64
}

/// Where the entries of a tensor lie, row by row.
///
/// Whenever [`can_list_every_row`] holds, every row is listed, so a row's index in the list is its coordinate.
#[derive(Debug)]
pub struct RowPattern<'a> {
    /// The numbers of rows and of columns.
    pub shape: [u64; 2],
    /// The coordinates of the rows that have entries, ascending. `None` if every row is listed, even the empty ones.
    listed_rows: Option<Vec<u64>>,
    /// The first entry of each listed row, followed by the number of entries.
    starts: Vec<usize>,
    /// The column of each entry.
    pub columns: Buffer<'a>,
    /// The position of each entry's value in the tensor's array of values. `None` if that array holds exactly the
    /// entries, in row-major order.
    value_positions: Option<Buffer<'static>>,
}

impl RowPattern<'_> {
    pub fn entry_count(&self) -> usize {
        self.columns.len()
    }

    pub fn lists_every_row(&self) -> bool {
        self.listed_rows.is_none()
    }

    /// The first entry of each listed row, followed by the number of entries.
    pub fn starts(&self) -> &[usize] {
        &self.starts
    }

    /// The entries of the listed row with this index.
    #[inline]
    pub fn row(&self, row_index: usize) -> Range<usize> {
        self.starts[row_index]..self.starts[row_index + 1]
    }

    /// The index in the list of the row with this coordinate, or `None` if that row is not listed.
    #[inline]
    pub fn row_index(&self, row: u64) -> Option<usize> {
        match &self.listed_rows {
            None => Some(row as usize),
            Some(rows) => rows.binary_search(&row).ok(),
        }
    }

    /// The coordinate and the entries of each row that has any.
    #[inline]
    pub fn nonempty_rows(&self) -> impl Iterator<Item = (u64, Range<usize>)> {
        let coordinate = |row_index: usize| self.listed_rows.as_ref().map_or(row_index as u64, |rows| rows[row_index]);
        let ranges = self.starts.windows(2).map(|pair| pair[0]..pair[1]).enumerate();
        ranges
            .filter(|(_, entries)| !entries.is_empty())
            .map(move |(row_index, entries)| (coordinate(row_index), entries))
    }

    /// Cuts the matrix into bands of `height` rows. Yields the index and the entries of each band that has any.
    #[inline]
    pub fn bands(&self, height: u64) -> impl Iterator<Item = (u64, Range<usize>)> {
        let (listed_count, mut first) = (self.starts.len() - 1, 0);
        let next_band = move || {
            if first == listed_count {
                return None;
            }
            let (band, row_count) = match &self.listed_rows {
                None => (first as u64 / height, (height as usize).min(listed_count - first)),
                Some(rows) => {
                    let band = rows[first] / height;
                    (band, rows[first..].iter().take_while(|&&row| row < (band + 1) * height).count())
                }
            };
            let entries = self.starts[first]..self.starts[first + row_count];
            first += row_count;
            Some((band, entries))
        };
        std::iter::from_fn(next_band).filter(|(_, entries)| !entries.is_empty())
    }

    /// The position of each entry's value in the tensor's array of values, or `None` if entry `e` is at position `e`.
    pub fn value_positions(&self) -> Option<&Buffer<'static>> {
        self.value_positions.as_ref()
    }

    /// The width of [`RowPattern::value_positions`]. It can also hold the length of the tensor's array of values.
    pub fn value_position_width(&self) -> IndexWidth {
        let stored_width = self.value_positions().and_then(indices::width_of);
        stored_width.unwrap_or(IndexWidth::default_for(self.entry_count() as u64))
    }

    /// The same pattern with columns of this width, which must hold them, and with no borrowed array.
    pub fn into_static(self, column_width: IndexWidth) -> Result<RowPattern<'static>> {
        let RowPattern { shape, listed_rows, starts, columns, value_positions } = self;
        let columns = indices::with_width(&columns, column_width)?.to_static()?;
        Ok(RowPattern { shape, listed_rows, starts, columns, value_positions })
    }
}

/// A [`RowPattern`], which it dereferences to, together with the values of the entries.
pub struct RowEntries<'a> {
    pattern: RowPattern<'a>,
    /// The value of each entry, in row-major order.
    pub values: Buffer<'a>,
}

impl<'a> RowEntries<'a> {
    /// The view of a tensor of any rank and format. It shares the arrays that are already in row-major order.
    pub fn of(tensor: &Tensor<'a>) -> Result<RowEntries<'a>> {
        let (mut pattern, values) = build::pattern_and_values(tensor)?;
        let values = match pattern.value_positions.take() {
            Some(positions) => values.gather_or_zero(&positions)?.values,
            None => values,
        };
        Ok(RowEntries { pattern, values })
    }

    /// The absolute value of an entry.
    #[inline]
    pub fn magnitude(&self, entry: usize) -> f64 {
        match self.values.value(entry).to_complex() {
            value if value.im == 0.0 => value.re.abs(),
            value => value.norm(),
        }
    }
}

impl<'a> Deref for RowEntries<'a> {
    type Target = RowPattern<'a>;

    fn deref(&self) -> &RowPattern<'a> {
        &self.pattern
    }
}
