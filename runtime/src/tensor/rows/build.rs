//! Builds the [`RowPattern`] of a tensor, in the cheapest way that its format allows.
//!
//! CSR and COO already have the entries in row-major order. Any other matrix without blocks or diagonals has them
//! sorted by row or by column, and so needs at most one counting sort. Only the remaining tensors are converted to COO.

use std::ops::Range;

use sparsec_dialects::{Encoding, IndexWidth, LevelKind, MAX_SIZE, Number};

use super::{RowPattern, can_list_every_row};
use crate::memory::fallible;
use crate::tensor::buffer::BufferMut;
use crate::tensor::buffer::indices::{self, StoredIndex, for_index, for_value_position};
use crate::tensor::locate::Locations;
use crate::{Buffer, Error, LevelArrays, Result, Tensor};

/// From this mean length on, searching for the end of each sorted row is quicker than counting its entries.
const MIN_SEARCHED_ROW_LENGTH: usize = 32;

impl<'a> RowPattern<'a> {
    /// The pattern of a sparse matrix without blocks or diagonals, found without moving any value.
    ///
    /// Returns `None` for any other tensor, and for a matrix that has too few values to [list every
    /// row](can_list_every_row).
    pub fn of_plain_matrix(tensor: &Tensor<'a>) -> Result<Option<RowPattern<'a>>> {
        let (&[row_count, column_count], encoding) = (tensor.shape(), tensor.encoding()) else { return Ok(None) };
        if encoding.is_dense() || !encoding.is_plain() || !can_list_every_row(row_count as u64, tensor.values().len()) {
            return Ok(None);
        }
        let shape = [row_count as u64, column_count as u64];
        if let Some(pattern) = from_csr(tensor, shape)? {
            return Ok(Some(pattern));
        }
        let position_width = IndexWidth::default_for(tensor.values().len() as u64);
        let StoredEntries { rows, columns, value_positions } = list_entries(tensor, position_width)?;
        let is_row_major = encoding.levels()[0].dimension == 0;
        if is_row_major && columns.len() / MIN_SEARCHED_ROW_LENGTH >= row_count {
            let pattern = from_sorted_coordinates(&[rows], &[row_count], columns, shape)?;
            return Ok(Some(RowPattern { value_positions, ..pattern }));
        }
        let starts = for_index!(rows.scalar(), R => count_row_starts(rows.typed::<R>(), row_count))?;
        let mut pattern = RowPattern { shape, listed_rows: None, starts, columns, value_positions };
        if !is_row_major {
            for_index!(rows.scalar(), R => for_index!(pattern.columns.scalar(), C => {
                for_value_position!(position_width.scalar(), P => pattern.sort_by_row::<R, C, P>(rows.typed()))
            }))?;
        }
        Ok(Some(pattern))
    }

    /// Finishes a counting sort: `starts` is final, but the entries are still in column-major order, with these `rows`.
    fn sort_by_row<R: StoredIndex, C: StoredIndex, P: StoredIndex>(&mut self, rows: &[R]) -> Result<()> {
        let mut cursors = BufferMut::collect(self.starts.iter().map(|&start| P::narrow(start as u64)))?;
        let (mut columns, mut positions) = (BufferMut::<C>::zeroed(rows.len())?, BufferMut::<P>::zeroed(rows.len())?);
        let unsorted_positions = self.value_positions.as_ref().map(Buffer::typed::<P>);
        for (entry, (row, &column)) in rows.iter().zip(self.columns.typed::<C>()).enumerate() {
            let cursor = &mut cursors[row.widen() as usize];
            let destination = cursor.widen() as usize;
            *cursor = P::narrow(destination as u64 + 1);
            columns[destination] = column;
            positions[destination] = unsorted_positions.map_or(P::narrow(entry as u64), |positions| positions[entry]);
        }
        (self.columns, self.value_positions) = (columns.freeze(), Some(positions.freeze()));
        Ok(())
    }
}

/// The pattern of any tensor, and the array of values that the pattern's value positions refer to.
pub fn pattern_and_values<'a>(tensor: &Tensor<'a>) -> Result<(RowPattern<'a>, Buffer<'a>)> {
    let sizes = tensor.shape();
    let (&column_count, leading_sizes) = sizes.split_last().unwrap_or((&1, &[]));
    let row_count = leading_sizes
        .iter()
        .try_fold(1u64, |product, &size| product.checked_mul(size as u64).filter(|&product| product <= MAX_SIZE))
        .ok_or_else(|| Error::limit(format!("the shape {sizes:?} has more than {MAX_SIZE} rows")))?;
    let shape = [row_count, column_count as u64];
    if tensor.encoding().is_dense() {
        return from_dense(tensor.convert(tensor.element(), &Encoding::dense(sizes.len()))?.values(), shape);
    }
    if let Some(pattern) = from_csr(tensor, shape)? {
        return Ok((pattern, tensor.values().clone()));
    }
    if let Some(pattern) = RowPattern::of_plain_matrix(tensor)? {
        return Ok((pattern, tensor.values().clone()));
    }
    let coo = tensor.convert(tensor.element(), &Encoding::built_in("coo", sizes.len()).map_err(Error::data)?)?;
    let mut coordinates: Vec<Buffer> = coo.levels().iter().filter_map(|level| level.coordinates.clone()).collect();
    let columns = coordinates.pop().expect("a sparse tensor has a dimension");
    Ok((from_sorted_coordinates(&coordinates, leading_sizes, columns, shape)?, coo.values().clone()))
}

/// Collects the start of each row, given the non-empty rows in ascending order.
struct RowStartsBuilder {
    shape: [u64; 2],
    listed_rows: Option<Vec<u64>>,
    starts: Vec<usize>,
}

impl RowStartsBuilder {
    fn new(shape: [u64; 2], entry_count: usize) -> Result<RowStartsBuilder> {
        let (listed_rows, starts) = match can_list_every_row(shape[0], entry_count) {
            true => (None, fallible::with_capacity(shape[0] as usize + 1)?),
            false => (Some(Vec::new()), Vec::new()),
        };
        Ok(RowStartsBuilder { shape, listed_rows, starts })
    }

    fn start_row(&mut self, row: u64, first_entry: usize) -> Result<()> {
        match &mut self.listed_rows {
            // The empty rows that were skipped start at the same entry.
            None => self.starts.resize(row as usize + 1, first_entry),
            Some(rows) => {
                fallible::push(rows, row)?;
                fallible::push(&mut self.starts, first_entry)?;
            }
        }
        Ok(())
    }

    fn finish(self, columns: Buffer) -> Result<RowPattern> {
        let RowStartsBuilder { shape, listed_rows, mut starts } = self;
        match listed_rows {
            None => starts.resize(shape[0] as usize + 1, columns.len()),
            Some(_) => fallible::push(&mut starts, columns.len())?,
        }
        Ok(RowPattern { shape, listed_rows, starts, columns, value_positions: None })
    }
}

/// The pattern and the values of the non-zeros in a dense row-major array.
fn from_dense<'a>(values: &Buffer<'a>, shape: [u64; 2]) -> Result<(RowPattern<'a>, Buffer<'a>)> {
    let (is_entry, column_count) = (values.differs_from(Number::ZERO)?, shape[1] as usize);
    let entry_count = is_entry.iter().filter(|&&flag| flag).count();
    let mut builder = RowStartsBuilder::new(shape, entry_count)?;
    let columns = for_index!(IndexWidth::default_for(shape[1]).scalar(), C => {
        let mut columns = fallible::with_capacity(entry_count)?;
        let rows = is_entry.chunks(column_count.max(1)).enumerate();
        for (row, flags) in rows.filter(|(_, flags)| flags.contains(&true)) {
            builder.start_row(row as u64, columns.len())?;
            columns.extend((0..column_count).filter(|&column| flags[column]).map(|column| C::narrow(column as u64)));
        }
        Buffer::from_vec(columns)
    });
    let values = match entry_count == values.len() {
        true => values.clone(),
        false => values.gather(&fallible::true_indices(&is_entry)?)?,
    };
    Ok((builder.finish(columns)?, values))
}

/// Returns `None` unless the tensor is CSR, perhaps under dense batch dimensions.
fn from_csr<'a>(tensor: &Tensor<'a>, shape: [u64; 2]) -> Result<Option<RowPattern<'a>>> {
    let (levels, last) = (tensor.encoding().levels(), tensor.shape().len() - 1);
    let is_csr = levels.iter().enumerate().all(|(level_index, level)| {
        let kind = if level_index == last { LevelKind::Compressed } else { LevelKind::Dense };
        (level.dimension, level.kind) == (level_index, kind)
    });
    let (true, LevelArrays { positions: Some(positions), coordinates: Some(columns) }) =
        (is_csr && tensor.encoding().is_plain(), &tensor.levels()[last])
    else {
        return Ok(None);
    };
    for_index!(positions.scalar(), P => {
        let positions = positions.typed::<P>();
        if can_list_every_row(shape[0], columns.len()) {
            let starts = fallible::collect(positions.iter().map(|position| position.widen() as usize))?;
            let columns = columns.clone();
            return Ok(Some(RowPattern { shape, listed_rows: None, starts, columns, value_positions: None }));
        }
        let mut builder = RowStartsBuilder::new(shape, columns.len())?;
        for (row, entries) in child_ranges(positions, 1).enumerate().filter(|(_, entries)| !entries.is_empty()) {
            builder.start_row(row as u64, entries.start)?;
        }
        builder.finish(columns.clone()).map(Some)
    })
}

/// The pattern of entries in row-major order. `leading` holds their coordinates in each dimension but the last, in
/// arrays of one width, and `leading_sizes` the sizes of those dimensions.
fn from_sorted_coordinates<'a>(
    leading: &[Buffer],
    leading_sizes: &[usize],
    columns: Buffer<'a>,
    shape: [u64; 2],
) -> Result<RowPattern<'a>> {
    let mut builder = RowStartsBuilder::new(shape, columns.len())?;
    for_index!(leading.first().unwrap_or(&columns).scalar(), K => {
        let leading: Vec<&[K]> = leading.iter().map(Buffer::typed).collect();
        let mut first = 0;
        while first < columns.len() {
            let dimensions = leading.iter().zip(leading_sizes);
            let row = dimensions.fold(0, |row, (coordinates, &size)| row * size as u64 + coordinates[first].widen());
            builder.start_row(row, first)?;
            // The row ends where any of its coordinates first changes.
            first = leading.iter().fold(columns.len(), |end, coordinates| first + run_length(&coordinates[first..end]));
        }
    });
    builder.finish(columns)
}

/// How many of these sorted coordinates equal the first one. Exponential search makes the time logarithmic in that.
fn run_length<K: StoredIndex>(sorted: &[K]) -> usize {
    let mut bounds = std::iter::successors(Some(1), |bound| Some(2 * bound));
    let bound = bounds.find(|&bound| sorted.get(bound) != sorted.first()).unwrap_or(sorted.len());
    sorted[..bound.min(sorted.len())].partition_point(|coordinate| *coordinate == sorted[0])
}

/// The start of each row once entries with these `rows` are sorted, followed by the number of entries.
fn count_row_starts<R: StoredIndex>(rows: &[R], row_count: usize) -> Result<Vec<usize>> {
    let mut starts = fallible::zeros(row_count + 1)?;
    rows.iter().for_each(|row| starts[row.widen() as usize + 1] += 1);
    (0..row_count).for_each(|row| starts[row + 1] += starts[row]);
    Ok(starts)
}

/// The entries of a matrix in storage order, without padding.
struct StoredEntries<'a> {
    rows: Buffer<'a>,
    columns: Buffer<'a>,
    /// The position of each entry's value. `None` if the matrix has no padding.
    value_positions: Option<Buffer<'static>>,
}

/// Lists the entries of a sparse matrix without blocks or diagonals. The common formats have fast paths.
fn list_entries<'a>(tensor: &Tensor<'a>, position_width: IndexWidth) -> Result<StoredEntries<'a>> {
    use LevelKind::{Compressed, Dense, Loose, Padded, Singleton};
    let (levels, arrays) = (tensor.encoding().levels(), tensor.levels());
    let expand_outer = |positions: &Buffer, stride| {
        let width = indices::narrowest_coordinate_width(levels[0].size(tensor.shape()));
        for_index!(width.scalar(), C => for_index!(positions.scalar(), P => {
            repeat_for_children::<C>(arrays[0].coordinates.as_ref(), child_ranges(positions.typed::<P>(), stride))
        }))
    };
    let LevelArrays { positions, coordinates } = &arrays[1];
    let (outer, inner, value_positions) =
        match (levels[0].kind, levels[1].kind, &arrays[0].coordinates, positions, coordinates) {
            (Compressed, Singleton, Some(outer), _, Some(inner)) => (outer.clone(), inner.clone(), None),
            (Dense | Compressed, Compressed, _, Some(positions), Some(inner)) => {
                (expand_outer(positions, 1)?, inner.clone(), None)
            }
            (Dense | Compressed, Loose | Padded, _, Some(positions), Some(inner)) => {
                let outer = expand_outer(positions, 2)?;
                let mut children = fallible::with_capacity(outer.len())?;
                for_index!(positions.scalar(), P => {
                    child_ranges(positions.typed::<P>(), 2).for_each(|range| children.extend(range));
                });
                (outer, inner.gather(&children)?, Some(store_positions(children, position_width)?))
            }
            _ => return list_entries_of_any_levels(tensor, position_width),
        };
    let (rows, columns) = if levels[0].dimension == 0 { (outer, inner) } else { (inner, outer) };
    Ok(StoredEntries { rows, columns, value_positions })
}

/// The general, slower path of [`list_entries`].
fn list_entries_of_any_levels(tensor: &Tensor, position_width: IndexWidth) -> Result<StoredEntries<'static>> {
    let Locations { mut coordinates, are_entries } = tensor.locate(fallible::collect(0..tensor.values().len())?)?;
    let value_positions = are_entries.map(|flags| store_positions(fallible::true_indices(&flags)?, position_width));
    let [rows, columns] = [0, 1].map(|dimension| Buffer::from_vec(std::mem::take(&mut coordinates[dimension])));
    Ok(StoredEntries { rows, columns, value_positions: value_positions.transpose()? })
}

fn store_positions(positions: Vec<usize>, width: IndexWidth) -> Result<Buffer<'static>> {
    indices::store(positions.into_iter().map(|position| position as u64), width)
}

/// The range of each parent's children. `stride` is 1 for a compressed level, and 2 for a loose or padded one.
fn child_ranges<P: StoredIndex>(positions: &[P], stride: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    positions.windows(2).step_by(stride).map(|range| range[0].widen() as usize..range[1].widen() as usize)
}

/// Each parent's coordinate, once for each of its children. `coordinates` is `None` if the parents' level is dense.
fn repeat_for_children<C: StoredIndex>(
    coordinates: Option<&Buffer>,
    children: impl Iterator<Item = Range<usize>> + Clone,
) -> Result<Buffer<'static>> {
    let (mut repeated, mut next) = (BufferMut::<C>::zeroed(children.clone().map(|range| range.len()).sum())?, 0);
    for (parent, range) in children.enumerate() {
        let coordinate = coordinates.map_or(parent as u64, |coordinates| coordinates.index(parent));
        repeated[next..][..range.len()].fill(C::narrow(coordinate));
        next += range.len();
    }
    Ok(repeated.freeze())
}
