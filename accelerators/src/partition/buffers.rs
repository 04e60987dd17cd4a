//! The types of the buffers in a tile's memory. Coordinates in a buffer count from the start of its window, so they
//! usually fit 16 bits, which saves both memory and transfer time.

use sparsec_dialects::{Dim, Encoding, IndexWidth, Level, LevelKind, TensorType};

use super::mapping::TensorWindow;
use super::shapes::fixed_size;
use super::tile_grid::TileGrid;

/// The width of the coordinates in a buffer for `window`: 16 bits, unless a sparse level is too long for that.
pub fn coordinate_width(grid: &TileGrid, window: &TensorWindow) -> IndexWidth {
    let sparse = window.encoding.levels().iter().filter(|level| !level.is_full());
    match sparse
        .map(|level| grid.extent(window.spans[level.dimension]).div_ceil(window.encoding.block(level.dimension)))
        .max()
    {
        Some(size @ 65537..) => IndexWidth::default_for(size),
        _ => IndexWidth::U16,
    }
}

/// The type of a buffer that is large enough for `window` on any tile, in any step.
pub fn buffer_type(grid: &TileGrid, window: &TensorWindow) -> TensorType {
    let mut encoding = window.encoding.clone();
    if !encoding.is_dense() {
        (encoding.position_width, encoding.coordinate_width) =
            (Some(IndexWidth::U32), Some(coordinate_width(grid, window)));
    }
    TensorType {
        element: window.tensor.ty.element,
        shape: window.spans.iter().map(|&span| Dim::Fixed(grid.extent(span))).collect(),
        encoding,
    }
}

/// The type of `count` buckets of the matrix of `window`. The first dimension selects the bucket. The other two have
/// the whole matrix's coordinates, since a bucket may hold entries from any part of it.
pub fn bucket_type(window: &TensorWindow, count: u64) -> TensorType {
    let (ty, bucket_level) = (&window.tensor.ty, |(depth, level): (usize, &Level)| Level {
        dimension: level.dimension + 1,
        kind: if depth < 2 { LevelKind::Compressed } else { level.kind },
        ..*level
    });
    let levels = [Level::new(0, LevelKind::Dense)]
        .into_iter()
        .chain(window.encoding.levels().iter().enumerate().map(bucket_level));
    let mut encoding = Encoding::new(levels).expect("a matrix has few levels");
    let largest = ty.shape.iter().map(fixed_size).max().unwrap_or(0);
    encoding.position_width = Some(IndexWidth::U32);
    encoding.coordinate_width =
        Some(if largest <= 1 << 16 { IndexWidth::U16 } else { IndexWidth::default_for(largest) });
    TensorType { element: ty.element, shape: [&[Dim::Fixed(count)], &ty.shape[..]].concat(), encoding }
}
