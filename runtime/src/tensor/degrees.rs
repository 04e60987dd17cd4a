//! Bounds the number of terms in a sum over a tensor, so that a call can tell whether it needs the slower code that
//! keeps long sums accurate.
//!
//! The *degree* along a dimension is the most entries that share one coordinate in it: for a matrix, the length of the
//! longest row or column. Unlike the exact statistics in [`crate::analysis`], degrees may be needed on every call, so
//! they read the stored arrays in place and sample where they can. Every answer is an upper bound, and is tight only
//! where that decides whether a sum is [long](LONG_SUM).

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use sparsec_dialects::{Encoding, Level, Part};

use super::buffer::indices::{StoredIndex, for_index};
use super::scan;
use crate::{Buffer, Tensor};

/// A sum with more terms than this is long, and must be as accurate as a pairwise one.
pub const LONG_SUM: u64 = 4096;

/// A sample takes one index from each run of this many. The cheaper sample is tried first.
const SAMPLING_STRIDES: [usize; 2] = [64, 8];

/// Indices that agree in this many low bits share a counter. That limits the memory, and can only raise a count.
const MAX_COUNTER_BITS: u32 = 18;

/// The facts about an argument that bound the number of terms in the sums that read it.
pub trait Degrees {
    fn value_count(&self) -> u64;

    /// An upper bound on how many entries of a sparse tensor share one coordinate along `dimension`.
    fn degree(&self, dimension: usize) -> u64;

    /// For a dense tensor of scatter indices, an upper bound on how many of them refer to the same element.
    fn repeats(&self) -> u64;
}

impl Degrees for Tensor<'_> {
    fn value_count(&self) -> u64 {
        self.values().len() as u64
    }

    fn degree(&self, dimension: usize) -> u64 {
        let count = || degree(self, dimension).min(self.value_count());
        self.cached_degree(dimension).map_or_else(count, |cache| *cache.get_or_init(count))
    }

    fn repeats(&self) -> u64 {
        let (indices, bits) = (self.values().clone().as_unsigned(), 8 * self.element().bytes());
        // A negative index counts from the end, so each element then has two indices, and the bound doubles. Negative
        // indices that the sample misses are too rare to matter.
        let is_negative = |position| self.element().is_signed_integer() && indices.index(position) >> (bits - 1) == 1;
        let aliases = if sample(indices.len(), SAMPLING_STRIDES[0]).any(is_negative) { 2 } else { 1 };
        aliases * bound_on_repeats(&indices, LONG_SUM / aliases)
    }
}

fn degree(tensor: &Tensor, dimension: usize) -> u64 {
    let levels = tensor.levels();
    bound_on_degree(
        (tensor.shape(), tensor.encoding()),
        dimension,
        |level_index| levels[level_index].positions.as_ref().map_or(0, longest_range),
        |level_index, limit| levels[level_index].coordinates.as_ref().map_or(0, |array| bound_on_repeats(array, limit)),
    )
}

/// Bounds the degree along `dimension` from bounds on a tensor's levels, which are given by their indices.
/// `longest_range` bounds the children of one parent. `repeats` bounds how often one coordinate occurs, and need be
/// tight only near the limit that it is passed.
///
/// In the first level that stores `dimension`, the bound is the most positions that share a coordinate, times the most
/// entries under one position.
pub fn bound_on_degree(
    (shape, encoding): (&[usize], &Encoding),
    dimension: usize,
    longest_range: impl Fn(usize) -> u64,
    repeats: impl Fn(usize, u64) -> u64,
) -> u64 {
    let levels = encoding.levels();
    let first_of =
        |dimension| levels.iter().position(|level: &Level| level.dimension == dimension).expect("it is stored");
    let first = match levels[first_of(dimension)].part {
        // A diagonal has one entry in a row, as it has in a column.
        Part::Diagonal(other) => first_of(other),
        _ => first_of(dimension),
    };
    let max_children = |level_index: usize| match levels[level_index].children(shape) {
        Some(fixed) => fixed as u64,
        None => longest_range(level_index),
    };
    let others = (first + 1..levels.len()).filter(|&level_index| levels[level_index].dimension != dimension);
    let entries_below = others.map(max_children).fold(1, u64::saturating_mul).max(1);
    let positions_per_coordinate = match levels[first].has_coordinates() && (first > 0 || encoding.has_runs(0)) {
        true => repeats(first, LONG_SUM / entries_below),
        false => (0..first).map(max_children).fold(1, u64::saturating_mul),
    };
    positions_per_coordinate.saturating_mul(entries_below)
}

/// The most children that any parent has, in a level with these positions.
fn longest_range(positions: &Buffer) -> u64 {
    for_index!(positions.scalar(), T => scan::longest_range(positions.typed::<T>()).widen())
}

/// An upper bound on how often the commonest of `indices` occurs. Counting them all would cost as much as the scatter
/// itself, so a sample settles the cases that are far above or below `limit`.
fn bound_on_repeats(indices: &Buffer, limit: u64) -> u64 {
    for_index!(indices.scalar(), T => {
        let indices = indices.typed::<T>();
        let bound_from_sample = |stride: usize| {
            let sampled = count_most_repeated(sample(indices.len(), stride).map(|position| indices[position]));
            // The chance that a count is above this bound is under 10^-9.
            let bound = (stride as f64 * ((sampled as f64 + 1.0).sqrt() + 3.6).powi(2)) as u64;
            (bound <= limit || sampled * stride as u64 > 2 * limit).then_some(bound)
        };
        let by_length = Some(indices.len() as u64).filter(|&count| count <= limit);
        let sampled = || SAMPLING_STRIDES.into_iter().find_map(bound_from_sample);
        by_length.or_else(sampled).unwrap_or_else(|| count_most_repeated(indices.iter().copied()))
    })
}

/// How often the commonest index occurs, or more if indices share a counter.
fn count_most_repeated<T: StoredIndex>(indices: impl ExactSizeIterator<Item = T>) -> u64 {
    let mut counts = vec![0u32; indices.len().next_power_of_two().min(1 << MAX_COUNTER_BITS)];
    let mask = counts.len() - 1;
    for index in indices {
        let count = &mut counts[index.widen() as usize & mask];
        *count = count.saturating_add(1);
    }
    scan::greatest(&counts).into()
}

/// One position from each whole run of `stride` positions, where `stride` is a power of two. The offset within each run
/// is hashed, so that periodic data cannot hide from the sample.
fn sample(count: usize, stride: usize) -> impl ExactSizeIterator<Item = usize> {
    let scrambled = |run: usize| FxBuildHasher.hash_one(FxBuildHasher.hash_one(run)) as usize;
    (0..count / stride).map(move |run| run * stride + (scrambled(run) & (stride - 1)))
}
