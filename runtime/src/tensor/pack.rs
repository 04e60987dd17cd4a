//! Packs sorted, distinct entries into levels.
//!
//! Each level in turn, from the top, moves every entry from its position in the level above to its position in this
//! one.

use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind};

use super::indices::{self, StoredIndex, for_index};
use super::sort::compare;
use super::unpack::{Located, locate};
use super::validate::{check_group_size, dense_length, last_of_run};
use crate::memory::buffer::BufferMut;
use crate::memory::fallible;
use crate::{Buffer, Error, LevelArrays, Result, Tensor};

struct Packer<'a> {
    shape: &'a [usize],
    encoding: &'a Encoding,
    /// The entries' coordinates in each level that is still to be packed.
    keys: Vec<Vec<u64>>,
    values: Buffer<'static>,
    /// The entries' positions in the last level packed.
    places: Vec<usize>,
    /// The number of positions in the last level packed.
    length: usize,
    levels: Vec<LevelArrays<'static>>,
}

/// `keys` holds the entries' coordinates in each level, which are in range, sorted and distinct.
pub fn pack(
    shape: &[usize],
    encoding: &Encoding,
    keys: Vec<Vec<u64>>,
    values: Buffer<'static>,
) -> Result<Tensor<'static>> {
    let places = fallible::zeros(values.len())?;
    let mut packer = Packer { shape, encoding, keys, values, places, length: 1, levels: Vec::new() };
    encoding.levels().iter().try_for_each(|level| packer.add(level))?;
    let Packer { mut values, places, length, levels, .. } = packer;
    if values.len() != length {
        values = values.scatter(&places, length, encoding.fill)?;
    }
    // Each level took the width that its own length needs, and they must all share the widest.
    let tensor = Tensor::assemble(shape, encoding.clone(), levels, values);
    tensor.with_widths(tensor.encoding())
}

impl Packer<'_> {
    fn add(&mut self, level: &Level) -> Result<()> {
        let number = self.levels.len();
        let positions = level.has_positions().then(|| self.compress(level.kind)).transpose()?;
        let key = std::mem::take(&mut self.keys[number]);
        let coordinates = match level.kind {
            LevelKind::Dense => {
                let size = level.size(self.shape);
                self.length = dense_length(self.length, size)?;
                self.places.iter_mut().zip(key).for_each(|(place, at)| *place = *place * size + at as usize);
                None
            }
            LevelKind::Structured(kept) => Some(self.fill_groups(level, kept as usize, key)?),
            kind => {
                if kind == LevelKind::Singleton {
                    self.check_one_child_each(&key).map_err(|error| {
                        error.at(format_args!("level {number} of {} is a singleton", self.encoding))
                    })?;
                }
                Some(for_index!(self.coordinate_width(level, &key, 0)?.scalar(), T => {
                    let mut coordinates = BufferMut::zeroed(self.length)?;
                    key.iter().zip(&self.places).for_each(|(&at, &place)| coordinates[place] = T::narrow(at));
                    coordinates.freeze()
                }))
            }
        };
        self.levels.push(LevelArrays { positions, coordinates });
        Ok(())
    }

    /// The width for the coordinates in `key` and those up to `filler`. The default goes by the shape, so that tensors
    /// of one shape share their generated code.
    fn coordinate_width(&self, level: &Level, key: &[u64], filler: u64) -> Result<IndexWidth> {
        let Some(width) = self.encoding.coordinate_width else {
            let sparse = self.encoding.levels().iter().filter(|level| level.has_coordinates());
            let size = sparse.map(|level| level.size(self.shape)).max().unwrap_or(0);
            return Ok(self.encoding.default_coordinate_width(size.saturating_sub(1) as u64));
        };
        indices::check_coordinate_width(key.iter().copied().fold(filler, u64::max), level, width).map(|()| width)
    }

    /// Gives each parent one child for each distinct key of the level's run, and returns the positions.
    fn compress(&mut self, kind: LevelKind) -> Result<Buffer<'static>> {
        let (number, parents, places) = (self.levels.len(), self.length, &mut self.places);
        let run = &self.keys[number..=last_of_run(self.encoding, number)];
        let starts_child =
            |entry: usize| entry == 0 || places[entry - 1] != places[entry] || compare(run, entry - 1, entry).is_ne();
        let starts = fallible::collect((0..places.len()).map(starts_child))?;
        let count = |starts: &[bool]| starts.iter().filter(|&&starts| starts).count();
        let interval = (kind == LevelKind::Padded).then(|| {
            let mut rest = &starts[..];
            let families = places.chunk_by(|left, right| left == right);
            families.map(|family| count(rest.split_off(..family.len()).unwrap_or_default())).max().unwrap_or(0)
        });
        self.length = interval.map_or_else(|| Ok(count(&starts)), |interval| dense_length(parents, interval))?;
        let width = self.encoding.position_width.unwrap_or(IndexWidth::default_for(self.length as u64));
        indices::check_position_width(self.length, width)?;
        for_index!(width.scalar(), T => {
            let has_starts = kind != LevelKind::Compressed;
            let mut positions = BufferMut::<T>::zeroed((parents << u32::from(has_starts)) + 1)?;
            let (mut entry, mut end) = (0, 0);
            for parent in 0..parents {
                let start = interval.map_or(end, |interval| parent * interval);
                end = start;
                while places.get(entry) == Some(&parent) {
                    end += usize::from(starts[entry]);
                    places[entry] = end - 1;
                    entry += 1;
                }
                match has_starts {
                    true => positions[2 * parent..][..2].copy_from_slice(&[start, end].map(|at| T::narrow(at as u64))),
                    false => positions[parent + 1] = T::narrow(end as u64),
                }
            }
            let last = positions.len() - 1;
            positions[last] = T::narrow(self.length as u64);
            Ok(positions.freeze())
        })
    }

    /// Gives each parent exactly `kept` children in the last level, and returns their coordinates.
    fn fill_groups(&mut self, level: &Level, kept: usize, mut key: Vec<u64>) -> Result<Buffer<'static>> {
        check_group_size(kept, level.size(self.shape), self.length)?;
        self.drop_spare_zeros(level, kept, &mut key)?;
        let (parents, length) = (self.length, dense_length(self.length, kept)?);
        let width = self.coordinate_width(level, &key, kept.saturating_sub(1) as u64)?;
        self.length = length;
        for_index!(width.scalar(), T => {
            let (mut coordinates, mut entry) = (BufferMut::<T>::zeroed(length)?, 0);
            for parent in 0..if kept == 0 { 0 } else { parents } {
                let end = entry + self.places[entry..].iter().take_while(|&&place| place == parent).count();
                let (mut missing, mut free) = (kept - (end - entry), 0);
                for position in parent * kept..(parent + 1) * kept {
                    if entry < end && (missing == 0 || key[entry] == free) {
                        (free, self.places[entry]) = (key[entry], position);
                        entry += 1;
                    } else {
                        missing -= 1;
                    }
                    coordinates[position] = T::narrow(free);
                    free += 1;
                }
            }
            Ok(coordinates.freeze())
        })
    }

    /// Leaves each group at most `kept` entries, by dropping those that equal the fill, highest first.
    fn drop_spare_zeros(&mut self, level: &Level, kept: usize, key: &mut Vec<u64>) -> Result<()> {
        if !self.places.iter().zip(self.places.iter().skip(kept)).any(|(first, later)| first == later) {
            return Ok(());
        }
        let mut stays = self.values.differs_from(self.encoding.fill)?;
        let mut rest = &mut stays[..];
        for family in self.places.chunk_by(|left, right| left == right) {
            let group = rest.split_off_mut(..family.len()).unwrap_or_default();
            let needed = group.iter().filter(|&&is_needed| is_needed).count();
            let Some(room) = kept.checked_sub(needed) else {
                let first = self.locate(vec![family[0]])?.coordinates;
                let first: Vec<u64> = first.iter().map(|at| at.first().copied().unwrap_or(0)).collect();
                let size = level.size(self.shape);
                return Err(Error::data(format!(
                    "the group that starts at {first:?} has {needed} non-zeros, \
                     but {kept}:{size} sparsity allows {kept}"
                )));
            };
            group.iter_mut().filter(|stays| !**stays).take(room).for_each(|stays| *stays = true);
        }
        self.values = self.values.gather(&fallible::places_of(&stays)?)?;
        fallible::keep(key, &stays);
        fallible::keep(&mut self.places, &stays);
        Ok(())
    }

    /// Finds positions of the last level packed.
    fn locate(&self, places: Vec<usize>) -> Result<Located> {
        locate(self.shape, &self.encoding.levels()[..self.levels.len()], &self.levels, places)
    }

    /// A parent that is padding needs no child, and gets one that is padding too.
    fn check_one_child_each(&self, key: &[u64]) -> Result<()> {
        let places = &self.places;
        if let Some(entry) = (1..key.len()).find(|&at| places[at - 1] == places[at] && key[at - 1] != key[at]) {
            let (parent, first, second) = (places[entry], key[entry - 1], key[entry]);
            return Err(Error::data(format!("parent {parent} has more than one child, at {first} and {second}")));
        }
        if places.chunk_by(|left, right| left == right).count() == self.length {
            return Ok(());
        }
        let mut is_childless = fallible::collect(std::iter::repeat_n(true, self.length))?;
        places.iter().for_each(|&parent| is_childless[parent] = false);
        let mut childless = fallible::places_of(&is_childless)?;
        // With no entries, the level may have no coordinate to give to padding.
        if let Some(are_entries) = self.locate(fallible::collect(childless.iter().copied())?)?.are_entries
            && self.encoding.levels()[self.levels.len()].size(self.shape) > 0
        {
            fallible::keep(&mut childless, &are_entries);
        }
        childless.first().map_or(Ok(()), |parent| Err(Error::data(format!("parent {parent} has no child"))))
    }
}
