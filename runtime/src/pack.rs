//! Packs a list of entries into levels.
//!
//! The entries are sorted once. Then each level in turn, from the top, moves every entry from its position in the
//! level above to its position in this one.

use std::borrow::Cow;

use sparsec_dialects::{Encoding, IndexWidth, LevelKind};

use crate::element::{Element, for_element};
use crate::indices::{self, StoredIndex, for_index};
use crate::memory::BufferMut;
use crate::sort::{compare, sorted_order};
use crate::validate::{check_coordinates, check_layout, dense_length, last_of_run};
use crate::{Buffer, Error, LevelArrays, Native, Result, Tensor, fallible};

/// A tensor as a list of entries, in any order and perhaps with duplicates.
#[derive(Clone, Debug)]
pub struct Entries {
    pub shape: Vec<usize>,
    /// One array for each dimension, as long as `values`.
    pub coordinates: Vec<Vec<u64>>,
    pub values: Buffer<'static>,
}

/// The entries' coordinates in one level.
type Key<'a> = Cow<'a, [u64]>;

impl Entries {
    /// Sorts the entries and sums duplicates in their given order. Zeros stay stored.
    pub fn pack(&self, encoding: &Encoding) -> Result<Tensor<'static>> {
        self.check(encoding)?;
        let (keys, values) = self.canonical(encoding)?;
        let coordinate_width = self.coordinate_width(encoding)?;

        let mut places = fallible::zeros::<usize>(values.len())?;
        let mut length = 1;
        let mut levels = Vec::new();
        for (number, level) in encoding.levels().iter().enumerate() {
            let (key, size) = (&keys[number], self.shape[level.dimension]);
            let mut arrays = LevelArrays::default();
            match level.kind {
                LevelKind::Dense => {
                    length = dense_length(length, size)?;
                    places.iter_mut().zip(key.iter()).for_each(|(place, &at)| *place = *place * size + at as usize);
                }
                LevelKind::Compressed => {
                    let run = &keys[number..=last_of_run(encoding, number)];
                    let (positions, children) = compress(run, &mut places, length, encoding.position_width)?;
                    (arrays.positions, length) = (Some(positions), children);
                }
                LevelKind::Loose | LevelKind::Padded | LevelKind::Structured(_) => todo!(),
                LevelKind::Singleton => check_one_child_each(key, &places, length)
                    .map_err(|error| error.at(format_args!("level {number} of {encoding} is a singleton")))?,
            }
            if level.has_coordinates() {
                let coordinates = for_index!(coordinate_width.scalar(), T => {
                    scatter(key.iter().map(|&coordinate| T::narrow(coordinate)), &places, length)
                });
                arrays.coordinates = Some(coordinates?);
            }
            levels.push(arrays);
        }
        let values = match values.len() == length {
            true => values,
            false => for_element!(values.scalar(), T => scatter(values.typed::<T>().iter().copied(), &places, length))?,
        };
        // Each level took the width that its own length needs, and they must all share the widest.
        let tensor = Tensor::assemble(&self.shape, encoding.clone(), levels, values);
        tensor.with_widths(tensor.encoding())
    }

    fn check(&self, encoding: &Encoding) -> Result<()> {
        check_layout(&self.shape, encoding, self.values.scalar())?;
        let (rank, arrays) = (self.shape.len(), self.coordinates.len());
        if arrays != rank {
            return Err(Error::data(format!("expected {rank} arrays of coordinates, found {arrays}")));
        }
        for (dimension, (coordinates, &size)) in self.coordinates.iter().zip(&self.shape).enumerate() {
            let (found, values) = (coordinates.len(), self.values.len());
            if found != values {
                return Err(Error::data(format!("dimension {dimension} has {found} coordinates for {values} values")));
            }
            check_coordinates(&Buffer::borrowed(coordinates), dimension, size)?;
        }
        Ok(())
    }

    /// The default goes by the shape, so that tensors of one shape share their generated code.
    fn coordinate_width(&self, encoding: &Encoding) -> Result<IndexWidth> {
        let stored = encoding.levels().iter().filter(|level| level.has_coordinates()).map(|level| level.dimension);
        let Some(width) = encoding.coordinate_width else {
            let size = stored.map(|dimension| self.shape[dimension]).max().unwrap_or(0);
            return Ok(IndexWidth::default_for(size.saturating_sub(1) as u64));
        };
        for dimension in stored {
            let largest = indices::largest(&Buffer::borrowed(&self.coordinates[dimension]));
            indices::check_coordinate_width(largest, dimension, width)?;
        }
        Ok(width)
    }

    /// Each level's coordinates and the values, sorted and without duplicates.
    fn canonical(&self, encoding: &Encoding) -> Result<(Vec<Key<'_>>, Buffer<'static>)> {
        let keys: Vec<&[u64]> = encoding.levels().iter().map(|level| &self.coordinates[level.dimension][..]).collect();
        let len = self.values.len();
        if (1..len).all(|entry| compare(&keys, entry - 1, entry).is_lt()) {
            return Ok((keys.into_iter().map(Cow::Borrowed).collect(), self.values.clone()));
        }
        let mut order = Vec::new();
        sorted_order(&keys, len, &mut order)?;
        let mut keys = keys.iter().map(|key| fallible::gather(key, &order)).collect::<Result<Vec<_>>>()?;
        let values = for_element!(self.values.scalar(), T => {
            sum_duplicates(&mut keys, self.values.typed::<T>(), &order)
        })?;
        Ok((keys.into_iter().map(Cow::Owned).collect(), values))
    }
}

/// Removes the duplicates from sorted `keys`, whose values are `values` taken in `order`.
fn sum_duplicates<T: Element>(keys: &mut [Vec<u64>], values: &[T], order: &[usize]) -> Result<Buffer<'static>> {
    let mut sums = BufferMut::collect(order.iter().map(|&entry| values[entry]))?;
    let Some(first) = (1..sums.len()).find(|&entry| compare(keys, entry - 1, entry).is_eq()) else {
        return Ok(sums.freeze());
    };
    let mut kept = first;
    for entry in first..sums.len() {
        if compare(keys, kept - 1, entry).is_eq() {
            sums[kept - 1] = sums[kept - 1].plus(sums[entry]);
        } else {
            keys.iter_mut().for_each(|key| key[kept] = key[entry]);
            sums[kept] = sums[entry];
            kept += 1;
        }
    }
    keys.iter_mut().for_each(|key| key.truncate(kept));
    Buffer::borrowed(&sums[..kept]).to_static()
}

/// Gives each parent one child for each distinct value of `run`. Returns the positions and the number of children.
fn compress(
    run: &[Key],
    places: &mut [usize],
    parents: usize,
    width: Option<IndexWidth>,
) -> Result<(Buffer<'static>, usize)> {
    let starts_child =
        |entry: usize| entry == 0 || places[entry - 1] != places[entry] || compare(run, entry - 1, entry).is_ne();
    let starts = fallible::collect((0..places.len()).map(starts_child))?;
    let length = starts.iter().filter(|&&starts| starts).count();
    let width = width.unwrap_or(IndexWidth::default_for(length as u64));
    indices::check_position_width(length, width)?;
    for_index!(width.scalar(), T => {
        let mut positions = BufferMut::<T>::zeroed(parents + 1)?;
        let (mut children, mut filled) = (0, 1);
        for (place, starts) in places.iter_mut().zip(starts) {
            positions[filled..*place + 1].fill(T::narrow(children));
            filled = *place + 1;
            children += u64::from(starts);
            *place = children as usize - 1;
        }
        positions[filled..].fill(T::narrow(children));
        Ok((positions.freeze(), length))
    })
}

fn check_one_child_each(key: &[u64], places: &[usize], parents: usize) -> Result<()> {
    let mut next_parent = 0;
    for (entry, &parent) in places.iter().enumerate() {
        if parent > next_parent {
            break;
        }
        if parent < next_parent && key[entry - 1] != key[entry] {
            let (first, second) = (key[entry - 1], key[entry]);
            return Err(Error::data(format!("parent {parent} has more than one child, at {first} and {second}")));
        }
        next_parent = parent + 1;
    }
    match next_parent == parents {
        true => Ok(()),
        false => Err(Error::data(format!("parent {next_parent} has no child"))),
    }
}

/// An array of `length` zeros with each item at its place.
pub(crate) fn scatter<T: Native>(
    items: impl Iterator<Item = T>,
    places: &[usize],
    length: usize,
) -> Result<Buffer<'static>> {
    let mut array = BufferMut::zeroed(length)?;
    items.zip(places).for_each(|(item, &place)| array[place] = item);
    Ok(array.freeze())
}
