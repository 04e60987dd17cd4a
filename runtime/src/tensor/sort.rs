//! Sorts entries by their coordinates, and gives the order as a permutation. The same code sorts the dozen entries of
//! one row for generated code and the millions of a conversion, so it is made to be fast at both sizes.

use std::cmp::Ordering;

use sparsec_dialects::Reason;

use super::buffer::indices::StoredIndex;
use crate::memory::fallible;
use crate::system::interrupt::ThrottledCheck;
use crate::{Error, Result};

/// Below this many entries, a counting sort does not repay its allocation.
const MIN_ENTRIES_FOR_COUNTING_SORT: usize = 256;

/// Fills `order` with the permutation of `0..len` that sorts the entries lexicographically by `keys`. The sort is
/// stable.
pub fn sorted_order<K: StoredIndex>(keys: &[&[K]], len: usize, order: &mut Vec<usize>) -> Result<()> {
    if let Some(short) = keys.iter().find(|key| key.len() < len) {
        return Err(Error::data(format!("cannot sort {len} entries by {} keys", short.len())).because(Reason::Bug));
    }
    order.clear();
    fallible::reserve(order, len)?;
    order.extend(0..len);
    if (1..len).all(|entry| compare(keys, entry - 1, entry).is_le()) {
        return Ok(());
    }
    if len >= MIN_ENTRIES_FOR_COUNTING_SORT {
        let leading = &keys[0][..len];
        let (least, largest) =
            leading.iter().fold((leading[0], leading[0]), |(least, largest), &key| (least.min(key), largest.max(key)));
        if (largest.widen() - least.widen()) / 4 < len as u64 {
            return counting_sort(leading, [least.widen(), largest.widen()], &keys[1..], order);
        }
    }
    sort_ascending_entries(keys, order);
    Ok(())
}

/// Compares the entries with the indices `left` and `right` lexicographically by `keys`.
#[inline]
pub(crate) fn compare<T: Ord>(keys: &[impl AsRef<[T]>], left: usize, right: usize) -> Ordering {
    let mut orderings = keys.iter().map(|key| key.as_ref()[left].cmp(&key.as_ref()[right]));
    orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}

/// Sorts by counting on the `leading` key, whose values lie from `least` to `largest`, and then sorts each tie by the
/// other keys.
fn counting_sort<K: StoredIndex>(
    leading: &[K],
    [least, largest]: [u64; 2],
    other_keys: &[&[K]],
    order: &mut [usize],
) -> Result<()> {
    let mut cursors = fallible::zeros::<usize>((largest - least) as usize + 1)?;
    let slots = || leading.iter().map(|key| (key.widen() - least) as usize);
    slots().for_each(|slot| cursors[slot] += 1);
    let mut total = 0;
    for cursor in &mut cursors {
        total += std::mem::replace(cursor, total);
    }
    for (entry, slot) in slots().enumerate() {
        order[cursors[slot]] = entry;
        cursors[slot] += 1;
    }
    let (mut start, mut steps) = (0, ThrottledCheck::default());
    for end in cursors {
        steps.check()?;
        sort_ascending_entries(other_keys, &mut order[start..end]);
        start = end;
    }
    Ok(())
}

/// Sorts the indices in `entries` by their keys. The indices must come in ascending order, so that breaking ties by
/// index makes an unstable sort stable.
fn sort_ascending_entries<K: StoredIndex>(keys: &[&[K]], entries: &mut [usize]) {
    let ([key, other_keys @ ..], &mut [_, .., last]) = (keys, &mut *entries) else { return };
    let spare_bits = last.leading_zeros();
    let entry_bits = usize::BITS - spare_bits;
    if entries.iter().fold(0, |bits, &entry| bits | key[entry].widen()) >> spare_bits == 0 {
        // The key fits in the unused high bits of the index, so plain integers can be sorted. That needs no
        // indirection, and no branches for a short list.
        entries.iter_mut().for_each(|entry| *entry |= (key[*entry].widen() as usize) << entry_bits);
        entries.sort_unstable();
        entries.iter_mut().for_each(|entry| *entry &= usize::MAX >> spare_bits);
    } else {
        entries.sort_unstable_by_key(|&entry| (key[entry], entry));
    }
    if !other_keys.is_empty() {
        entries
            .chunk_by_mut(|&left, &right| key[left] == key[right])
            .for_each(|tie| sort_ascending_entries(other_keys, tie));
    }
}
