//! Checks the invariants of a [`Tensor`]. Generated code does no bounds checks on stored indices, so memory safety
//! rests on these checks.
//!
//! They run in three stages, each of which relies on the one before: the shape and the format ([`check_layout`]), the
//! lengths and ranges of the arrays ([`check_arrays`]), and the order of the entries ([`first_disorder`]).

use std::fmt::Display;

use smallvec::SmallVec;
use sparsec_dialects::{Encoding, Level, LevelKind, MAX_RANK, MAX_SIZE, Scalar};

use super::buffer::element::{NumericElement, check_element};
use super::buffer::indices::{self, StoredIndex, for_index};
use super::buffer::values::check_value_count;
use super::locate::loose_parents;
use super::scan;
use super::sort::compare;
use crate::{Buffer, Error, LevelArrays, Result, Tensor, for_element};

pub fn check_shape(shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_RANK {
        return Err(Error::limit(format!("rank {} is more than the limit of {MAX_RANK}", shape.len())));
    }
    match shape.iter().enumerate().find(|&(_, &size)| size as u64 > MAX_SIZE) {
        Some((dimension, size)) => {
            Err(Error::limit(format!("size {size} of dimension {dimension} is more than the limit of {MAX_SIZE}")))
        }
        None => Ok(()),
    }
}

/// Checks the shape, the format and the element type, alone and against each other. It reads no array.
pub fn check_layout(shape: &[usize], encoding: &Encoding, element: Scalar) -> Result<()> {
    check_shape(shape)?;
    if encoding.rank() != shape.len() {
        let rank = encoding.rank();
        return Err(Error::data(format!("the format {encoding} has rank {rank}, but the shape is {shape:?}")));
    }
    if let Some(level) = encoding.levels().iter().find(|level| level.size(shape) as u64 > MAX_SIZE) {
        return Err(Error::limit(format!("in the shape {shape:?}, `{level}` is larger than the limit of {MAX_SIZE}")));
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

/// The length of a dense level of this size under this many parents, or an error if that is more than `MAX_SIZE`.
pub fn dense_length(parents: usize, size: usize) -> Result<usize> {
    let length = parents.checked_mul(size).filter(|&length| length as u64 <= MAX_SIZE);
    length.ok_or_else(|| Error::memory(format!("{parents} x {size} entries are too many to store densely in memory")))
}

/// The number of values in an all-dense tensor.
pub fn dense_size(shape: &[usize], encoding: &Encoding) -> Result<usize> {
    encoding.levels().iter().try_fold(1, |parents, level| dense_length(parents, level.size(shape)))
}

/// Checks the lengths of the arrays and the ranges of their indices, after which they can be walked safely. The arrays
/// must be unsigned, but may differ in width.
pub fn check_arrays(shape: &[usize], encoding: &Encoding, levels: &[LevelArrays], value_count: usize) -> Result<()> {
    if levels.len() != encoding.depth() {
        return Err(Error::data(format!("expected the arrays of {} levels, found {}", encoding.depth(), levels.len())));
    }
    let mut length = 1;
    for (level_index, (level, arrays)) in encoding.levels().iter().zip(levels).enumerate() {
        length = check_level(level, arrays, level.size(shape), length)
            .map_err(|error| error.at(format_args!("level {level_index}")))?;
    }
    check_value_count(value_count, length)
}

/// Checks the arrays of one level, and returns the level's length.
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
    let children_per_parent = if let LevelKind::Structured(kept) = level.kind { kept as usize } else { 1 };
    match &arrays.positions {
        Some(positions) => for_index!(positions.scalar(), T => match level.has_gaps() {
            true => check_ranges(positions.typed::<T>(), parents, length)?,
            false => check_positions(positions.typed::<T>(), parents, length)?,
        }),
        None if length != dense_length(parents, children_per_parent)? => {
            let expected = parents * children_per_parent;
            return Err(Error::data(format!(
                "expected {expected} coordinates, {children_per_parent} for each parent, found {length}"
            )));
        }
        None => {}
    }
    check_coordinates(coordinates, indices::describe_level(level), size)?;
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

/// Checks the positions of a compressed level.
fn check_positions<T: StoredIndex>(positions: &[T], parents: usize, length: usize) -> Result<()> {
    if positions.len() != parents + 1 {
        return Err(Error::data(format!("expected {} positions, found {}", parents + 1, positions.len())));
    }
    let (first, last) = (positions[0].widen(), positions[parents].widen());
    if first != 0 {
        return Err(Error::data(format!("positions must start at 0, not {first}")));
    }
    if !scan::never_decreases(positions)
        && let Some(index) = positions.windows(2).position(|pair| pair[0] > pair[1])
    {
        let (from, to) = (positions[index].widen(), positions[index + 1].widen());
        return Err(Error::data(format!("positions decrease from {from} to {to} at index {}", index + 1)));
    }
    if last != length as u64 {
        return Err(Error::data(format!("positions end at {last}, but there are {length} coordinates")));
    }
    Ok(())
}

/// Checks that every coordinate is below `size`. `description` names the dimension or level in the error.
pub fn check_coordinates(coordinates: &Buffer, description: impl Display, size: usize) -> Result<()> {
    if indices::largest(coordinates) < size as u64 {
        return Ok(());
    }
    let outside = for_index!(coordinates.scalar(), T => {
        let coordinates = coordinates.typed::<T>().iter().map(|coordinate| coordinate.widen());
        coordinates.enumerate().find(|&(_, coordinate)| coordinate >= size as u64)
    });
    outside.map_or(Ok(()), |(index, coordinate)| {
        Err(Error::data(format!(
            "coordinate {coordinate} at index {index} is out of range for {description} of size {size}"
        )))
    })
}

/// The last of the levels whose coordinates together distinguish the children of level `first`. In `coo`, where a row
/// is repeated for each of its entries, that is the last singleton level. In `csr`, it is `first` itself.
pub fn last_of_run(encoding: &Encoding, first: usize) -> usize {
    first + (first..encoding.depth()).take_while(|&level| encoding.has_runs(level)).count()
}

/// The level and the position of the first entry that is repeated or out of order, or `None` if the tensor is
/// canonical. The tensor must meet every other invariant.
pub fn first_disorder(tensor: &Tensor) -> Option<(usize, usize)> {
    let encoding = tensor.encoding();
    let disorder = |(level_index, (level, arrays)): (usize, (&Level, &LevelArrays))| {
        if matches!(level.kind, LevelKind::Dense | LevelKind::Singleton) {
            return None;
        }
        let run = &tensor.levels()[level_index..=last_of_run(encoding, level_index)];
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
        Some((level_index, position))
    };
    encoding.levels().iter().zip(tensor.levels()).enumerate().find_map(disorder)
}

/// The position of the first child that is not greater than its previous sibling, or that starts a range which is not
/// where the kind of level requires it. `keys` holds the coordinates of the level and of its singleton levels.
fn first_misplaced<P: StoredIndex, C: StoredIndex>(positions: &[P], kind: LevelKind, keys: &[&[C]]) -> Option<usize> {
    match (kind, keys, positions.len()) {
        (LevelKind::Compressed, [key], _) if scan::increases_within_ranges(positions, key) => return None,
        (LevelKind::Compressed, [major, minor], 2) if scan::pairs_increase(major, minor) => return None,
        _ => {}
    }
    let position_at = |index: usize| positions[index].widen() as usize;
    let (positions_per_parent, parents) =
        if kind == LevelKind::Compressed { (1, positions.len() - 1) } else { (2, positions.len() / 2) };
    let range_stride = keys[0].len().checked_div(parents);
    if positions_per_parent == 2 && range_stride.is_none() && !keys[0].is_empty() {
        // A level with no parents must be empty, since even padding needs a parent to lie under.
        return Some(0);
    }
    let required_stride = range_stride.filter(|_| kind == LevelKind::Padded);
    (0..parents).find_map(|parent| {
        let (start, end, next) = (
            position_at(positions_per_parent * parent),
            position_at(positions_per_parent * parent + 1),
            position_at(positions_per_parent * (parent + 1)),
        );
        if end > next || required_stride.is_some_and(|stride| (start, next) != (parent * stride, (parent + 1) * stride))
        {
            return Some(start);
        }
        match keys {
            [key] => (start + 1..end).find(|&child| key[child - 1] >= key[child]),
            _ => (start + 1..end).find(|&child| compare(keys, child - 1, child).is_ge()),
        }
    })
}
