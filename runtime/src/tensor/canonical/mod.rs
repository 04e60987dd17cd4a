//! Makes a list of entries canonical: sorted, and with duplicates summed. It needs little more memory than the entries
//! take, so that a file that barely fits in memory can still be read.
//!
//! An entry's *keys* are its coordinates in each level. Entries are first distributed into buckets by their leading
//! key, one array at a time. There are few enough buckets that the end of each stays in the cache while it is written,
//! and each bucket is then small enough to be sorted within the cache.

mod duplicates;

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use smallvec::SmallVec;

use super::buffer::indices::StoredIndex;
use super::sort::{compare, sorted_order};
use crate::memory::fallible;
use crate::system::pool::run_tasks;
use crate::{Buffer, Result, for_element};

const ENTRIES_PER_BUCKET: usize = 1 << 12;
const MAX_BUCKETS: usize = 1 << 11;

/// Sorts the entries by `keys`, which has one array for each level, and removes duplicates. Returns the values in the
/// new order, with those of duplicates summed.
///
/// `to_coordinates` turns the keys of one entry into its coordinates in each dimension, for an error message.
pub fn make_canonical<K: StoredIndex>(
    keys: &mut [Vec<K>],
    mut values: Buffer<'static>,
    threads: usize,
    to_coordinates: &dyn Fn(Vec<u64>) -> Vec<u64>,
) -> Result<Buffer<'static>> {
    let count = values.len();
    if is_canonical(keys, count) {
        return Ok(values);
    }
    if let Some((leading, other_keys)) = keys.split_first_mut() {
        let buckets = Buckets::new(leading);
        for key in other_keys {
            *key = buckets.distribute(leading, key)?;
        }
        values = for_element!(values.scalar(), T => {
            let mut distributed = buckets.distribute(leading, values.typed::<T>())?;
            drop(values);
            *leading = buckets.distribute(leading, leading)?;
            let permuters = buckets
                .split(&mut distributed)
                .map(|bucket| Box::new(|order: &[usize]| permute(bucket, order)) as ValuePermuter);
            buckets.sort_each(keys, permuters.collect(), threads)?;
            Buffer::from_vec(distributed)
        });
    }
    if is_canonical(keys, count) {
        return Ok(values);
    }
    let starts = fallible::collect((0..count).map(|entry| entry == 0 || compare(keys, entry - 1, entry).is_ne()))?;
    let locate = |entry: usize| to_coordinates(keys.iter().map(|key| key[entry].widen()).collect());
    let sums = duplicates::sum_runs(&values, &starts, &locate)?;
    keys.iter_mut().for_each(|key| fallible::retain_flagged(key, &starts));
    Ok(sums)
}

/// Whether the entries are sorted and distinct.
fn is_canonical<K: StoredIndex>(keys: &[Vec<K>], count: usize) -> bool {
    match keys {
        [rows, columns] => rows.iter().zip(columns).is_sorted_by(|left, right| left < right),
        _ => (1..count).all(|entry| compare(keys, entry - 1, entry).is_lt()),
    }
}

fn permute<T: Copy>(items: &mut [T], order: &[usize]) -> Result<()> {
    fallible::gather(items, order).map(|sorted| items.copy_from_slice(&sorted))
}

/// Applies a permutation to the values of one bucket. It is boxed so that the sort is not compiled for every element
/// type.
type ValuePermuter<'a> = Box<dyn FnMut(&[usize]) -> Result<()> + Send + 'a>;

/// A partition of the entries by the high bits of their leading key.
struct Buckets {
    /// An entry belongs to the bucket `leading key >> shift`.
    shift: u32,
    /// Where each bucket lies in a distributed array.
    ranges: Vec<Range<usize>>,
}

impl Buckets {
    fn new<K: StoredIndex>(leading: &[K]) -> Buckets {
        let largest = leading.iter().copied().max().map_or(0, K::widen);
        let max_buckets = (leading.len() / ENTRIES_PER_BUCKET).clamp(1, MAX_BUCKETS) as u64;
        let shift = (0..63).find(|shift| largest >> shift < max_buckets).unwrap_or(63);
        let mut counts = vec![0; (largest >> shift) as usize + 1];
        leading.iter().for_each(|key| counts[(key.widen() >> shift) as usize] += 1);
        let ranges = counts.into_iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count)..*end));
        Buckets { shift, ranges: ranges.collect() }
    }

    /// A copy of `items`, one for each entry, in which each bucket's items are adjacent and keep their order.
    fn distribute<K: StoredIndex, T: bytemuck::Zeroable + Copy>(&self, leading: &[K], items: &[T]) -> Result<Vec<T>> {
        let mut distributed = fallible::collect(std::iter::repeat_n(T::zeroed(), items.len()))?;
        let mut cursors = Vec::from_iter(self.ranges.iter().map(|range| range.start));
        for (key, &item) in leading.iter().zip(items) {
            let next = &mut cursors[(key.widen() >> self.shift) as usize];
            distributed[*next] = item;
            *next += 1;
        }
        Ok(distributed)
    }

    /// Cuts a distributed array into one slice for each bucket.
    fn split<'a, T>(&self, mut distributed: &'a mut [T]) -> impl Iterator<Item = &'a mut [T]> {
        self.ranges
            .iter()
            .map(move |range| distributed.split_off_mut(..range.len()).expect("the buckets cover the array"))
    }

    fn sort_each<K: StoredIndex>(
        &self,
        keys: &mut [Vec<K>],
        value_permuters: Vec<ValuePermuter>,
        threads: usize,
    ) -> Result<()> {
        let mut parts = Vec::from_iter(keys.iter_mut().map(|key| self.split(key)));
        let mut next_keys = || SmallVec::<[&mut [K]; 4]>::from_iter(parts.iter_mut().filter_map(Iterator::next));
        let buckets =
            Vec::from_iter(value_permuters.into_iter().map(|permute_values| Mutex::new((next_keys(), permute_values))));
        let first_error = OnceLock::new();
        run_tasks(threads, buckets.len(), &|bucket| {
            let (keys, permute_values) = &mut *buckets[bucket].lock().unwrap_or_else(PoisonError::into_inner);
            if let Err(error) = sort_bucket(keys, permute_values) {
                _ = first_error.set(error);
            }
        });
        first_error.into_inner().map_or(Ok(()), Err)
    }
}

fn sort_bucket<K: StoredIndex>(keys: &mut [&mut [K]], permute_values: &mut ValuePermuter) -> Result<()> {
    crate::system::interrupt::check()?;
    let mut order = Vec::new();
    sorted_order(&SmallVec::<[&[K]; 4]>::from_iter(keys.iter().map(|key| &**key)), keys[0].len(), &mut order)?;
    keys.iter_mut().try_for_each(|key| permute(key, &order))?;
    permute_values(&order)
}
