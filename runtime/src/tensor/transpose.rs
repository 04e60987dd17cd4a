//! Reorders the levels of a dense tensor.

use sparsec_dialects::{Encoding, Level, LevelKind};

use crate::memory::buffer::BufferMut;
use crate::{Buffer, Error, Result, for_element};

/// The side of a square that is copied at once. Small, because strides that are powers of two share few cache sets.
const TILE: usize = 16;

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    source_stride: usize,
    target_stride: usize,
}

/// Dense, with the first dimension innermost.
pub fn column_major(rank: usize) -> Result<Encoding> {
    Encoding::new((0..rank).rev().map(|dimension| Level::new(dimension, LevelKind::Dense))).map_err(Error::data)
}

/// The `values` of a dense tensor, moved from the order of `source` to that of `target`. Neither has blocks.
pub fn transpose<'a>(values: &Buffer<'a>, shape: &[usize], source: &Encoding, target: &Encoding) -> Result<Buffer<'a>> {
    if values.is_empty() {
        return Ok(values.clone());
    }
    let stride = |encoding: &Encoding, dimension: usize| -> usize {
        let inner = encoding.levels().iter().rev().take_while(|level| level.dimension != dimension);
        inner.map(|level| shape[level.dimension]).product()
    };
    let moving = target.levels().iter().map(|level| level.dimension).filter(|&dimension| shape[dimension] > 1);
    let mut axes: Vec<Axis> = moving
        .map(|d| Axis { size: shape[d], source_stride: stride(source, d), target_stride: stride(target, d) })
        .collect();
    if axes.iter().all(|axis| axis.source_stride == axis.target_stride) {
        return Ok(values.clone());
    }
    // The two axes that are contiguous on one side or the other go innermost.
    axes.sort_by_key(|axis| (axis.target_stride == 1, axis.source_stride == 1));
    for_element!(values.scalar(), T => {
        let mut result = BufferMut::<T>::zeroed(values.len())?;
        copy(&axes, values.typed::<T>(), &mut result);
        Ok(result.freeze())
    })
}

fn copy<T: Copy>(axes: &[Axis], source: &[T], target: &mut [T]) {
    match *axes {
        [rows, columns] => {
            for first_row in (0..rows.size).step_by(TILE) {
                for first_column in (0..columns.size).step_by(TILE) {
                    for row in first_row..rows.size.min(first_row + TILE) {
                        for column in first_column..columns.size.min(first_column + TILE) {
                            target[row * rows.target_stride + column] =
                                source[row * rows.source_stride + column * columns.source_stride];
                        }
                    }
                }
            }
        }
        [outer, ref inner @ ..] => {
            for at in 0..outer.size {
                copy(inner, &source[at * outer.source_stride..], &mut target[at * outer.target_stride..]);
            }
        }
        [] => unreachable!("an order that changes has at least two axes"),
    }
}
