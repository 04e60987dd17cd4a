//! Passes over whole index arrays, which a call on a caller's own arrays pays for each time.
//!
//! None has an early way out, so each is vectorised. The search for the place of a fault comes only once there is one.

use multiversion::multiversion;

/// The least of them and 0.
#[multiversion(targets("x86_64+avx2"))]
pub fn least<T: Copy + Default + Ord>(numbers: &[T]) -> T {
    numbers.iter().fold(T::default(), |least, &own| least.min(own))
}

/// The greatest of them and 0.
#[multiversion(targets("x86_64+avx2"))]
pub fn greatest<T: Copy + Default + Ord>(numbers: &[T]) -> T {
    numbers.iter().fold(T::default(), |greatest, &own| greatest.max(own))
}

/// The greatest step from one to the next, or 0. They must never fall.
#[multiversion(targets("x86_64+avx2"))]
pub fn greatest_rise<T: Copy + Default + Ord + std::ops::Sub<Output = T>>(numbers: &[T]) -> T {
    let pairs = numbers.iter().zip(numbers.get(1..).unwrap_or_default());
    pairs.fold(T::default(), |greatest, (&own, &next)| greatest.max(next - own))
}

#[multiversion(targets("x86_64+avx2"))]
pub fn never_falls<T: Copy + Ord>(numbers: &[T]) -> bool {
    numbers.iter().zip(numbers.get(1..).unwrap_or_default()).fold(true, |all, (own, next)| all & (own <= next))
}

/// Whether the pairs of a `major` and a `minor` number rise from each to the next.
#[multiversion(targets("x86_64+avx2"))]
pub fn pairs_rise<T: Copy + Ord>(major: &[T], minor: &[T]) -> bool {
    let (own, next) =
        (major.iter().zip(minor), major.get(1..).unwrap_or_default().iter().zip(minor.get(1..).unwrap_or_default()));
    own.zip(next).fold(true, |all, (own, next)| all & ((own.0 < next.0) | ((own.0 == next.0) & (own.1 < next.1))))
}

/// Whether `numbers` rise within each of the ranges that `starts` cut them into. Those go from 0 to their length.
#[multiversion(targets("x86_64+avx2"))]
pub fn rises_between<P: Copy + Into<u64>, T: Copy + Ord>(starts: &[P], numbers: &[T]) -> bool {
    let Some(last) = numbers.len().checked_sub(1).filter(|&last| last > 0) else { return true };
    let falls_in =
        |(own, next): (&[T], &[T])| own.iter().zip(next).map(|(own, next)| u32::from(own >= next)).sum::<u32>();
    let falls: u64 =
        numbers.chunks(1 << 30).zip(numbers[1..].chunks(1 << 30)).map(|own| u64::from(falls_in(own))).sum();
    let falls_at_the_start = |range: &[P]| {
        let (start, end) = (range[0].into() as usize, range[1].into() as usize);
        let at = start.max(1).min(last);
        u64::from((start == at) & (start < end) & (numbers[at - 1] >= numbers[at]))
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
            let numbers = Vec::from_iter((0..length).map(|place| bits >> (2 * place) & 3));
            let mut starts = [0u32, cuts & 7, cuts >> 3, length].map(|start| start.min(length));
            starts.sort();
            let rises = |range: &[u32]| numbers[range[0] as usize..range[1] as usize].is_sorted_by(|a, b| a < b);
            assert_eq!(rises_between(&starts, &numbers), starts.windows(2).all(rises), "{starts:?} {numbers:?}");
        }
    }
}
