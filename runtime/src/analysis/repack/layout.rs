//! What a packing makes of a pattern: new index arrays, and a map that says where each value comes from.
//!
//! The map, its *sources*, holds for each value of the packed matrix a position in the original's array of values. A
//! hole or padding has a position past the end of that array, and becomes 0. The map is kept, so that new values for
//! the same pattern cost one gather.

use sparsec_dialects::IndexWidth;

use crate::tensor::buffer::BufferMut;
use crate::tensor::buffer::indices::{self, StoredIndex};
use crate::tensor::rows::RowPattern;
use crate::{Buffer, LevelArrays, Result, Tensor};

/// A matrix in some packing, without its values.
pub struct PackedLayout {
    /// The arrays of the packing's one compressed level.
    pub arrays: LevelArrays<'static>,
    /// The source of each value. `None` if no value moves.
    pub sources: Option<Buffer<'static>>,
    /// The original row of each packed row, if the packing reorders them.
    pub row_order: Option<Tensor<'static>>,
}

/// The arrays of a compressed level, with positions of the default width.
pub fn compressed_level(positions: &[usize], coordinates: Buffer<'static>) -> Result<LevelArrays<'static>> {
    let width = IndexWidth::default_for(coordinates.len() as u64);
    let positions = indices::store(positions.iter().map(|&position| position as u64), width)?;
    Ok(LevelArrays { positions: Some(positions), coordinates: Some(coordinates) })
}

/// Fills in the sources of a packing. `P` must have the pattern's [`RowPattern::value_position_width`].
pub struct SourcesBuilder<'a, P> {
    sources: BufferMut<P>,
    value_positions: Option<&'a [P]>,
}

impl<'a, P: StoredIndex> SourcesBuilder<'a, P> {
    /// A builder for `value_count` values. Each is a hole or padding until [`SourcesBuilder::set`] gives it an entry.
    pub fn new(pattern: &'a RowPattern, value_count: usize) -> Result<Self> {
        let mut sources = BufferMut::zeroed(value_count)?;
        if value_count > pattern.entry_count() {
            sources.fill(P::narrow(u64::MAX));
        }
        Ok(SourcesBuilder { sources, value_positions: pattern.value_positions().map(Buffer::typed) })
    }

    /// Records that the packed value at `destination` is that of the pattern's `entry`.
    #[inline]
    pub fn set(&mut self, destination: usize, entry: usize) {
        self.sources[destination] = self.value_positions.map_or(P::narrow(entry as u64), |positions| positions[entry]);
    }

    pub fn finish(self) -> Buffer<'static> {
        self.sources.freeze()
    }
}
