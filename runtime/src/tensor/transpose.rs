//! Reorders the levels of a dense tensor, as from row-major to column-major. The copy is tiled, so that both its reads
//! and its writes use whole cache lines.

use sparsec_dialects::{Encoding, Level, LevelKind};

use super::buffer::BufferMut;
use crate::{Buffer, Error, Result, for_element};

/// The side, in elements, of a square that is copied at once. It is small because rows whose stride is a power of two
/// compete for a few cache sets.
const TILE: usize = 16;

/// The loop of the copy over one dimension. The strides are in elements.
#[derive(Clone, Copy)]
struct CopyLoop {
    size: usize,
    source_stride: usize,
    destination_stride: usize,
}

/// The dense encoding in which the first dimension is innermost.
pub fn column_major(rank: usize) -> Result<Encoding> {
    Encoding::new((0..rank).rev().map(|dimension| Level::new(dimension, LevelKind::Dense))).map_err(Error::limit)
}

/// The `values` of a dense tensor, moved from the level order of `source` to that of `target`. Neither may have blocks.
/// The array is shared if no value moves.
pub fn transpose<'a>(values: &Buffer<'a>, shape: &[usize], source: &Encoding, target: &Encoding) -> Result<Buffer<'a>> {
    if values.is_empty() {
        return Ok(values.clone());
    }
    let stride = |encoding: &Encoding, dimension: usize| -> usize {
        let inner = encoding.levels().iter().rev().take_while(|level| level.dimension != dimension);
        inner.map(|level| shape[level.dimension]).product()
    };
    let dimensions = target.levels().iter().map(|level| level.dimension).filter(|&dimension| shape[dimension] > 1);
    let mut loops: Vec<CopyLoop> = dimensions
        .map(|dimension| CopyLoop {
            size: shape[dimension],
            source_stride: stride(source, dimension),
            destination_stride: stride(target, dimension),
        })
        .collect();
    if loops.iter().all(|copy_loop| copy_loop.source_stride == copy_loop.destination_stride) {
        return Ok(values.clone());
    }
    // The dimension that is contiguous in the destination goes innermost, and the one that is contiguous in the source
    // just outside it.
    loops.sort_by_key(|copy_loop| (copy_loop.destination_stride == 1, copy_loop.source_stride == 1));
    for_element!(values.scalar(), T => {
        let mut result = BufferMut::<T>::zeroed(values.len())?;
        copy_tiled(&loops, values.typed::<T>(), &mut result);
        Ok(result.freeze())
    })
}

fn copy_tiled<T: Copy>(loops: &[CopyLoop], source: &[T], destination: &mut [T]) {
    match *loops {
        [rows, columns] => {
            for first_row in (0..rows.size).step_by(TILE) {
                for first_column in (0..columns.size).step_by(TILE) {
                    for row in first_row..rows.size.min(first_row + TILE) {
                        for column in first_column..columns.size.min(first_column + TILE) {
                            destination[row * rows.destination_stride + column] =
                                source[row * rows.source_stride + column * columns.source_stride];
                        }
                    }
                }
            }
        }
        [outer, ref inner @ ..] => {
            for coordinate in 0..outer.size {
                copy_tiled(
                    inner,
                    &source[coordinate * outer.source_stride..],
                    &mut destination[coordinate * outer.destination_stride..],
                );
            }
        }
        [] => unreachable!("an order that changes has at least two axes"),
    }
}
