//! Puts unused positions between the ranges of `loose_compressed` levels.
//!
//! The format allows such gaps, but packing never makes any, so code that mishandles them would otherwise go untested.

use sparsec_dialects::{IndexWidth, LevelKind};
use sparsec_runtime::{Buffer, BufferMut, LevelArrays, Tensor};

/// A copy of `source` under construction, with the positions and coordinates of each level.
struct GapInserter<'t> {
    source: &'t Tensor<'t>,
    positions: Vec<Vec<u64>>,
    coordinates: Vec<Vec<u64>>,
    values: Vec<u8>,
}

impl GapInserter<'_> {
    /// Copies everything under the position `parent` of the level above `level_index`. A `parent` of `None` is a
    /// position in a gap, which gets made-up contents.
    fn copy_children(&mut self, level_index: usize, parent: Option<usize>) {
        let source = self.source;
        let Some(level) = source.encoding().levels().get(level_index) else {
            let width = source.element().bytes();
            let value =
                parent.map_or(&[1; 16][..width], |position| &source.values().as_bytes()[position * width..][..width]);
            return self.values.extend(value);
        };
        let LevelArrays { positions, coordinates } = &source.levels()[level_index];
        let position_at = |place| positions.as_ref().map_or(0, |array| array.index(place) as usize);
        let fixed_range = |count: usize| parent.map_or(0..count, |parent| parent * count..(parent + 1) * count);
        let range = match level.kind {
            LevelKind::Dense => fixed_range(level.size(source.shape())),
            LevelKind::Singleton => fixed_range(1),
            LevelKind::Structured(kept) => fixed_range(kept as usize),
            LevelKind::Compressed => parent.map_or(0..0, |parent| position_at(parent)..position_at(parent + 1)),
            _ => parent.map_or(0..0, |parent| position_at(2 * parent)..position_at(2 * parent + 1)),
        };
        let gap = |this: &mut Self| {
            if level.has_gaps() && parent.is_some() {
                this.coordinates[level_index].push(0);
                this.copy_children(level_index + 1, None);
            }
        };
        gap(self);
        self.positions[level_index].push(self.coordinates[level_index].len() as u64);
        for child in range {
            let stored = coordinates.as_ref().map(|array| parent.map_or(child as u64, |_| array.index(child)));
            self.coordinates[level_index].extend(stored);
            self.copy_children(level_index + 1, parent.and(Some(child)));
        }
        self.positions[level_index].extend(level.has_gaps().then_some(self.coordinates[level_index].len() as u64));
        gap(self);
    }
}

/// Returns the same tensor with an unused position before and after each range of its loose levels. A tensor that has a
/// padded level, 8-bit positions or no elements is returned unchanged.
pub fn with_gaps(tensor: Tensor<'static>) -> Tensor<'static> {
    let (encoding, has) = (tensor.encoding(), |kind| tensor.encoding().levels().iter().any(|level| level.kind == kind));
    let is_narrow = encoding.position_width == Some(IndexWidth::U8);
    if !has(LevelKind::Loose) || has(LevelKind::Padded) || is_narrow || tensor.shape().contains(&0) {
        return tensor;
    }
    let empty = vec![Vec::new(); encoding.depth()];
    let mut copy = GapInserter { source: &tensor, positions: empty.clone(), coordinates: empty, values: Vec::new() };
    copy.copy_children(0, Some(0));
    let levels =
        encoding.levels().iter().zip(copy.positions).zip(copy.coordinates).map(|((level, mut starts), coordinates)| {
            starts.push(coordinates.len() as u64);
            LevelArrays {
                positions: level.has_positions().then(|| Buffer::from_vec(starts)),
                coordinates: level.has_coordinates().then(|| Buffer::from_vec(coordinates)),
            }
        });
    let values = BufferMut::copy_of(&copy.values).unwrap().freeze_as(tensor.element());
    Tensor::from_parts(tensor.shape(), encoding, levels.collect(), values).unwrap()
}
