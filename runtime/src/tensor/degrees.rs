//! Degrees: how many of a tensor's entries share a coordinate, which bounds the terms of a sum over them.
//!
//! Every answer is an upper bound, and is tight only where that decides whether a sum is [long](LONG_SUM).

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use sparsec_dialects::{Level, Part};

use super::indices::{StoredIndex, for_index};
use super::scan;
use crate::{Buffer, Tensor};

/// A sum with more terms than this is long, and must be as accurate as a pairwise one.
pub const LONG_SUM: u64 = 4096;

/// Samples take one number from each run of this many, the sparsest first.
const SAMPLING_STRIDES: [usize; 2] = [64, 8];

/// Numbers that agree in this many low bits share a counter, which can only raise a count.
const MAX_COUNTER_BITS: u32 = 18;

/// What bounds the terms of the sums that read an argument.
pub trait Degrees {
    fn value_count(&self) -> u64;

    /// The most entries of a sparse tensor that have one coordinate along `axis`.
    fn degree(&self, axis: usize) -> u64;

    /// The most integers of a dense tensor that name one place in a scatter.
    fn repeats(&self) -> u64;
}

impl Degrees for Tensor<'_> {
    fn value_count(&self) -> u64 {
        self.values().len() as u64
    }

    fn degree(&self, axis: usize) -> u64 {
        let count = || degree(self, axis).min(self.value_count());
        self.known_degree(axis).map_or_else(count, |known| *known.get_or_init(count))
    }

    fn repeats(&self) -> u64 {
        let (ids, bits) = (self.values().clone().as_unsigned(), 8 * self.element().bytes());
        // A negative index is a second name for a place. One that the sample misses is too rare to matter.
        let is_negative = |at| self.element().is_signed_integer() && ids.index(at) >> (bits - 1) == 1;
        let names = if sample(ids.len(), SAMPLING_STRIDES[0]).any(is_negative) { 2 } else { 1 };
        names * most_repeated(&ids, LONG_SUM / names)
    }
}

/// How many positions of the first level of `axis` share a coordinate, times the most entries under each.
fn degree(tensor: &Tensor, axis: usize) -> u64 {
    let (encoding, levels) = (tensor.encoding(), tensor.encoding().levels());
    let first_of = |axis| levels.iter().position(|level: &Level| level.dimension == axis).expect("it is stored");
    let first = match levels[first_of(axis)].part {
        // A diagonal has one entry in a row, as it has in a column.
        Part::Diagonal(other) => first_of(other),
        _ => first_of(axis),
    };
    let children = |number: usize| match (levels[number].children(tensor.shape()), &tensor.levels()[number].positions) {
        (Some(fixed), _) => fixed as u64,
        (_, positions) => positions.iter().map(longest_range).sum(),
    };
    let others = (first + 1..levels.len()).filter(|&number| levels[number].dimension != axis);
    let below = others.map(children).fold(1, u64::saturating_mul).max(1);
    let sharing = match &tensor.levels()[first].coordinates {
        Some(coordinates) if first > 0 || encoding.has_runs(0) => most_repeated(coordinates, LONG_SUM / below),
        _ => (0..first).map(children).fold(1, u64::saturating_mul),
    };
    sharing.saturating_mul(below)
}

fn longest_range(positions: &Buffer) -> u64 {
    for_index!(positions.scalar(), T => scan::greatest_rise(positions.typed::<T>()).widen())
}

/// How often the commonest of `numbers` comes. Counting them all would cost as much as a scatter by them, so samples
/// settle the cases that are far from `limit`.
fn most_repeated(numbers: &Buffer, limit: u64) -> u64 {
    for_index!(numbers.scalar(), T => {
        let numbers = numbers.typed::<T>();
        let by_sample = |stride: usize| {
            let sampled = most_among(sample(numbers.len(), stride).map(|at| numbers[at]));
            // The chance that a count is above this bound is under 10^-9.
            let bound = (stride as f64 * ((sampled as f64 + 1.0).sqrt() + 3.6).powi(2)) as u64;
            (bound <= limit || sampled * stride as u64 > 2 * limit).then_some(bound)
        };
        let too_few = Some(numbers.len() as u64).filter(|&count| count <= limit);
        let sampled = || SAMPLING_STRIDES.into_iter().find_map(by_sample);
        too_few.or_else(sampled).unwrap_or_else(|| most_among(numbers.iter().copied()))
    })
}

fn most_among<T: StoredIndex>(numbers: impl ExactSizeIterator<Item = T>) -> u64 {
    let mut counts = vec![0u32; numbers.len().next_power_of_two().min(1 << MAX_COUNTER_BITS)];
    let mask = counts.len() - 1;
    for number in numbers {
        let count = &mut counts[number.widen() as usize & mask];
        *count = count.saturating_add(1);
    }
    scan::greatest(&counts).into()
}

/// One place in each whole run of `stride`, a power of two. It is scrambled, so that no period in the data hides from it.
fn sample(count: usize, stride: usize) -> impl ExactSizeIterator<Item = usize> {
    let scrambled = |run: usize| FxBuildHasher.hash_one(FxBuildHasher.hash_one(run)) as usize;
    (0..count / stride).map(move |run| run * stride + (scrambled(run) & (stride - 1)))
}
