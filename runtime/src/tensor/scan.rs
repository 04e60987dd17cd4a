//! Vectorised passes over whole index arrays. A call on a caller's arrays validates them every time, so these must be
//! fast.
//!
//! No pass has an early exit, which would stop it from being vectorised. They only say whether there is a fault, and a
//! slower search then finds where it is.

use multiversion::multiversion;

/// The smallest of the numbers, or 0 if none is negative.
#[multiversion(targets("x86_64+avx2"))]
pub fn least<T: Copy + Default + Ord>(numbers: &[T]) -> T {
    numbers.iter().fold(T::default(), |least, &number| least.min(number))
}

/// The largest of the numbers, or 0 if none is positive.
#[multiversion(targets("x86_64+avx2"))]
pub fn greatest<T: Copy + Default + Ord>(numbers: &[T]) -> T {
    numbers.iter().fold(T::default(), |greatest, &number| greatest.max(number))
}

/// The largest difference between neighbouring `positions`, which must never decrease. For CSR, that is the longest
/// row. Returns 0 if there are fewer than two.
#[multiversion(targets("x86_64+avx2"))]
pub fn longest_range<T: Copy + Default + Ord + std::ops::Sub<Output = T>>(positions: &[T]) -> T {
    let pairs = positions.iter().zip(positions.get(1..).unwrap_or_default());
    pairs.fold(T::default(), |longest, (&start, &end)| longest.max(end - start))
}

#[multiversion(targets("x86_64+avx2"))]
pub fn never_decreases<T: Copy + Ord>(numbers: &[T]) -> bool {
    numbers
        .iter()
        .zip(numbers.get(1..).unwrap_or_default())
        .fold(true, |so_far, (number, next)| so_far & (number <= next))
}

/// Whether the pairs `(major[i], minor[i])` strictly increase in lexicographic order.
#[multiversion(targets("x86_64+avx2"))]
pub fn pairs_increase<T: Copy + Ord>(major: &[T], minor: &[T]) -> bool {
    let (pairs, next_pairs) =
        (major.iter().zip(minor), major.get(1..).unwrap_or_default().iter().zip(minor.get(1..).unwrap_or_default()));
    pairs
        .zip(next_pairs)
        .fold(true, |so_far, (pair, next)| so_far & ((pair.0 < next.0) | ((pair.0 == next.0) & (pair.1 < next.1))))
}

/// Whether `numbers` strictly increase within each range `starts[i]..starts[i + 1]`. `starts` must run from 0 to the
/// length of `numbers`.
///
/// A *fall* is a number that is not greater than the one before it. All falls are counted in one flat pass, which is
/// fast even if the ranges are short. The answer is yes if that many falls are at the starts of ranges.
#[multiversion(targets("x86_64+avx2"))]
pub fn increases_within_ranges<P: Copy + Into<u64>, T: Copy + Ord>(starts: &[P], numbers: &[T]) -> bool {
    let Some(last) = numbers.len().checked_sub(1).filter(|&last| last > 0) else { return true };
    let falls_in = |(chunk, shifted): (&[T], &[T])| {
        chunk.iter().zip(shifted).map(|(number, next)| u32::from(number >= next)).sum::<u32>()
    };
    let falls: u64 =
        numbers.chunks(1 << 30).zip(numbers[1..].chunks(1 << 30)).map(|chunks| u64::from(falls_in(chunks))).sum();
    let falls_at_the_start = |range: &[P]| {
        let (start, end) = (range[0].into() as usize, range[1].into() as usize);
        let index = start.max(1).min(last);
        u64::from((start == index) & (start < end) & (numbers[index - 1] >= numbers[index]))
    };
    falls == starts.windows(2).map(falls_at_the_start).sum::<u64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fall_counts_only_inside_a_range() {
        for (length, bits, cuts) in
            (0..5).flat_map(|n| (0..1 << 8).flat_map(move |bits| (0..64).map(move |cuts| (n, bits, cuts))))
        {
            let numbers = Vec::from_iter((0..length).map(|index| bits >> (2 * index) & 3));
            let mut starts = [0u32, cuts & 7, cuts >> 3, length].map(|start| start.min(length));
            starts.sort();
            let rises = |range: &[u32]| numbers[range[0] as usize..range[1] as usize].is_sorted_by(|a, b| a < b);
            assert_eq!(
                increases_within_ranges(&starts, &numbers),
                starts.windows(2).all(rises),
                "{starts:?} {numbers:?}"
            );
        }
    }
}
