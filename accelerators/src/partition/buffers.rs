//! The types of a tile's buffers.

use sparsec_dialects::{Dim, Encoding, IndexWidth, Level, LevelKind, TensorType};

use super::split::Split;
use super::task::{Window, fixed};

pub fn coordinate_width(split: &Split, window: &Window) -> IndexWidth {
    let sparse = window.encoding.levels().iter().filter(|level| !level.is_full());
    match sparse
        .map(|level| split.extent(window.spans[level.dimension]).div_ceil(window.encoding.block(level.dimension)))
        .max()
    {
        Some(size @ 65537..) => IndexWidth::default_for(size),
        _ => IndexWidth::U16,
    }
}

/// The type of a buffer for any chunk of a window.
pub fn buffer_type(split: &Split, window: &Window) -> TensorType {
    let mut encoding = window.encoding.clone();
    if !encoding.is_dense() {
        (encoding.position_width, encoding.coordinate_width) =
            (Some(IndexWidth::U32), Some(coordinate_width(split, window)));
    }
    TensorType {
        element: window.tensor.ty.element,
        shape: window.spans.iter().map(|&span| Dim::Fixed(split.extent(span))).collect(),
        encoding,
    }
}

/// The type of this many buckets of a matrix.
pub fn bucket_type(window: &Window, count: u64) -> TensorType {
    let (ty, sparse) = (&window.tensor.ty, |(at, level): (usize, &Level)| Level {
        dimension: level.dimension + 1,
        kind: if at < 2 { LevelKind::Compressed } else { level.kind },
        ..*level
    });
    let levels =
        [Level::new(0, LevelKind::Dense)].into_iter().chain(window.encoding.levels().iter().enumerate().map(sparse));
    let mut encoding = Encoding::new(levels).expect("a matrix has few levels");
    let largest = ty.shape.iter().map(fixed).max().unwrap_or(0);
    encoding.position_width = Some(IndexWidth::U32);
    encoding.coordinate_width =
        Some(if largest <= 1 << 16 { IndexWidth::U16 } else { IndexWidth::default_for(largest) });
    TensorType { element: ty.element, shape: [&[Dim::Fixed(count)], &ty.shape[..]].concat(), encoding }
}
