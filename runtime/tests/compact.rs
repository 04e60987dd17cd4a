//! Tests of removing stored entries, with `eliminate_zeros` and `retain`.

mod common;

use common::{assert_refused, dense, entries, named, spelled, stored};
use sparsec_dialects::{Encoding, Number};
use sparsec_runtime::Tensor;

/// The first and the third row hold only zeros, and the last is empty.
const LIST: [([u64; 2], f64); 6] =
    [([0, 0], 0.0), ([0, 3], -0.0), ([1, 0], 2.0), ([1, 1], 0.0), ([1, 3], f64::INFINITY), ([2, 2], 0.0)];

fn tensor(list: &[([u64; 2], f64)], encoding: &Encoding) -> Tensor<'static> {
    entries([4, 4], list).into_tensor(encoding).unwrap()
}

fn entry_coordinates(tensor: &Tensor) -> Vec<Vec<u64>> {
    stored(tensor).into_keys().collect()
}

#[test]
fn zeros_go_in_every_format_of_single_entries() {
    for format in ["csr", "csc", "coo", "dcsr", "dcsc", "ell"] {
        let before = tensor(&LIST, &named(format, 2));
        let after = before.eliminate_zeros().unwrap();
        assert_eq!(
            (entry_coordinates(&after), dense(&after)),
            (vec![vec![1, 0], vec![1, 3]], dense(&before)),
            "{format}"
        );
        assert_eq!(after.encoding(), before.encoding());
        assert_eq!(entry_coordinates(&tensor(&LIST[..2], before.encoding()).eliminate_zeros().unwrap()).len(), 0);
    }
}

#[test]
fn a_row_or_a_diagonal_goes_only_if_it_is_all_zeros() {
    for (encoding, remaining) in [(spelled("cd", &[0, 1]), 4), (named("dia", 2), 5)] {
        let before = tensor(&LIST, &encoding);
        let after = before.eliminate_zeros().unwrap();
        assert_eq!((entry_coordinates(&after).len(), dense(&after)), (remaining, dense(&before)));
    }
}

#[test]
fn a_tensor_that_loses_nothing_keeps_its_arrays() {
    let mut with_fill = named("csr", 2);
    with_fill.fill = Number::integer(1);
    let whole_row = tensor(&LIST[2..4], &spelled("cd", &[0, 1]));
    for before in [tensor(&LIST[2..3], &named("csr", 2)), whole_row, tensor(&LIST, &with_fill)] {
        let after = before.eliminate_zeros().unwrap();
        assert!(before.arrays().zip(after.arrays()).all(|(old, new)| old.as_ptr() == new.as_ptr()));
    }
}

#[test]
fn a_mask_chooses_the_entries_whatever_their_values() {
    for format in ["csr", "coo", "dcsr"] {
        let encoding = named(format, 2);
        let mask = tensor(&LIST.map(|(at, _)| (at, f64::from(at[1] == 0))), &encoding);
        assert_eq!(entry_coordinates(&tensor(&LIST, &encoding).retain(&mask).unwrap()), [[0, 0], [1, 0]]);
        assert_refused(tensor(&LIST[1..], &encoding).retain(&mask), "the same entries");
    }
}
