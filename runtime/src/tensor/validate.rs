//! The checks behind the invariants of a [`Tensor`].

use std::fmt::Display;

use smallvec::SmallVec;
use sparsec_dialects::{Encoding, Level, LevelKind, MAX_RANK, MAX_SIZE, Scalar};

use super::element::{NumericElement, check_element};
use super::indices::{self, StoredIndex, for_index};
use super::scan;
use super::unpack::loose_parents;
use crate::{Buffer, Error, LevelArrays, Result, Tensor, for_element};

pub fn check_shape(shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_RANK {
        return Err(Error::data(format!("rank {} is more than the limit of {MAX_RANK}", shape.len())));
    }
    match shape.iter().enumerate().find(|&(_, &size)| size as u64 > MAX_SIZE) {
        Some((dimension, size)) => {
            Err(Error::data(format!("size {size} of dimension {dimension} is more than the limit of {MAX_SIZE}")))
        }
        None => Ok(()),
    }
}

/// Checks all that does not depend on the entries.
pub fn check_layout(shape: &[usize], encoding: &Encoding, element: Scalar) -> Result<()> {
    check_shape(shape)?;
    if encoding.rank() != shape.len() {
        let rank = encoding.rank();
        return Err(Error::data(format!("the format {encoding} has rank {rank}, but the shape is {shape:?}")));
    }
    if let Some(level) = encoding.levels().iter().find(|level| level.size(shape) as u64 > MAX_SIZE) {
        return Err(Error::data(format!("in the shape {shape:?}, `{level}` is larger than the limit of {MAX_SIZE}")));
    }
    check_element(element)?;
    for_element!(element, T => T::from_fill(encoding.fill).map(drop))
}

/// Checks that a structured level of this size has enough coordinates for each of its parents.
pub fn check_group_size(kept: usize, size: usize, parents: usize) -> Result<()> {
    match kept <= size || parents == 0 {
        true => Ok(()),
        false => Err(Error::data(format!("a group of {size} cannot keep {kept} entries"))),
    }
}

/// The number of positions in a dense level.
pub fn dense_length(parents: usize, size: usize) -> Result<usize> {
    let length = parents.checked_mul(size).filter(|&length| length as u64 <= MAX_SIZE);
    length.ok_or_else(|| Error::memory(format!("{parents} x {size} entries are too many to store densely in memory")))
}

/// The number of values in an all-dense tensor.
pub fn dense_size(shape: &[usize], encoding: &Encoding) -> Result<usize> {
    encoding.levels().iter().try_fold(1, |parents, level| dense_length(parents, level.size(shape)))
}

pub fn check_value_count(found: usize, expected: usize) -> Result<()> {
    match found == expected {
        true => Ok(()),
        false => Err(Error::data(format!("expected {expected} values, found {found}"))),
    }
}

/// Checks the lengths and ranges of unsigned arrays of any widths, after which they can be walked safely.
pub fn check_arrays(shape: &[usize], encoding: &Encoding, levels: &[LevelArrays], values: usize) -> Result<()> {
    if levels.len() != encoding.depth() {
        return Err(Error::data(format!("expected the arrays of {} levels, found {}", encoding.depth(), levels.len())));
    }
    let mut length = 1;
    for (number, (level, arrays)) in encoding.levels().iter().zip(levels).enumerate() {
        length = check_level(level, arrays, level.size(shape), length)
            .map_err(|error| error.at(format_args!("level {number}")))?;
    }
    check_value_count(values, length)
}

/// Returns the number of positions in the level.
fn check_level(level: &Level, arrays: &LevelArrays, size: usize, parents: usize) -> Result<usize> {
    for (wanted, array, noun) in [
        (level.has_positions(), &arrays.positions, "positions"),
        (level.has_coordinates(), &arrays.coordinates, "coordinates"),
    ] {
        if wanted != array.is_some() {
            let fault = if wanted { "needs" } else { "cannot have" };
            return Err(Error::data(format!("this kind of level {fault} {noun}")));
        }
    }
    let Some(coordinates) = &arrays.coordinates else { return dense_length(parents, size) };
    let length = coordinates.len();
    let each = if let LevelKind::Structured(kept) = level.kind { kept as usize } else { 1 };
    match &arrays.positions {
        Some(positions) => for_index!(positions.scalar(), T => match level.has_gaps() {
            true => check_ranges(positions.typed::<T>(), parents, length)?,
            false => check_positions(positions.typed::<T>(), parents, length)?,
        }),
        None if length != dense_length(parents, each)? => {
            let expected = parents * each;
            return Err(Error::data(format!(
                "expected {expected} coordinates, {each} for each parent, found {length}"
            )));
        }
        None => {}
    }
    check_coordinates(coordinates, indices::axis_of(level), size)?;
    Ok(length)
}

/// Checks the positions of a loose level, whose ranges may come in any order.
fn check_ranges<T: StoredIndex>(positions: &[T], parents: usize, length: usize) -> Result<()> {
    if positions.len() / 2 != parents || positions.len().is_multiple_of(2) {
        let found = positions.len() / 2;
        return Err(Error::data(format!("expected a start and an end for each of {parents} parents, found {found}")));
    }
    let last = positions[2 * parents].widen();
    if last != length as u64 {
        return Err(Error::data(format!("positions end at {last}, but there are {length} coordinates")));
    }
    let mut ranges = positions.chunks_exact(2).map(|range| (range[0].widen(), range[1].widen())).enumerate();
    if let Some((parent, (start, end))) = ranges.find(|&(_, (start, end))| start > end || end > last) {
        return Err(Error::data(format!("parent {parent} has {start}..{end}, which is no range within 0..{length}")));
    }
    if positions.is_sorted() { Ok(()) } else { loose_parents(positions).map(drop) }
}

fn check_positions<T: StoredIndex>(positions: &[T], parents: usize, length: usize) -> Result<()> {
    if positions.len() != parents + 1 {
        return Err(Error::data(format!("expected {} positions, found {}", parents + 1, positions.len())));
    }
    let (first, last) = (positions[0].widen(), positions[parents].widen());
    if first != 0 {
        return Err(Error::data(format!("positions must start at 0, not {first}")));
    }
    if !scan::never_falls(positions)
        && let Some(place) = positions.windows(2).position(|pair| pair[0] > pair[1])
    {
        let (from, to) = (positions[place].widen(), positions[place + 1].widen());
        return Err(Error::data(format!("positions decrease from {from} to {to} at index {}", place + 1)));
    }
    if last != length as u64 {
        return Err(Error::data(format!("positions end at {last}, but there are {length} coordinates")));
    }
    Ok(())
}

pub fn check_coordinates(coordinates: &Buffer, axis: impl Display, size: usize) -> Result<()> {
    if indices::largest(coordinates) < size as u64 {
        return Ok(());
    }
    let outside = for_index!(coordinates.scalar(), T => {
        coordinates.typed::<T>().iter().map(|index| index.widen()).enumerate().find(|&(_, index)| index >= size as u64)
    });
    outside.map_or(Ok(()), |(place, coordinate)| {
        Err(Error::data(format!("coordinate {coordinate} at index {place} is out of range for {axis} of size {size}")))
    })
}

/// The last of the levels that together tell apart the children of the compressed level `first`.
pub fn last_of_run(encoding: &Encoding, first: usize) -> usize {
    first + (first..encoding.depth()).take_while(|&level| encoding.has_runs(level)).count()
}

/// The first level and position that is not canonical, in a tensor that meets every other invariant.
pub fn first_disorder(tensor: &Tensor) -> Option<(usize, usize)> {
    let encoding = tensor.encoding();
    let disorder = |(number, (level, arrays)): (usize, (&Level, &LevelArrays))| {
        if matches!(level.kind, LevelKind::Dense | LevelKind::Singleton) {
            return None;
        }
        let run = &tensor.levels()[number..=last_of_run(encoding, number)];
        let coordinates = run.iter().flat_map(|arrays| &arrays.coordinates);
        let position = for_index!(encoding.coordinate_width?.scalar(), C => {
            let keys: SmallVec<[&[C]; 4]> = coordinates.map(Buffer::typed).collect();
            match (&arrays.positions, level.kind) {
                (Some(positions), kind) => {
                    for_index!(positions.scalar(), P => first_misplaced(positions.typed::<P>(), kind, &keys))
                }
                (None, LevelKind::Structured(kept)) => {
                    (1..keys[0].len()).find(|&child| keys[0][child - 1] >= keys[0][child] && child % kept as usize != 0)
                }
                _ => None,
            }
        })?;
        Some((number, position))
    };
    encoding.levels().iter().zip(tensor.levels()).enumerate().find_map(disorder)
}

/// The first child that is out of order, or starts a range that is out of place.
fn first_misplaced<P: StoredIndex, C: StoredIndex>(positions: &[P], kind: LevelKind, keys: &[&[C]]) -> Option<usize> {
    match (kind, keys, positions.len()) {
        (LevelKind::Compressed, [key], _) if scan::rises_between(positions, key) => return None,
        (LevelKind::Compressed, [major, minor], 2) if scan::pairs_rise(major, minor) => return None,
        _ => {}
    }
    let at = |place: usize| positions[place].widen() as usize;
    let (step, parents) =
        if kind == LevelKind::Compressed { (1, positions.len() - 1) } else { (2, positions.len() / 2) };
    let interval = keys[0].len().checked_div(parents);
    if step == 2 && interval.is_none() && !keys[0].is_empty() {
        // With no parent, even a gap has nothing to lie under.
        return Some(0);
    }
    let padded_interval = interval.filter(|_| kind == LevelKind::Padded);
    (0..parents).find_map(|parent| {
        let (start, end, next) = (at(step * parent), at(step * parent + 1), at(step * (parent + 1)));
        if end > next || padded_interval.is_some_and(|own| (start, next) != (parent * own, (parent + 1) * own)) {
            return Some(start);
        }
        match keys {
            [key] => (start + 1..end).find(|&child| key[child - 1] >= key[child]),
            _ => (start + 1..end).find(|&child| crate::tensor::sort::compare(keys, child - 1, child).is_ge()),
        }
    })
}
