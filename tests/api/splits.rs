//! Slicing and concatenating tensors, and listing a kernel's cluster splits. `tests/differential` checks the splits'
//! results on generated kernels.

use sparsec::Combination::{Concatenate, Max, Same, Sum};
use sparsec::{Combination, Kernel, Tensor};

fn matrix(format: &str) -> Tensor<'static> {
    let entries = (0..7 * 8).filter(|at| at % 4 == 1 && at / 8 != 2).map(|at| ([at / 8, at % 8], at as f32));
    Tensor::from_entries(&[7, 8], format, entries).unwrap()
}

#[test]
fn parts_join_into_the_whole_in_every_format() {
    let by_columns = "{ map = (i, j) -> (j : dense, i : dense) }";
    for format in ["dense", by_columns, "csr", "csc", "dcsr", "coo", "bsr<2, 4>", "nm<2, 4>", "dia", "ell"] {
        let whole = matrix(format);
        for axis in 0..2 {
            let parts = [0..4, 4..4, 4..whole.shape()[axis]].map(|range| whole.slice(axis, range).unwrap());
            assert_eq!(whole.count_along(axis, 4).unwrap(), [parts[0].nnz(), parts[2].nnz()], "{format}");
            let joined = Tensor::concatenate(&parts.each_ref(), axis).unwrap();
            assert!(joined.is_identical_to(&whole), "{format}, axis {axis}");
            assert!(!parts[0].is_identical_to(&whole));
        }
    }
}

#[test]
fn wrong_cuts_and_joins_are_refused() {
    let (blocks, rows) = (matrix("bsr<2, 4>"), matrix("csr"));
    assert_eq!(blocks.block_shape(), [2, 4]);
    for (outcome, message) in [
        (blocks.slice(0, 1..4), "1..4 cuts through blocks of 2 on axis 0"),
        (rows.slice(0, 0..8), "0..8 is no range within axis 0 of size 7"),
        (rows.slice(2, 0..1), "there is no axis 2"),
        (Tensor::concatenate(&[&rows, &blocks], 0), "part 1 is f32[7, 8] bsr<2, 4>, which cannot follow f32[7, 8] csr"),
        (Tensor::concatenate(&[], 0), "no parts"),
    ] {
        assert!(outcome.unwrap_err().to_string().contains(message), "{message}");
    }
}

/// The operands of a split's kernel, each as a parameter's position and the axis along which it is cut, if any. Then
/// how each result is combined from the parts.
type SplitSummary = (Vec<(usize, Option<usize>)>, Vec<Combination>);

fn list_splits(source: &str) -> Vec<SplitSummary> {
    let splits = Kernel::compile(source).unwrap().splits().unwrap();
    splits
        .iter()
        .map(|split| {
            (
                split.operands().iter().map(|operand| (operand.parameter, operand.axis)).collect(),
                split.results().to_vec(),
            )
        })
        .collect()
}

#[test]
fn an_operand_may_be_needed_both_whole_and_cut() {
    let found = list_splits("kernel k(a: f32[N, N] csr, x: f32[N]) -> (y: f32[N]) { y = a @ x + x }");
    assert_eq!(found, [(vec![(0, Some(0)), (1, None), (1, Some(0))], vec![Concatenate(0)])]);
}

#[test]
fn each_result_has_its_own_combination() {
    let found = list_splits("kernel k(x: f32[N], z: f32[M]) -> (s: f32, m: f32) { s = sum(x) \n m = max(z) }");
    let expected = [(vec![(0, Some(0)), (1, None)], vec![Sum, Same]), (vec![(0, None), (1, Some(0))], vec![Same, Max])];
    assert_eq!(found, expected);
}

#[test]
fn a_gather_needs_only_its_share_of_the_integers() {
    let found = list_splits("kernel k(t: f32[V], ids: i32[N]) -> (y: f32[N]) { y[n] = t[ids[n]] }");
    assert_eq!(found, [(vec![(0, None), (1, Some(0))], vec![Concatenate(0)])]);
}

#[test]
fn an_index_that_is_a_number_or_is_shifted_does_not_divide() {
    assert_eq!(list_splits("kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = i * x[i] }"), []);
    assert_eq!(list_splits("kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] - x[i + 1] }"), []);
}

#[test]
fn a_part_checks_every_gather_that_its_integers_lead_to() {
    let source = "kernel k(t: f32[V], b: i64[B], a: i32[N]) -> (y: f32[N]) { y[n] = t[b[a[n]]] }";
    assert_eq!(list_splits(source), [(vec![(0, None), (1, None), (2, Some(0))], vec![Concatenate(0)])]);
    let (part, t) =
        (Kernel::compile(source).unwrap().splits().unwrap().remove(0), Tensor::dense(&[1], &[7f32]).unwrap());
    let b = Tensor::dense(&[2], &[0, 1i64 << 40]).unwrap();
    let call = |a: i32| part.kernel().call(&[&t, &b, &Tensor::dense(&[1], vec![a]).unwrap()]);
    assert_eq!(call(0).unwrap().values::<f32>().unwrap(), [7.0]);
    assert!([1, 2].into_iter().all(|a| call(a).unwrap_err().to_string().contains("out of range")));
}

#[test]
fn a_sum_of_narrow_integers_divides() {
    assert_eq!(list_splits("kernel k(x: i8[N]) -> (s: i8) { s = sum(x) }"), [(vec![(0, Some(0))], vec![Sum])]);
}
