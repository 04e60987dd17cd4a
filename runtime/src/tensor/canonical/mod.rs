//! Sorts entries and sums their duplicates, in little more memory than they take.
//!
//! Entries are first dealt into buckets by their leading key, an array at a time. There are so few buckets that dealing writes to
//! cached lines, and each is then small enough to be sorted in a cache.

mod duplicates;

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use smallvec::SmallVec;

use super::indices::StoredIndex;
use super::sort::{compare, sorted_order};
use crate::memory::fallible;
use crate::system::pool::run_tasks;
use crate::{Buffer, Result, for_element};

const ENTRIES_FOR_A_BUCKET: usize = 1 << 12;
const MOST_BUCKETS: usize = 1 << 11;

/// Sorts `keys` and removes their duplicates. Returns the values to match, with those of duplicates summed.
///
/// `to_coordinates` turns the keys of one entry into its coordinates, for an error.
pub fn make_canonical<K: StoredIndex>(
    keys: &mut [Vec<K>],
    mut values: Buffer<'static>,
    threads: usize,
    to_coordinates: &dyn Fn(Vec<u64>) -> Vec<u64>,
) -> Result<Buffer<'static>> {
    let count = values.len();
    if ascends(keys, count) {
        return Ok(values);
    }
    if let Some((leading, rest)) = keys.split_first_mut() {
        let buckets = Buckets::new(leading);
        for key in rest {
            *key = buckets.deal(leading, key)?;
        }
        values = for_element!(values.scalar(), T => {
            let mut dealt = buckets.deal(leading, values.typed::<T>())?;
            drop(values);
            *leading = buckets.deal(leading, leading)?;
            let own = buckets.split(&mut dealt).map(|own| Box::new(|order: &[usize]| permute(own, order)) as Follower);
            buckets.sort_each(keys, own.collect(), threads)?;
            Buffer::from_vec(dealt)
        });
    }
    if ascends(keys, count) {
        return Ok(values);
    }
    let starts = fallible::collect((0..count).map(|entry| entry == 0 || compare(keys, entry - 1, entry).is_ne()))?;
    let locate = |entry: usize| to_coordinates(keys.iter().map(|key| key[entry].widen()).collect());
    let sums = duplicates::sum_runs(&values, &starts, &locate)?;
    keys.iter_mut().for_each(|key| fallible::keep(key, &starts));
    Ok(sums)
}

/// Whether the entries are sorted and distinct.
fn ascends<K: StoredIndex>(keys: &[Vec<K>], count: usize) -> bool {
    match keys {
        [rows, columns] => rows.iter().zip(columns).is_sorted_by(|left, right| left < right),
        _ => (1..count).all(|entry| compare(keys, entry - 1, entry).is_lt()),
    }
}

fn permute<T: Copy>(items: &mut [T], order: &[usize]) -> Result<()> {
    fallible::gather(items, order).map(|sorted| items.copy_from_slice(&sorted))
}

/// Puts the values of one bucket in an order.
type Follower<'a> = Box<dyn FnMut(&[usize]) -> Result<()> + Send + 'a>;

/// An entry's bucket is its leading key, without its low bits.
struct Buckets {
    shift: u32,
    ranges: Vec<Range<usize>>,
}

impl Buckets {
    fn new<K: StoredIndex>(leading: &[K]) -> Buckets {
        let largest = leading.iter().copied().max().map_or(0, K::widen);
        let most = (leading.len() / ENTRIES_FOR_A_BUCKET).clamp(1, MOST_BUCKETS) as u64;
        let shift = (0..63).find(|shift| largest >> shift < most).unwrap_or(63);
        let mut counts = vec![0; (largest >> shift) as usize + 1];
        leading.iter().for_each(|key| counts[(key.widen() >> shift) as usize] += 1);
        let ranges = counts.into_iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count)..*end));
        Buckets { shift, ranges: ranges.collect() }
    }

    fn deal<K: StoredIndex, T: bytemuck::Zeroable + Copy>(&self, leading: &[K], items: &[T]) -> Result<Vec<T>> {
        let mut dealt = fallible::collect(std::iter::repeat_n(T::zeroed(), items.len()))?;
        let mut cursors = Vec::from_iter(self.ranges.iter().map(|range| range.start));
        for (key, &item) in leading.iter().zip(items) {
            let next = &mut cursors[(key.widen() >> self.shift) as usize];
            dealt[*next] = item;
            *next += 1;
        }
        Ok(dealt)
    }

    fn split<'a, T>(&self, mut dealt: &'a mut [T]) -> impl Iterator<Item = &'a mut [T]> {
        self.ranges.iter().map(move |range| dealt.split_off_mut(..range.len()).expect("the buckets cover the array"))
    }

    fn sort_each<K: StoredIndex>(&self, keys: &mut [Vec<K>], followers: Vec<Follower>, threads: usize) -> Result<()> {
        let mut parts = Vec::from_iter(keys.iter_mut().map(|key| self.split(key)));
        let mut next_keys = || SmallVec::<[&mut [K]; 4]>::from_iter(parts.iter_mut().filter_map(Iterator::next));
        let buckets = Vec::from_iter(followers.into_iter().map(|follow| Mutex::new((next_keys(), follow))));
        let fault = OnceLock::new();
        run_tasks(threads, buckets.len(), &|number| {
            let (keys, follow) = &mut *buckets[number].lock().unwrap_or_else(PoisonError::into_inner);
            if let Err(error) = sort_bucket(keys, follow) {
                _ = fault.set(error);
            }
        });
        fault.into_inner().map_or(Ok(()), Err)
    }
}

fn sort_bucket<K: StoredIndex>(keys: &mut [&mut [K]], follow: &mut Follower) -> Result<()> {
    crate::system::interrupt::check()?;
    let mut order = Vec::new();
    sorted_order(&SmallVec::<[&[K]; 4]>::from_iter(keys.iter().map(|key| &**key)), keys[0].len(), &mut order)?;
    keys.iter_mut().try_for_each(|key| permute(key, &order))?;
    follow(&order)
}
