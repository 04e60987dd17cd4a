//! Finds the coordinates of given positions of a level, and which of those positions are padding.
//!
//! A cursor for each position walks up the levels, from child to parent. The cost therefore follows the number of
//! positions asked about, and not the sizes of dense levels that are mostly empty. On the way, each dimension's
//! coordinate is summed from its levels: for blocks, it is `quotient * block + remainder`.

use sparsec_dialects::{Level, LevelKind, Part};

use super::buffer::indices::{StoredIndex, for_index};
use crate::memory::fallible;
use crate::{Error, LevelArrays, Result};

/// Marks a position that lies in a gap of a loose or padded level, and so has no parent.
const NO_PARENT: usize = usize::MAX;

/// Where some positions of a level lie in the tensor.
pub struct Locations {
    /// For each dimension, the coordinates of the positions that are not padding.
    pub coordinates: Vec<Vec<u64>>,
    /// For each position, whether it is an entry and not padding. `None` if the format has no padding at this shape.
    pub are_entries: Option<Vec<bool>>,
}

/// Whether these levels have gaps, diagonals, or blocks that cross the edge of the shape.
pub fn may_have_padding(shape: &[usize], levels: &[Level]) -> bool {
    levels.iter().any(|level| match level.part {
        _ if level.has_gaps() => true,
        Part::Whole => false,
        Part::Quotient(block) | Part::Remainder(block) => !shape[level.dimension].is_multiple_of(block as usize),
        Part::Diagonal(_) => true,
    })
}

/// What one step along `level` adds to the coordinate in its dimension: the block size for a `floordiv` level, and
/// otherwise 1.
pub fn coordinate_scale(level: &Level) -> u64 {
    if let Part::Quotient(block) = level.part { block.into() } else { 1 }
}

/// The coordinate in the dimension of `level`. `sum` gives, for each dimension, the sum of its levels' scaled
/// coordinates. That is already the answer, except for a diagonal level. Where a diagonal starts outside the tensor,
/// the negative coordinate wraps to a huge one, and so fails a range check.
pub fn dimension_coordinate(level: &Level, shape: &[usize], sum: impl Fn(usize) -> u64) -> u64 {
    match level.part {
        Part::Diagonal(other) => (sum(other) + shape[level.dimension] as u64).wrapping_sub(sum(level.dimension)),
        _ => sum(level.dimension),
    }
}

/// Locates some positions of the last of `levels`, which may be only the first few levels of a tensor. `cursors` starts
/// as those positions. This is quickest if they ascend.
pub fn locate(shape: &[usize], levels: &[Level], arrays: &[LevelArrays], mut cursors: Vec<usize>) -> Result<Locations> {
    let count = cursors.len();
    let mut are_entries =
        may_have_padding(shape, levels).then(|| fallible::collect(std::iter::repeat_n(true, count))).transpose()?;
    let mut sums = vec![Vec::new(); shape.len()];
    for (level, arrays) in levels.iter().zip(arrays).rev() {
        let mut keys = match &arrays.coordinates {
            None => leave_dense_level(&mut cursors, level.size(shape))?,
            Some(coordinates) => for_index!(coordinates.scalar(), T => {
                let coordinates = coordinates.typed::<T>();
                fallible::collect(cursors.iter().map(|&cursor| coordinates[cursor].widen()))?
            }),
        };
        if coordinate_scale(level) > 1 {
            keys.iter_mut().for_each(|key| *key *= coordinate_scale(level));
        }
        keys.iter_mut().zip(&sums[level.dimension]).for_each(|(key, inner)| *key += inner);
        sums[level.dimension] = keys;
        match (level.kind, &arrays.positions, &mut are_entries) {
            (LevelKind::Structured(kept), ..) => cursors.iter_mut().for_each(|cursor| *cursor /= kept as usize),
            (LevelKind::Compressed, Some(positions), _) => {
                for_index!(positions.scalar(), T => leave_compressed_level(&mut cursors, positions.typed::<T>()));
            }
            (_, Some(positions), Some(are_entries)) => {
                let parents = for_index!(positions.scalar(), T => loose_parents(positions.typed::<T>()))?;
                if positions.len() == 1 {
                    // The level has no parents, so all of it is a gap and every position is padding.
                    let are_entries = Some(fallible::zeros(count)?);
                    return Ok(Locations { coordinates: vec![Vec::new(); shape.len()], are_entries });
                }
                for (cursor, is_entry) in cursors.iter_mut().zip(are_entries) {
                    *is_entry &= parents[*cursor] != NO_PARENT;
                    *cursor = if *is_entry { parents[*cursor] } else { 0 };
                }
            }
            _ => {}
        }
    }
    if let Some(are_entries) = &mut are_entries {
        let is_known = |dimension| levels.iter().any(|level| level.dimension == dimension);
        for level in levels.iter().filter(|level| !matches!(level.part, Part::Diagonal(other) if !is_known(other))) {
            for (entry, is_entry) in are_entries.iter_mut().enumerate() {
                let in_dimension = dimension_coordinate(level, shape, |dimension| sums[dimension][entry]);
                *is_entry &= in_dimension < shape[level.dimension] as u64;
                sums[level.dimension][entry] = in_dimension;
            }
        }
        sums.iter_mut().for_each(|coordinates| fallible::retain_flagged(coordinates, are_entries));
    }
    Ok(Locations { coordinates: sums, are_entries })
}

/// Moves each cursor from a dense level of this size to its parent. Returns the coordinates that the cursors had in
/// that level.
pub fn leave_dense_level(cursors: &mut [usize], size: usize) -> Result<Vec<u64>> {
    fallible::collect(cursors.iter_mut().map(|cursor| {
        let coordinate = *cursor % size;
        *cursor /= size;
        coordinate as u64
    }))
}

/// Moves each cursor from a compressed level to its parent. It tries the previous cursor's parent and the next one
/// before it falls back to a binary search.
fn leave_compressed_level<T: StoredIndex>(cursors: &mut [usize], positions: &[T]) {
    let mut parent = 0;
    for cursor in cursors {
        let is_reached = |position: &T| position.widen() <= *cursor as u64;
        if !is_reached(&positions[parent]) || is_reached(&positions[parent + 1]) {
            let is_next = positions.get(parent + 2).is_some_and(|end| !is_reached(end));
            parent = match is_next && is_reached(&positions[parent + 1]) {
                true => parent + 1,
                false => positions.partition_point(is_reached) - 1,
            };
        }
        *cursor = parent;
    }
}

/// The parent of each position in a loose level, or [`NO_PARENT`] in a gap. The ranges may come in any order, but must
/// lie inside the level. It is an error if two overlap.
pub fn loose_parents<T: StoredIndex>(positions: &[T]) -> Result<Vec<usize>> {
    let length = positions[positions.len() - 1].widen() as usize;
    let mut parents = fallible::collect(std::iter::repeat_n(NO_PARENT, length))?;
    for (parent, range) in positions.chunks_exact(2).enumerate() {
        let (start, end) = (range[0].widen() as usize, range[1].widen() as usize);
        for (position, slot) in (start..).zip(&mut parents[start..end]) {
            let other = std::mem::replace(slot, parent);
            if other != NO_PARENT {
                return Err(Error::data(format!("parents {other} and {parent} both have position {position}")));
            }
        }
    }
    Ok(parents)
}
