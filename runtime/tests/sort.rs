//! Tests of `sorted_order`, against the standard library's stable sort.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sparsec_runtime::sorted_order;

#[test]
fn agrees_with_a_stable_sort() {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(2);
    let mut order = vec![9; 3];
    for len in [0, 1, 2, 12, 255, 256, 3000] {
        for (bound, scale) in [(1, 1), (3, 1), (500, 1), (500, 1 << 30), (4, 1 << 62), (u64::MAX, 1)] {
            for key_count in 0..4 {
                let mut key = || (0..len + 2).map(|_| generator.random_range(0..bound) * scale).collect();
                let keys: Vec<Vec<u64>> = (0..key_count).map(|_| key()).collect();
                let mut expected: Vec<usize> = (0..len).collect();
                expected.sort_by_cached_key(|&entry| keys.iter().map(|key| key[entry]).collect::<Vec<_>>());
                sorted_order(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>(), len, &mut order).unwrap();
                assert_eq!(order, expected, "{len} entries, {key_count} keys below {bound} times {scale}");
            }
        }
    }
}

#[test]
fn short_keys_are_an_error() {
    assert!(sorted_order(&[&[2u64, 1]], 3, &mut Vec::new()).is_err());
}
