//! A matrix's entries row by row, from which every packing starts.
//!
//! A tensor's entries are already sorted by row or by column, so at most one counting sort is needed.

use std::ops::Range;

use sparsec_dialects::{IndexWidth, LevelKind};

use super::narrowest;
use super::sources::{self, Sources, for_place};
use crate::memory::buffer::BufferMut;
use crate::memory::fallible;
use crate::tensor::indices::{self, StoredIndex, for_index};
use crate::tensor::unpack::Located;
use crate::{Buffer, LevelArrays, Result, Tensor, for_element};

/// Most packings store something for every row, which must not dwarf the entries.
const MOST_ROWS_FOR_AN_ENTRY: usize = 4;

/// There is at least one entry.
#[derive(Debug)]
pub struct Pattern {
    pub shape: [usize; 2],
    /// The first entry of each row, and then the number of entries.
    pub starts: Vec<usize>,
    /// The column of each entry, in the narrowest width.
    pub columns: Buffer<'static>,
    /// The place of each entry among the original's values. `None` where the entries are those values, in order.
    pub places: Option<Buffer<'static>>,
    /// A width that holds every such place, and one past them.
    pub place_width: IndexWidth,
}

/// Entries in the order in which they are stored.
struct Listed<'a> {
    rows: Buffer<'a>,
    columns: Buffer<'a>,
    /// As in [`Pattern`].
    places: Option<Buffer<'static>>,
}

impl Pattern {
    /// `tensor` is a sparse matrix in a plain format. `None` if it has too few entries.
    pub fn of(tensor: &Tensor) -> Result<Option<Pattern>> {
        let shape = [tensor.shape()[0], tensor.shape()[1]];
        let are_too_few = |entries: usize| entries == 0 || shape[0].div_ceil(MOST_ROWS_FOR_AN_ENTRY) > entries;
        if are_too_few(tensor.values().len()) {
            return Ok(None);
        }
        let place_width = IndexWidth::default_for(tensor.values().len() as u64);
        let narrowed = |columns: &Buffer| indices::with_width(columns, narrowest(shape[1]))?.to_static();
        let levels = tensor.encoding().levels();
        let is_by_rows = levels[0].dimension == 0;
        if is_by_rows
            && (levels[0].kind, levels[1].kind) == (LevelKind::Dense, LevelKind::Compressed)
            && let LevelArrays { positions: Some(positions), coordinates: Some(columns) } = &tensor.levels()[1]
        {
            let starts = for_index!(positions.scalar(), P => {
                fallible::collect(positions.typed::<P>().iter().map(|position| position.widen() as usize))?
            });
            return Ok(Some(Pattern { shape, starts, columns: narrowed(columns)?, places: None, place_width }));
        }

        let Listed { rows, columns, places } = list(tensor, place_width)?;
        if are_too_few(rows.len()) {
            return Ok(None);
        }
        let starts = for_index!(rows.scalar(), R => row_starts(rows.typed::<R>(), shape[0]))?;
        let pattern = Pattern { shape, starts, columns: narrowed(&columns)?, places, place_width };
        if is_by_rows {
            return Ok(Some(pattern));
        }
        for_index!(rows.scalar(), R => for_index!(pattern.columns.scalar(), C => for_place!(place_width.scalar(), P => {
            pattern.sorted_by::<R, C, P>(rows.typed()).map(Some)
        })))
    }

    pub fn entries(&self) -> usize {
        self.columns.len()
    }

    #[inline]
    pub fn row(&self, row: usize) -> Range<usize> {
        self.starts[row]..self.starts[row + 1]
    }

    /// Whether an entry is zero, given the original's values. Its padding does not count.
    pub fn has_zero_among(&self, values: &Buffer) -> Result<bool> {
        Ok(match &self.places {
            Some(places) if places.len() < values.len() => sources::fetch(values, places)?.has_zero,
            _ => for_element!(values.scalar(), T => values.typed::<T>().contains(&T::default())),
        })
    }

    /// Moves entries that are still column by column into their `rows`.
    fn sorted_by<R: StoredIndex, C: StoredIndex, P: StoredIndex>(self, rows: &[R]) -> Result<Pattern> {
        let mut next = BufferMut::collect(self.starts.iter().map(|&start| P::narrow(start as u64)))?;
        let (mut columns, mut places) = (BufferMut::<C>::zeroed(rows.len())?, Sources::<P>::new(&self, rows.len())?);
        for (entry, (row, &column)) in rows.iter().zip(self.columns.typed::<C>()).enumerate() {
            let next = &mut next[row.widen() as usize];
            let slot = next.widen() as usize;
            *next = P::narrow(slot as u64 + 1);
            columns[slot] = column;
            places.set(slot, entry);
        }
        Ok(Pattern { columns: columns.freeze(), places: Some(places.finish()), ..self })
    }
}

fn list<'a>(tensor: &Tensor<'a>, place_width: IndexWidth) -> Result<Listed<'a>> {
    use LevelKind::{Compressed, Dense, Loose, Padded, Singleton};
    let (levels, arrays) = (tensor.encoding().levels(), tensor.levels());
    let repeat = |positions: &Buffer, step| {
        let width = narrowest(levels[0].size(tensor.shape()));
        for_index!(width.scalar(), C => for_index!(positions.scalar(), P => {
            repeated::<C>(arrays[0].coordinates.as_ref(), ranges(positions.typed::<P>(), step))
        }))
    };
    let LevelArrays { positions, coordinates } = &arrays[1];
    let (outer, inner, places) = match (levels[0].kind, levels[1].kind, &arrays[0].coordinates, positions, coordinates)
    {
        (Compressed, Singleton, Some(outer), _, Some(inner)) => (outer.clone(), inner.clone(), None),
        (Dense | Compressed, Compressed, _, Some(positions), Some(inner)) => {
            (repeat(positions, 1)?, inner.clone(), None)
        }
        (Dense | Compressed, Loose | Padded, _, Some(positions), Some(inner)) => {
            let outer = repeat(positions, 2)?;
            let mut places = fallible::with_capacity(outer.len())?;
            for_index!(positions.scalar(), P => ranges(positions.typed::<P>(), 2).for_each(|range| places.extend(range)));
            (outer, inner.gather(&places)?, Some(stored_places(places, place_width)?))
        }
        _ => return list_any(tensor, place_width),
    };
    let (rows, columns) = if levels[0].dimension == 0 { (outer, inner) } else { (inner, outer) };
    Ok(Listed { rows, columns, places })
}

/// The slower way, for levels of any kind.
fn list_any(tensor: &Tensor, place_width: IndexWidth) -> Result<Listed<'static>> {
    let Located { mut coordinates, are_entries } = tensor.locate(fallible::collect(0..tensor.values().len())?)?;
    let places = are_entries.map(|are_entries| stored_places(fallible::places_of(&are_entries)?, place_width));
    let [rows, columns] = [0, 1].map(|dimension| Buffer::from_vec(std::mem::take(&mut coordinates[dimension])));
    Ok(Listed { rows, columns, places: places.transpose()? })
}

fn stored_places(places: Vec<usize>, width: IndexWidth) -> Result<Buffer<'static>> {
    indices::store(places.into_iter().map(|place| place as u64), width)
}

/// The children of each parent, in a level with `step` positions for each.
fn ranges<P: StoredIndex>(positions: &[P], step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    positions.windows(2).step_by(step).map(|range| range[0].widen() as usize..range[1].widen() as usize)
}

/// Each parent's coordinate, once for each of its children. Dense parents have no `coordinates`.
fn repeated<C: StoredIndex>(
    coordinates: Option<&Buffer>,
    children: impl Iterator<Item = Range<usize>> + Clone,
) -> Result<Buffer<'static>> {
    let (mut repeated, mut next) = (BufferMut::<C>::zeroed(children.clone().map(|range| range.len()).sum())?, 0);
    for (parent, range) in children.enumerate() {
        let coordinate = coordinates.map_or(parent as u64, |all| all.index(parent));
        repeated[next..][..range.len()].fill(C::narrow(coordinate));
        next += range.len();
    }
    Ok(repeated.freeze())
}

fn row_starts<R: StoredIndex>(rows: &[R], row_count: usize) -> Result<Vec<usize>> {
    let mut starts = fallible::zeros(row_count + 1)?;
    rows.iter().for_each(|row| starts[row.widen() as usize + 1] += 1);
    (0..row_count).for_each(|row| starts[row + 1] += starts[row]);
    Ok(starts)
}
