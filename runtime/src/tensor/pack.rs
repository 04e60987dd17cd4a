//! Packs sorted, distinct entries into the arrays of any format.
//!
//! Levels are packed from the top down. Each entry carries its position in the level that was packed last, and packing
//! the next level turns that into its position in the new one. After the last level, it is the position of the entry's
//! value. For the entries (0, 0), (0, 2) and (2, 1) of a 3 x 3 matrix in `csr`:
//!
//! ```text
//! level        arrays                                    entry positions
//! (root)                                                 0 0 0
//! dense                                                  0 0 2
//! compressed   positions 0 2 2 3, coordinates 0 2 1      0 1 2
//! ```

use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind};

use super::buffer::BufferMut;
use super::buffer::indices::{self, StoredIndex, for_index};
use super::locate::{Locations, locate};
use super::sort::compare;
use super::validate::{check_group_size, dense_length, last_of_run};
use crate::memory::fallible;
use crate::{Buffer, Error, LevelArrays, Result, Tensor};

struct Packer<'a> {
    shape: &'a [usize],
    encoding: &'a Encoding,
    /// The entries' coordinates in each level that is still to be packed.
    keys: Vec<Vec<u64>>,
    values: Buffer<'static>,
    /// The entries' positions in the last level packed.
    entry_positions: Vec<usize>,
    /// The number of positions in the last level packed.
    length: usize,
    levels: Vec<LevelArrays<'static>>,
}

/// Builds a tensor. `keys` holds the entries' coordinates in each level, which must be in range, sorted and distinct.
pub fn pack(
    shape: &[usize],
    encoding: &Encoding,
    keys: Vec<Vec<u64>>,
    values: Buffer<'static>,
) -> Result<Tensor<'static>> {
    let entry_positions = fallible::zeros(values.len())?;
    let mut packer = Packer { shape, encoding, keys, values, entry_positions, length: 1, levels: Vec::new() };
    encoding.levels().iter().try_for_each(|level| packer.add(level))?;
    let Packer { mut values, entry_positions, length, levels, .. } = packer;
    if values.len() != length {
        values = values.scatter(&entry_positions, length, encoding.fill)?;
    }
    // Each level was given the width that its length needs, but a tensor has one width for all levels: the widest.
    let tensor = Tensor::assemble(shape, encoding.clone(), levels, values);
    tensor.with_widths(tensor.encoding())
}

impl Packer<'_> {
    fn add(&mut self, level: &Level) -> Result<()> {
        let level_index = self.levels.len();
        let positions = level.has_positions().then(|| self.compress(level.kind)).transpose()?;
        let key = std::mem::take(&mut self.keys[level_index]);
        let coordinates = match level.kind {
            LevelKind::Dense => {
                let size = level.size(self.shape);
                self.length = dense_length(self.length, size)?;
                self.entry_positions
                    .iter_mut()
                    .zip(key)
                    .for_each(|(position, coordinate)| *position = *position * size + coordinate as usize);
                None
            }
            LevelKind::Structured(kept) => Some(self.fill_groups(level, kept as usize, key)?),
            kind => {
                if kind == LevelKind::Singleton {
                    self.check_one_child_each(&key).map_err(|error| {
                        error.at(format_args!("level {level_index} of {} is a singleton", self.encoding))
                    })?;
                }
                Some(for_index!(self.coordinate_width(level, &key, 0)?.scalar(), T => {
                    let mut coordinates = BufferMut::zeroed(self.length)?;
                    for (&coordinate, &position) in key.iter().zip(&self.entry_positions) {
                        coordinates[position] = T::narrow(coordinate);
                    }
                    coordinates.freeze()
                }))
            }
        };
        self.levels.push(LevelArrays { positions, coordinates });
        Ok(())
    }

    /// The width for a level that stores the coordinates in `key`, and also some up to `largest_added` that fill its
    /// groups. If the encoding fixes no width, it depends only on the shape, so that tensors of one shape share their
    /// generated code.
    fn coordinate_width(&self, level: &Level, key: &[u64], largest_added: u64) -> Result<IndexWidth> {
        let Some(width) = self.encoding.coordinate_width else {
            let sparse = self.encoding.levels().iter().filter(|level| level.has_coordinates());
            let size = sparse.map(|level| level.size(self.shape)).max().unwrap_or(0);
            return Ok(self.encoding.default_coordinate_width(size.saturating_sub(1) as u64));
        };
        indices::check_coordinate_width(key.iter().copied().fold(largest_added, u64::max), level, width).map(|()| width)
    }

    /// Packs the positions of a compressed, loose or padded level. Each parent gets one child for each distinct
    /// coordinate. Where singleton levels follow, as in `coo`, it gets one for each distinct tuple of coordinates in
    /// those levels too.
    fn compress(&mut self, kind: LevelKind) -> Result<Buffer<'static>> {
        let (level_index, parents, entry_positions) = (self.levels.len(), self.length, &mut self.entry_positions);
        let run = &self.keys[level_index..=last_of_run(self.encoding, level_index)];
        let starts_child = |entry: usize| {
            entry == 0 || entry_positions[entry - 1] != entry_positions[entry] || compare(run, entry - 1, entry).is_ne()
        };
        let is_new_child = fallible::collect((0..entry_positions.len()).map(starts_child))?;
        let count = |is_new_child: &[bool]| is_new_child.iter().filter(|&&is_new_child| is_new_child).count();
        // In a padded level, every parent has room for as many children as the fullest one has.
        let stride = (kind == LevelKind::Padded).then(|| {
            let mut remaining = &is_new_child[..];
            let sibling_groups = entry_positions.chunk_by(|left, right| left == right);
            sibling_groups
                .map(|siblings| count(remaining.split_off(..siblings.len()).unwrap_or_default()))
                .max()
                .unwrap_or(0)
        });
        self.length = stride.map_or_else(|| Ok(count(&is_new_child)), |stride| dense_length(parents, stride))?;
        let width = self.encoding.position_width.unwrap_or(IndexWidth::default_for(self.length as u64));
        indices::check_position_width(self.length, width)?;
        for_index!(width.scalar(), T => {
            let has_gaps = kind != LevelKind::Compressed;
            let mut positions = BufferMut::<T>::zeroed((parents << u32::from(has_gaps)) + 1)?;
            let (mut entry, mut end) = (0, 0);
            for parent in 0..parents {
                let start = stride.map_or(end, |stride| parent * stride);
                end = start;
                while entry_positions.get(entry) == Some(&parent) {
                    end += usize::from(is_new_child[entry]);
                    entry_positions[entry] = end - 1;
                    entry += 1;
                }
                let range = [start, end].map(|bound| T::narrow(bound as u64));
                match has_gaps {
                    true => positions[2 * parent..][..2].copy_from_slice(&range),
                    false => positions[parent + 1] = range[1],
                }
            }
            let last = positions.len() - 1;
            positions[last] = T::narrow(self.length as u64);
            Ok(positions.freeze())
        })
    }

    /// Packs a structured (N:M) level, and returns its coordinates. Each parent gets exactly `kept` children: a group
    /// with too few entries is filled up at its lowest unused coordinates.
    fn fill_groups(&mut self, level: &Level, kept: usize, mut key: Vec<u64>) -> Result<Buffer<'static>> {
        check_group_size(kept, level.size(self.shape), self.length)?;
        self.drop_surplus_fill_values(level, kept, &mut key)?;
        let (parents, length) = (self.length, dense_length(self.length, kept)?);
        let width = self.coordinate_width(level, &key, kept.saturating_sub(1) as u64)?;
        self.length = length;
        for_index!(width.scalar(), T => {
            let (mut coordinates, mut entry) = (BufferMut::<T>::zeroed(length)?, 0);
            for parent in 0..if kept == 0 { 0 } else { parents } {
                let children = self.entry_positions[entry..].iter().take_while(|&&position| position == parent);
                let end = entry + children.count();
                let (mut missing, mut next_coordinate) = (kept - (end - entry), 0);
                for position in parent * kept..(parent + 1) * kept {
                    if entry < end && (missing == 0 || key[entry] == next_coordinate) {
                        (next_coordinate, self.entry_positions[entry]) = (key[entry], position);
                        entry += 1;
                    } else {
                        missing -= 1;
                    }
                    coordinates[position] = T::narrow(next_coordinate);
                    next_coordinate += 1;
                }
            }
            Ok(coordinates.freeze())
        })
    }

    /// Reduces each group to at most `kept` entries, by dropping entries that equal the fill value, from the highest
    /// coordinate down. It is an error if more than `kept` entries differ from the fill value.
    fn drop_surplus_fill_values(&mut self, level: &Level, kept: usize, key: &mut Vec<u64>) -> Result<()> {
        if !self.entry_positions.iter().zip(self.entry_positions.iter().skip(kept)).any(|(first, later)| first == later)
        {
            return Ok(());
        }
        let mut is_kept = self.values.differs_from(self.encoding.fill)?;
        let mut remaining = &mut is_kept[..];
        for siblings in self.entry_positions.chunk_by(|left, right| left == right) {
            let group = remaining.split_off_mut(..siblings.len()).unwrap_or_default();
            let needed = group.iter().filter(|&&is_needed| is_needed).count();
            let Some(room) = kept.checked_sub(needed) else {
                let first = self.locate(vec![siblings[0]])?.coordinates;
                let first: Vec<u64> = first.iter().map(|array| array.first().copied().unwrap_or(0)).collect();
                let size = level.size(self.shape);
                return Err(Error::data(format!(
                    "the group that starts at {first:?} has {needed} non-zeros, \
                     but {kept}:{size} sparsity allows {kept}"
                )));
            };
            group.iter_mut().filter(|is_kept| !**is_kept).take(room).for_each(|is_kept| *is_kept = true);
        }
        self.values = self.values.gather(&fallible::true_indices(&is_kept)?)?;
        fallible::retain_flagged(key, &is_kept);
        fallible::retain_flagged(&mut self.entry_positions, &is_kept);
        Ok(())
    }

    /// The coordinates of these positions of the level that was packed last.
    fn locate(&self, positions: Vec<usize>) -> Result<Locations> {
        locate(self.shape, &self.encoding.levels()[..self.levels.len()], &self.levels, positions)
    }

    /// Checks that a singleton level can store the entries: each parent must have exactly one child. A parent that is
    /// padding is exempt, and gets a child that is padding too.
    fn check_one_child_each(&self, key: &[u64]) -> Result<()> {
        let entry_positions = &self.entry_positions;
        if let Some(entry) = (1..key.len())
            .find(|&entry| entry_positions[entry - 1] == entry_positions[entry] && key[entry - 1] != key[entry])
        {
            let (parent, first, second) = (entry_positions[entry], key[entry - 1], key[entry]);
            return Err(Error::data(format!("parent {parent} has more than one child, at {first} and {second}")));
        }
        if entry_positions.chunk_by(|left, right| left == right).count() == self.length {
            return Ok(());
        }
        let mut is_childless = fallible::collect(std::iter::repeat_n(true, self.length))?;
        entry_positions.iter().for_each(|&parent| is_childless[parent] = false);
        let mut childless = fallible::true_indices(&is_childless)?;
        // A level of size 0 has no coordinate to give even to padding, so there no parent is exempt.
        if let Some(are_entries) = self.locate(fallible::collect(childless.iter().copied())?)?.are_entries
            && self.encoding.levels()[self.levels.len()].size(self.shape) > 0
        {
            fallible::retain_flagged(&mut childless, &are_entries);
        }
        childless.first().map_or(Ok(()), |parent| Err(Error::data(format!("parent {parent} has no child"))))
    }
}
