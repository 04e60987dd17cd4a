//! Reads the stored entries out of a tensor in any format, and skips its padding: as a list, or one at a time without
//! allocating.

use sparsec_dialects::{LevelKind, MAX_RANK};

use super::buffer::values::VALUES_PER_CHUNK;
use super::locate::{Locations, coordinate_scale, dimension_coordinate, locate, may_have_padding};
use crate::memory::fallible;
use crate::{ElementValue, Entries, LevelArrays, Result, Tensor};

impl Tensor<'_> {
    /// Every stored entry, in storage order. Padding is left out.
    pub fn entries(&self) -> Result<Entries> {
        let Locations { coordinates, are_entries } = self.locate(fallible::collect(0..self.values().len())?)?;
        let values = match are_entries {
            None => self.values().to_static()?,
            Some(are_entries) => self.values().gather(&fallible::true_indices(&are_entries)?)?,
        };
        Ok(Entries { shape: self.shape().to_vec(), coordinates, values })
    }

    /// Whether some of the values may be padding and not entries.
    pub fn may_have_padding(&self) -> bool {
        may_have_padding(self.shape(), self.encoding().levels())
    }

    /// The number of stored entries, zeros included. Where there may be padding, this walks the whole tensor.
    pub fn stored(&self) -> usize {
        if !self.may_have_padding() {
            return self.values().len();
        }
        let mut count = 0;
        self.for_each_position(|_| count += 1);
        count
    }

    /// Calls `visit` with the position of each stored entry's value, in storage order. This allocates nothing.
    pub fn for_each_position(&self, mut visit: impl FnMut(usize)) {
        match self.may_have_padding() && !self.values().is_empty() {
            true => self.visit_entries_under(0, 0, &mut [0; MAX_RANK], &mut visit),
            false => (0..self.values().len()).for_each(visit),
        }
    }

    /// Calls `visit` with the value of each stored entry, in storage order. This allocates nothing.
    #[inline]
    pub fn for_each_value(&self, mut visit: impl FnMut(ElementValue)) {
        let values = self.values();
        if self.may_have_padding() {
            return self.for_each_position(|position| visit(values.value(position)));
        }
        // Values are converted a chunk at a time, so that `visit` is inlined into one loop and not into one for each
        // element type.
        let mut chunk = [ElementValue::Integer(0); VALUES_PER_CHUNK];
        for first in (0..values.len()).step_by(VALUES_PER_CHUNK) {
            values.read_values(first, &mut chunk);
            chunk[..VALUES_PER_CHUNK.min(values.len() - first)].iter().copied().for_each(&mut visit);
        }
    }

    /// Visits the entries under the position `parent` of the level above `level_index`. `sums` holds, for each
    /// dimension, what the levels above contribute to its coordinate.
    fn visit_entries_under(&self, level_index: usize, parent: usize, sums: &mut [u64], visit: &mut dyn FnMut(usize)) {
        let (shape, levels) = (self.shape(), self.encoding().levels());
        let Some(level) = levels.get(level_index) else {
            if levels.iter().all(|level| {
                dimension_coordinate(level, shape, |dimension| sums[dimension]) < shape[level.dimension] as u64
            }) {
                visit(parent);
            }
            return;
        };
        let LevelArrays { positions, coordinates } = &self.levels()[level_index];
        let position = |index| positions.as_ref().map_or(0, |positions| positions.index(index) as usize);
        let fixed_children = |count: usize| parent * count..(parent + 1) * count;
        let children = match level.kind {
            LevelKind::Dense => fixed_children(level.size(shape)),
            LevelKind::Singleton => fixed_children(1),
            LevelKind::Structured(kept) => fixed_children(kept as usize),
            LevelKind::Compressed => position(parent)..position(parent + 1),
            LevelKind::Loose | LevelKind::Padded => position(2 * parent)..position(2 * parent + 1),
        };
        let sum_above = sums[level.dimension];
        for child in children.clone() {
            let key = coordinates.as_ref().map_or((child - children.start) as u64, |array| array.index(child));
            sums[level.dimension] = sum_above + key * coordinate_scale(level);
            self.visit_entries_under(level_index + 1, child, sums, visit);
        }
        sums[level.dimension] = sum_above;
    }

    /// The coordinates of the values at these positions.
    pub(crate) fn locate(&self, positions: Vec<usize>) -> Result<Locations> {
        locate(self.shape(), self.encoding().levels(), self.levels(), positions)
    }
}
