//! Puts gaps into loose levels, which packing leaves without any.

use sparsec_dialects::{IndexWidth, LevelKind};
use sparsec_runtime::{Buffer, BufferMut, LevelArrays, Tensor};

struct Copy<'t> {
    source: &'t Tensor<'t>,
    positions: Vec<Vec<u64>>,
    coordinates: Vec<Vec<u64>>,
    values: Vec<u8>,
}

impl Copy<'_> {
    /// Copies the children of `parent`, or makes up those of a place in a gap.
    fn children(&mut self, number: usize, parent: Option<usize>) {
        let source = self.source;
        let Some(level) = source.encoding().levels().get(number) else {
            let width = source.element().bytes();
            let value = parent.map_or(&[1; 16][..width], |at| &source.values().as_bytes()[at * width..][..width]);
            return self.values.extend(value);
        };
        let LevelArrays { positions, coordinates } = &source.levels()[number];
        let at = |place| positions.as_ref().map_or(0, |own| own.index(place) as usize);
        let each = |count: usize| parent.map_or(0..count, |parent| parent * count..(parent + 1) * count);
        let range = match level.kind {
            LevelKind::Dense => each(level.size(source.shape())),
            LevelKind::Singleton => each(1),
            LevelKind::Structured(kept) => each(kept as usize),
            LevelKind::Compressed => parent.map_or(0..0, |parent| at(parent)..at(parent + 1)),
            _ => parent.map_or(0..0, |parent| at(2 * parent)..at(2 * parent + 1)),
        };
        let gap = |this: &mut Self| {
            if level.has_gaps() && parent.is_some() {
                this.coordinates[number].push(0);
                this.children(number + 1, None);
            }
        };
        gap(self);
        self.positions[number].push(self.coordinates[number].len() as u64);
        for child in range {
            let stored = coordinates.as_ref().map(|own| parent.map_or(child as u64, |_| own.index(child)));
            self.coordinates[number].extend(stored);
            self.children(number + 1, parent.and(Some(child)));
        }
        self.positions[number].extend(level.has_gaps().then_some(self.coordinates[number].len() as u64));
        gap(self);
    }
}

/// The same tensor, with a spare place before and after each loose range where its format allows.
pub fn with_gaps(tensor: Tensor<'static>) -> Tensor<'static> {
    let (encoding, has) = (tensor.encoding(), |kind| tensor.encoding().levels().iter().any(|own| own.kind == kind));
    let is_narrow = encoding.position_width == Some(IndexWidth::U8);
    if !has(LevelKind::Loose) || has(LevelKind::Padded) || is_narrow || tensor.shape().contains(&0) {
        return tensor;
    }
    let empty = vec![Vec::new(); encoding.depth()];
    let mut copy = Copy { source: &tensor, positions: empty.clone(), coordinates: empty, values: Vec::new() };
    copy.children(0, Some(0));
    let levels =
        encoding.levels().iter().zip(copy.positions).zip(copy.coordinates).map(|((level, mut starts), own)| {
            starts.push(own.len() as u64);
            LevelArrays {
                positions: level.has_positions().then(|| Buffer::from_vec(starts)),
                coordinates: level.has_coordinates().then(|| Buffer::from_vec(own)),
            }
        });
    let values = BufferMut::copy_of(&copy.values).unwrap().freeze_as(tensor.element());
    Tensor::from_parts(tensor.shape(), encoding, levels.collect(), values).unwrap()
}
