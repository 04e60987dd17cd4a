//! Unpacks levels into a list of entries.
//!
//! The walk goes up from the values, so its cost follows the entries and not the sizes of empty dense levels.

use sparsec_dialects::{Level, LevelKind, MAX_RANK, Part};

use super::indices::{StoredIndex, for_index};
use super::values::CHUNK;
use crate::memory::fallible;
use crate::{ElementValue, Entries, Error, LevelArrays, Result, Tensor};

/// The parent of a position that lies in a gap.
const NO_PARENT: usize = usize::MAX;

/// Where some positions of a level lie in the tensor.
pub(crate) struct Located {
    /// For each dimension, the coordinates of the positions that are not padding.
    pub coordinates: Vec<Vec<u64>>,
    /// For each position, whether it is not padding. `None` where none can be.
    pub are_entries: Option<Vec<bool>>,
}

impl Tensor<'_> {
    /// Every stored entry, in storage order. Padding is left out.
    pub fn entries(&self) -> Result<Entries> {
        let Located { coordinates, are_entries } = self.locate(fallible::collect(0..self.values().len())?)?;
        let values = match are_entries {
            None => self.values().to_static()?,
            Some(are_entries) => self.values().gather(&fallible::places_of(&are_entries)?)?,
        };
        Ok(Entries { shape: self.shape().to_vec(), coordinates, values })
    }

    /// Whether some of the values may be no entries.
    pub fn may_have_padding(&self) -> bool {
        may_have_padding(self.shape(), self.encoding().levels())
    }

    /// The number of stored entries, zeros included. Where there may be padding, this walks the whole tensor.
    pub fn stored(&self) -> usize {
        if !self.may_have_padding() {
            return self.values().len();
        }
        let mut count = 0;
        self.for_each_place(|_| count += 1);
        count
    }

    /// Visits the place among the values of each stored entry, in storage order, and allocates nothing.
    pub fn for_each_place(&self, mut visit: impl FnMut(usize)) {
        match self.may_have_padding() && !self.values().is_empty() {
            true => self.descend(0, 0, &mut [0; MAX_RANK], &mut visit),
            false => (0..self.values().len()).for_each(visit),
        }
    }

    /// The same for their values.
    #[inline]
    pub fn for_each_value(&self, mut visit: impl FnMut(ElementValue)) {
        let values = self.values();
        if self.may_have_padding() {
            return self.for_each_place(|place| visit(values.value(place)));
        }
        // A chunk at a time, so that `visit` is inlined into one loop.
        let mut chunk = [ElementValue::Integer(0); CHUNK];
        for first in (0..values.len()).step_by(CHUNK) {
            values.read_values(first, &mut chunk);
            chunk[..CHUNK.min(values.len() - first)].iter().copied().for_each(&mut visit);
        }
    }

    /// `sums` holds, for each dimension, what the levels above `number` contribute to its coordinate.
    fn descend(&self, number: usize, parent: usize, sums: &mut [u64], visit: &mut dyn FnMut(usize)) {
        let (shape, levels) = (self.shape(), self.encoding().levels());
        let Some(level) = levels.get(number) else {
            if levels.iter().all(|level| coordinate(level, shape, |at| sums[at]) < shape[level.dimension] as u64) {
                visit(parent);
            }
            return;
        };
        let LevelArrays { positions, coordinates } = &self.levels()[number];
        let position = |at| positions.as_ref().map_or(0, |positions| positions.index(at) as usize);
        let each = |count: usize| parent * count..(parent + 1) * count;
        let children = match level.kind {
            LevelKind::Dense => each(level.size(shape)),
            LevelKind::Singleton => each(1),
            LevelKind::Structured(kept) => each(kept as usize),
            LevelKind::Compressed => position(parent)..position(parent + 1),
            LevelKind::Loose | LevelKind::Padded => position(2 * parent)..position(2 * parent + 1),
        };
        let above = sums[level.dimension];
        for child in children.clone() {
            let key = coordinates.as_ref().map_or((child - children.start) as u64, |all| all.index(child));
            sums[level.dimension] = above + key * weight(level);
            self.descend(number + 1, child, sums, visit);
        }
        sums[level.dimension] = above;
    }

    /// Finds the values at `places`.
    pub(crate) fn locate(&self, places: Vec<usize>) -> Result<Located> {
        locate(self.shape(), self.encoding().levels(), self.levels(), places)
    }
}

fn may_have_padding(shape: &[usize], levels: &[Level]) -> bool {
    levels.iter().any(|level| match level.part {
        _ if level.has_gaps() => true,
        Part::Whole => false,
        Part::Quotient(block) | Part::Remainder(block) => !shape[level.dimension].is_multiple_of(block as usize),
        Part::Diagonal(_) => true,
    })
}

/// What one step along `level` adds to the sum for its dimension.
fn weight(level: &Level) -> u64 {
    if let Part::Quotient(block) = level.part { block.into() } else { 1 }
}

/// The coordinate in the dimension of `level`, from each dimension's sum. Before the first, it wraps to a huge one.
fn coordinate(level: &Level, shape: &[usize], sum: impl Fn(usize) -> u64) -> u64 {
    match level.part {
        Part::Diagonal(other) => (sum(other) + shape[level.dimension] as u64).wrapping_sub(sum(level.dimension)),
        _ => sum(level.dimension),
    }
}

/// Finds positions of the last of `levels`, which may be only the first few of a tensor's. It is quickest where
/// `places` ascend.
pub(crate) fn locate(
    shape: &[usize],
    levels: &[Level],
    arrays: &[LevelArrays],
    mut places: Vec<usize>,
) -> Result<Located> {
    let count = places.len();
    let mut are_entries =
        may_have_padding(shape, levels).then(|| fallible::collect(std::iter::repeat_n(true, count))).transpose()?;
    let mut sums = vec![Vec::new(); shape.len()];
    for (level, arrays) in levels.iter().zip(arrays).rev() {
        let mut keys = match &arrays.coordinates {
            None => leave_dense_level(&mut places, level.size(shape))?,
            Some(coordinates) => for_index!(coordinates.scalar(), T => {
                let coordinates = coordinates.typed::<T>();
                fallible::collect(places.iter().map(|&place| coordinates[place].widen()))?
            }),
        };
        if weight(level) > 1 {
            keys.iter_mut().for_each(|key| *key *= weight(level));
        }
        keys.iter_mut().zip(&sums[level.dimension]).for_each(|(key, inner)| *key += inner);
        sums[level.dimension] = keys;
        match (level.kind, &arrays.positions, &mut are_entries) {
            (LevelKind::Structured(kept), ..) => places.iter_mut().for_each(|place| *place /= kept as usize),
            (LevelKind::Compressed, Some(positions), _) => {
                for_index!(positions.scalar(), T => leave_compressed_level(&mut places, positions.typed::<T>()));
            }
            (_, Some(positions), Some(are_entries)) => {
                let parents = for_index!(positions.scalar(), T => loose_parents(positions.typed::<T>()))?;
                if positions.len() == 1 {
                    // With no parent the whole level is a gap, and there is nowhere to go up to.
                    let are_entries = Some(fallible::zeros(count)?);
                    return Ok(Located { coordinates: vec![Vec::new(); shape.len()], are_entries });
                }
                for (place, is_entry) in places.iter_mut().zip(are_entries) {
                    *is_entry &= parents[*place] != NO_PARENT;
                    *place = if *is_entry { parents[*place] } else { 0 };
                }
            }
            _ => {}
        }
    }
    if let Some(are_entries) = &mut are_entries {
        let is_known = |dimension| levels.iter().any(|level| level.dimension == dimension);
        for level in levels.iter().filter(|level| !matches!(level.part, Part::Diagonal(other) if !is_known(other))) {
            for (entry, is_entry) in are_entries.iter_mut().enumerate() {
                let own = coordinate(level, shape, |dimension| sums[dimension][entry]);
                *is_entry &= own < shape[level.dimension] as u64;
                sums[level.dimension][entry] = own;
            }
        }
        sums.iter_mut().for_each(|coordinates| fallible::keep(coordinates, are_entries));
    }
    Ok(Located { coordinates: sums, are_entries })
}

/// Moves each place to its parent, and returns the coordinates that the places had.
pub(crate) fn leave_dense_level(places: &mut [usize], size: usize) -> Result<Vec<u64>> {
    fallible::collect(places.iter_mut().map(|place| {
        let coordinate = *place % size;
        *place /= size;
        coordinate as u64
    }))
}

fn leave_compressed_level<T: StoredIndex>(places: &mut [usize], positions: &[T]) {
    let mut parent = 0;
    for place in places {
        let is_reached = |position: &T| position.widen() <= *place as u64;
        if !is_reached(&positions[parent]) || is_reached(&positions[parent + 1]) {
            let is_next = positions.get(parent + 2).is_some_and(|end| !is_reached(end));
            parent = match is_next && is_reached(&positions[parent + 1]) {
                true => parent + 1,
                false => positions.partition_point(is_reached) - 1,
            };
        }
        *place = parent;
    }
}

/// The parent of each position in a loose level, whose ranges may come in any order but lie inside it.
pub(crate) fn loose_parents<T: StoredIndex>(positions: &[T]) -> Result<Vec<usize>> {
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
