//! Preparing `static` operands, and when a call compiles new code rather than reuse the old.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use sparsec::{ErrorKind, Kernel, Options, Output, Prepared, Tensor};
use sparsec_dialects::{Encoding, Scalar};

use crate::errors::assert_fails;

const SIZE: usize = 8192;

type Entries = Vec<([usize; 2], f64)>;

/// The entries of a square matrix in which `columns` gives the columns of each row.
fn matrix(columns: impl Fn(usize) -> Vec<usize>) -> Entries {
    let row =
        |row: usize| columns(row).into_iter().map(move |column| ([row, column], (1 + (row + 2 * column) % 7) as f64));
    (0..SIZE).flat_map(row).collect()
}

/// A tridiagonal matrix, except that every tenth row lacks its entry above the diagonal.
fn banded() -> Entries {
    matrix(|row| (row.saturating_sub(1)..SIZE.min(row + 2)).filter(|&column| column <= row || row % 10 != 0).collect())
}

/// A matrix made of full 4 x 4 blocks.
fn blocked() -> Entries {
    matrix(|row| {
        (0..4).flat_map(|block| (0..4).map(move |within| block * 2048 + row / 4 * 37 % 512 * 4 + within)).collect()
    })
}

/// The same, with a hole in the second row and the third column of each block.
fn nearly_blocked() -> Entries {
    blocked().into_iter().filter(|([row, column], _)| [row % 4, column % 4] != [1, 2]).collect()
}

/// A matrix whose rows have from 0 to 12 scattered entries.
fn uneven() -> Entries {
    matrix(|row| (0..row * row % 13).map(|entry| entry * 600 + row * 31 % 600).collect())
}

fn product(entries: &Entries, x: &[f64]) -> Vec<f64> {
    let (width, mut y) = (x.len() / SIZE, vec![0.0; x.len()]);
    for (&([row, column], value), at) in entries.iter().flat_map(|entry| (0..width).map(move |at| (entry, at))) {
        y[row * width + at] += value * x[column * width + at];
    }
    y
}

fn ramp(width: usize) -> Vec<f64> {
    (0..SIZE * width).map(|at| (at % 11) as f64 - 5.0).collect()
}

fn spmv(format: &str) -> Kernel {
    let source = format!("kernel k(static a: f64[M, K] {format}, x: f64[K]) -> (y: f64[M]) {{ y = a @ x }}");
    Kernel::compile_with(&source, &Options::new().threads(1)).unwrap()
}

#[test]
fn a_repacked_operand_takes_new_values_in_its_own_order() {
    for (format, entries) in ["csr", "csc", "coo"]
        .into_iter()
        .flat_map(|format| [banded(), blocked(), nearly_blocked(), uneven()].map(|entries| (format, entries)))
    {
        let (a, values) = (Tensor::from_entries(&[SIZE, SIZE], format, entries.clone()).unwrap(), ramp(1));
        let x = Tensor::dense(&[SIZE], &values).unwrap();
        let mut prepared = spmv(format).prepare(&[&a, &x]).unwrap();
        assert!(prepared.call(&[&x]).unwrap().values::<f64>().unwrap() == product(&entries, &values), "{format}");

        // The second shift makes some values 0. A repacked format that marks its padding with 0 cannot hold those.
        for shift in [0.5, -3.0] {
            prepared
                .set_values("a", Vec::from_iter(a.values::<f64>().unwrap().iter().map(|value| value + shift)))
                .unwrap();
            let shifted = entries.iter().map(|&(at, value)| (at, value + shift)).collect();
            assert!(prepared.call(&[&x]).unwrap().values::<f64>().unwrap() == product(&shifted, &values), "{format}");
        }
    }
}

#[test]
fn a_hole_in_a_diagonal_stays_absent_and_a_stored_zero_stays_a_number() {
    let (a, mut values) = (Tensor::from_entries(&[SIZE, SIZE], "csr", banded()).unwrap(), ramp(1));
    values[11] = f64::INFINITY;
    let x = Tensor::dense(&[SIZE], &values).unwrap();
    let mut prepared = spmv("csr").prepare(&[&a, &x]).unwrap();
    assert_eq!(prepared.call(&[&x]).unwrap().values::<f64>().unwrap()[9..13], product(&banded(), &values)[9..13]);

    prepared.set_values("a", vec![0.0; a.nnz()]).unwrap();
    let y = prepared.call(&[&x]).unwrap();
    assert_eq!(
        Vec::from_iter(y.values::<f64>().unwrap()[9..14].iter().map(|y| y.is_nan())),
        [false, false, true, true, false]
    );
}

#[test]
fn a_hole_in_a_block_stays_absent_and_a_stored_zero_stays_a_number() {
    let (kernel, entries) = (spmv("csr"), nearly_blocked());
    let mut zeroed = entries.clone();
    assert_eq!(zeroed[2].0, [0, 2]);
    zeroed[2].1 = 0.0;
    let [a, with_a_zero] =
        [&entries, &zeroed].map(|list| Tensor::from_entries(&[SIZE, SIZE], "csr", list.clone()).unwrap());
    let x = Tensor::dense(&[SIZE], ramp(1)).unwrap();
    let is_padded = |a| kernel.explain(&[a, &x]).unwrap().contains("repacked once as bsr<4, 4>");
    assert!(is_padded(&a) && !is_padded(&with_a_zero));

    let check = |prepared: &Prepared, entries: &Entries| {
        for special in [1.0, f64::INFINITY, f64::NAN, 2.0] {
            let mut values = ramp(1);
            values[2] = special;
            let y = prepared.call(&[&Tensor::dense(&[SIZE], &values).unwrap()]).unwrap();
            let (y, expected) = (y.values::<f64>().unwrap(), product(entries, &values));
            assert!(y[1].is_finite(), "{special}");
            assert!(
                y.iter().zip(expected).all(|(&y, expected)| y == expected || y.is_nan() && expected.is_nan()),
                "{special}"
            );
        }
    };
    check(&kernel.prepare(&[&with_a_zero, &x]).unwrap(), &zeroed);
    let mut prepared = kernel.prepare(&[&a, &x]).unwrap();
    check(&prepared, &entries);
    for (matrix, entries) in [(&with_a_zero, &zeroed), (&a, &entries)] {
        prepared.set_values("a", matrix.values::<f64>().unwrap()).unwrap();
        check(&prepared, entries);
    }
}

#[test]
fn the_static_saving_tells_whether_preparing_gains_anything() {
    let (a, x) =
        (Tensor::from_entries(&[SIZE, SIZE], "csr", blocked()).unwrap(), Tensor::dense(&[SIZE], ramp(1)).unwrap());
    let kernel = spmv("csr");
    assert!(kernel.static_saving(&[&a, &x]).unwrap() > 0.0);
    assert_eq!(kernel.without_static().unwrap().static_saving(&[&a, &x]).unwrap(), 0.0);
    assert_fails(kernel.static_saving(&[&x]), ErrorKind::Arguments, &["takes 2 arguments"]);
}

#[test]
fn the_other_operands_may_change_size() {
    let kernel =
        Kernel::compile("kernel k(x: f64[K, N], static a: f64[M, K] csr) -> (y: f64[M, N]) { y = a @ x }").unwrap();
    let a = Tensor::from_entries(&[SIZE, SIZE], "csr", blocked()).unwrap();
    let prepared = kernel.prepare(&[&Tensor::dense(&[SIZE, 64], ramp(64)).unwrap(), &a]).unwrap();
    drop((kernel, a));
    for width in [64, 1, 7, 200, 0, 33, 64] {
        let (values, mut y) = (ramp(width), vec![f64::NAN; SIZE * width]);
        prepared.call_into(&[&Tensor::dense(&[SIZE, width], &values).unwrap()], [Output::new(&mut y)]).unwrap();
        assert!(y == product(&blocked(), &values), "width {width}");
    }
}

#[test]
fn misuse_is_an_error_that_changes_nothing() {
    let (a, x) = (Tensor::csr([1, 2], &[0, 1], &[1], &[3.0]).unwrap(), Tensor::dense(&[2], &[1.0, 2.0]).unwrap());
    let mut prepared = spmv("csr").prepare(&[&a, &x]).unwrap();
    assert_fails(prepared.call(&[&a, &x]), ErrorKind::Arguments, &["takes 1 arguments (x), not 2"]);
    assert_fails(prepared.call(&[&Tensor::dense(&[1], &[1.0]).unwrap()]), ErrorKind::Arguments, &["shape mismatch"]);
    assert_fails(
        prepared.set_values("x", &[1.0, 2.0]),
        ErrorKind::Arguments,
        &["`x` is not a `static` parameter; those are [a]"],
    );
    assert!(prepared.set_values("a", &[1.0, 2.0]).is_err() && prepared.set_values("a", &[1f32]).is_err());
    assert_eq!(prepared.call(&[&x]).unwrap().values::<f64>().unwrap(), [6.0]);
    let unknown = Kernel::compile_with("kernel k() -> (y: f32) { y = 1 }", &Options::new().disable("vector"));
    assert_fails(unknown, ErrorKind::Arguments, &["there is no optimisation `vector`"]);
}

#[test]
fn a_nearly_dense_operand_still_annihilates_infinity() {
    let kernel = Kernel::compile("kernel k(a: f32[M, K] csr, b: f32[K, N]) -> (y: f32[M, N]) { y = a @ b }").unwrap();
    let entries = (0..256 * 256).map(|at| ([at / 256, at % 256], 1f32)).filter(|(at, _)| *at != [3, 5]);
    let a = Tensor::from_entries(&[256, 256], "csr", entries).unwrap();
    for special in [1.0, f32::INFINITY, 1.0] {
        let mut b = vec![1f32; 256 * 512];
        b[5 * 512] = special;
        let y = kernel.call(&[&a, &Tensor::dense(&[256, 512], b).unwrap()]).unwrap();
        assert_eq!([2, 3].map(|row| y.values::<f32>().unwrap()[row * 512]), [255.0 + special, 255.0]);
    }
}

#[test]
fn a_new_pattern_of_about_the_same_density_is_not_planned_again() {
    let plans = Arc::new(AtomicUsize::new(0));
    let counter = plans.clone();
    let settings = sparsec_compiler::CompileSettings {
        observer: Some(Arc::new(move |pass, _, _| _ = counter.fetch_add((pass == "plan").into(), Relaxed))),
        ..Default::default()
    };
    let kernel = sparsec_compiler::Kernel::compile(include_str!("../../examples/spmm.sparse"), &settings).unwrap();
    let random = |format, shape: [usize; 2], density, seed| {
        sparsec_runtime::random(&shape, Scalar::F32, &Encoding::built_in(format, 2).unwrap(), density, 0, seed).unwrap()
    };
    let x = random("dense", [1000, 64], 1.0, 0);
    for (seed, (density, expected)) in (0..).zip([(0.06, 1), (0.065, 1), (0.058, 1), (0.5, 2), (0.06, 2)]) {
        kernel.call(&[&random("csr", [1000, 1000], density, seed), &x], None, &mut drop).unwrap();
        assert_eq!(plans.load(Relaxed), expected, "density {density}");
    }
}
