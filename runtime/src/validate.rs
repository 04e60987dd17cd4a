//! The checks behind the invariants of a [`Tensor`].

use smallvec::SmallVec;
use sparsec_dialects::{Encoding, Level, MAX_RANK, MAX_SIZE, Scalar};

use crate::element::check_element;
use crate::indices::{self, StoredIndex, for_index};
use crate::{Buffer, Error, LevelArrays, Result, Tensor};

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
    check_element(element)
}

/// The number of positions in a dense level.
pub fn dense_length(parents: usize, size: usize) -> Result<usize> {
    let length = parents.checked_mul(size).filter(|&length| length as u64 <= MAX_SIZE);
    length.ok_or_else(|| Error::memory(format!("{parents} x {size} entries are too many to store densely in memory")))
}

/// The number of values in an all-dense tensor.
pub fn dense_size(shape: &[usize], encoding: &Encoding) -> Result<usize> {
    encoding.levels().iter().try_fold(1, |parents, level| dense_length(parents, shape[level.dimension]))
}

pub fn check_value_count(found: usize, expected: usize) -> Result<()> {
    match found == expected {
        true => Ok(()),
        false => Err(Error::data(format!("expected {expected} values, found {found}"))),
    }
}

/// Checks the lengths and ranges of unsigned arrays of any widths, after which they can be walked safely.
pub fn check_arrays(shape: &[usize], encoding: &Encoding, levels: &[LevelArrays], values: usize) -> Result<()> {
    if levels.len() != encoding.rank() {
        return Err(Error::data(format!("expected the arrays of {} levels, found {}", encoding.rank(), levels.len())));
    }
    let mut length = 1;
    for (number, (level, arrays)) in encoding.levels().iter().zip(levels).enumerate() {
        length = check_level(level, arrays, shape[level.dimension], length)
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
    match &arrays.positions {
        Some(positions) => {
            for_index!(positions.scalar(), T => check_positions(positions.typed::<T>(), parents, length))?
        }
        None if length != parents => {
            return Err(Error::data(format!("expected {parents} coordinates, one for each parent, found {length}")));
        }
        None => {}
    }
    check_coordinates(coordinates, level.dimension, size)?;
    Ok(length)
}

fn check_positions<T: StoredIndex>(positions: &[T], parents: usize, length: usize) -> Result<()> {
    if positions.len() != parents + 1 {
        return Err(Error::data(format!("expected {} positions, found {}", parents + 1, positions.len())));
    }
    let (first, last) = (positions[0].widen(), positions[parents].widen());
    if first != 0 {
        return Err(Error::data(format!("positions must start at 0, not {first}")));
    }
    if let Some(place) = positions.windows(2).position(|pair| pair[0] > pair[1]) {
        let (from, to) = (positions[place].widen(), positions[place + 1].widen());
        return Err(Error::data(format!("positions decrease from {from} to {to} at index {}", place + 1)));
    }
    if last != length as u64 {
        return Err(Error::data(format!("positions end at {last}, but there are {length} coordinates")));
    }
    Ok(())
}

pub fn check_coordinates(coordinates: &Buffer, dimension: usize, size: usize) -> Result<()> {
    // The maximum vectorises and a search does not, so search only once there is something to find.
    if indices::largest(coordinates) < size as u64 {
        return Ok(());
    }
    let outside = for_index!(coordinates.scalar(), T => {
        coordinates.typed::<T>().iter().map(|index| index.widen()).enumerate().find(|&(_, index)| index >= size as u64)
    });
    outside.map_or(Ok(()), |(place, coordinate)| {
        Err(Error::data(format!(
            "coordinate {coordinate} at index {place} is out of range for dimension {dimension} of size {size}"
        )))
    })
}

/// The last of the levels that together tell apart the children of the compressed level `first`.
pub fn last_of_run(encoding: &Encoding, first: usize) -> usize {
    first + (first..encoding.rank()).take_while(|&level| encoding.has_runs(level)).count()
}

/// The first level and position that is not canonical, in a tensor that meets every other invariant.
pub fn first_disorder(tensor: &Tensor) -> Option<(usize, usize)> {
    let encoding = tensor.encoding();
    tensor.levels().iter().enumerate().find_map(|(level, arrays)| {
        let positions = arrays.positions.as_ref()?;
        let run = &tensor.levels()[level..=last_of_run(encoding, level)];
        let coordinates = run.iter().flat_map(|arrays| &arrays.coordinates);
        let position = for_index!(positions.scalar(), P => for_index!(encoding.coordinate_width?.scalar(), C => {
            let keys: SmallVec<[&[C]; 4]> = coordinates.map(Buffer::typed).collect();
            first_unsorted_child(positions.typed::<P>(), &keys)
        }))?;
        Some((level, position))
    })
}

fn first_unsorted_child<P: StoredIndex, C: StoredIndex>(positions: &[P], keys: &[&[C]]) -> Option<usize> {
    positions.windows(2).find_map(|bounds| {
        let mut later_children = bounds[0].widen() as usize + 1..bounds[1].widen() as usize;
        match keys {
            [key] => later_children.find(|&child| key[child - 1] >= key[child]),
            _ => later_children.find(|&child| crate::sort::compare(keys, child - 1, child).is_ge()),
        }
    })
}
