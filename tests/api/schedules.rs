//! Reading a kernel's schedule, giving it one, and tuning.

use std::time::Duration;

use sparsec::{ErrorKind, Kernel, Options, Output, Target, Tensor};
use tempfile::TempDir;

use crate::errors::assert_fails;

const SPMM: &str = include_str!("../../examples/spmm.sparse");
/// Loops that the planner would not choose, since they need `a` transposed.
const BY_COLUMNS: &str = "y: k, m, n\n";
const BUDGET: Duration = Duration::from_millis(150);

const SIZE: usize = 24;
const WIDTH: usize = 19;

fn options(cache: &TempDir) -> Options {
    Options::new().target(Target::Cranelift).threads(1).cache(cache.path())
}

fn entries() -> impl Iterator<Item = ([usize; 2], f32)> {
    (0..SIZE * SIZE).filter(|at| at % 7 < 2).map(|at| ([at / SIZE, at % SIZE], (1 + at % 5) as f32))
}

fn ramp() -> Vec<f32> {
    (0..SIZE * WIDTH).map(|at| (at % 11) as f32 - 5.0).collect()
}

/// `a` and `x`. Their values are small whole numbers, so every order of summation gives exactly the same result.
fn operands() -> [Tensor<'static>; 2] {
    [Tensor::from_entries(&[SIZE, SIZE], "csr", entries()).unwrap(), Tensor::dense(&[SIZE, WIDTH], ramp()).unwrap()]
}

fn product(x: &[f32]) -> Vec<f32> {
    let mut y = vec![0.0; SIZE * WIDTH];
    for ([row, column], value) in entries() {
        (0..WIDTH).for_each(|at| y[row * WIDTH + at] += value * x[column * WIDTH + at]);
    }
    y
}

fn is_tuned(kernel: &Kernel, arguments: &[&Tensor]) -> bool {
    kernel.explain(arguments).unwrap().contains("with the schedule that tuning found")
}

#[test]
fn a_kernel_follows_its_own_schedule_or_an_edited_one() {
    let (cache, [a, x]) = (TempDir::new().unwrap(), operands());
    let planned = Kernel::compile_with(SPMM, &options(&cache)).unwrap().schedule(&[&a, &x]).unwrap();
    assert!(planned.starts_with("y: m, "), "{planned}");
    for schedule in [&planned, BY_COLUMNS, "without prefetch\ny: blocks of 8 of n, m, k by 2, n by 1 vector\n"] {
        let kernel = Kernel::compile_with(SPMM, &options(&cache).schedule(schedule)).unwrap();
        assert_eq!(kernel.schedule(&[&a, &x]).unwrap(), schedule);
        assert_eq!(kernel.call(&[&a, &x]).unwrap().values::<f32>().unwrap(), product(&ramp()), "{schedule}");
    }
}

#[test]
fn bad_text_fails_at_once_and_loops_that_do_not_fit_fail_at_the_call() {
    let (cache, [a, x]) = (TempDir::new().unwrap(), operands());
    let compile = |schedule| Kernel::compile_with(SPMM, &options(&cache).schedule(schedule));
    assert_fails(compile("\ny: m, n by 0, k"), ErrorKind::Arguments, &["line 2 of the schedule", "`0`"]);
    let error = compile("y: m, n, q").unwrap().call(&[&a, &x]).unwrap_err().to_string();
    assert!(error.contains("there is no index `q`"), "{error}");
}

#[test]
fn a_gpu_or_a_simulator_takes_no_schedule_and_no_tuning() {
    let cache = TempDir::new().unwrap();
    for target in [Target::CudaInterpreter, Target::Flexagon] {
        for options in [options(&cache).schedule(BY_COLUMNS), options(&cache).tune(BUDGET)] {
            let kernel = Kernel::compile_with(SPMM, &options.target(target));
            assert_fails(kernel, ErrorKind::Arguments, &["schedules and tuning are for the targets"]);
        }
    }
}

#[test]
fn an_empty_call_ignores_the_schedule() {
    let (cache, [a, _]) = (TempDir::new().unwrap(), operands());
    let kernel = Kernel::compile_with(SPMM, &options(&cache).schedule(BY_COLUMNS)).unwrap();
    let no_columns = Tensor::dense(&[SIZE, 0], Vec::<f32>::new()).unwrap();
    assert_eq!(kernel.call(&[&a, &no_columns]).unwrap().shape(), [SIZE, 0]);
}

#[test]
fn tuning_changes_no_result() {
    let (cache, [a, x]) = (TempDir::new().unwrap(), operands());
    let kernel = Kernel::compile_with(SPMM, &options(&cache).tune(BUDGET)).unwrap();
    assert!(!is_tuned(&kernel, &[&a, &x]));
    for _ in 0..2 {
        assert_eq!(kernel.call(&[&a, &x]).unwrap().values::<f32>().unwrap(), product(&ramp()));
        assert!(is_tuned(&kernel, &[&a, &x]));
    }
}

#[test]
fn a_winner_serves_later_kernels_with_the_same_cache() {
    let (cache, [a, x]) = (TempDir::new().unwrap(), operands());
    let compile = |options: Options| Kernel::compile_with(SPMM, &options).unwrap();
    let tuned = compile(options(&cache).tune(BUDGET));
    tuned.call(&[&a, &x]).unwrap();
    for later in [compile(options(&cache)), compile(options(&cache).tune(BUDGET))] {
        assert!(is_tuned(&later, &[&a, &x]));
        assert_eq!(later.call(&[&a, &x]).unwrap().values::<f32>().unwrap(), product(&ramp()));
        assert_eq!(later.schedule(&[&a, &x]).unwrap(), tuned.schedule(&[&a, &x]).unwrap());
    }
    assert!(!is_tuned(&compile(options(&cache).cache("none")), &[&a, &x]));
}

#[test]
fn tuning_applies_an_update_once() {
    let source = "kernel k(a: f32[M, K] csr, x: f32[K, N], inout y: f32[M, N]) { y += a @ x }";
    let (cache, [a, x]) = (TempDir::new().unwrap(), operands());
    let (kernel, mut y) = (Kernel::compile_with(source, &options(&cache).tune(BUDGET)).unwrap(), ramp());
    for calls in [1.0, 2.0] {
        kernel.call_into(&[&a, &x], [Output::updating(&[SIZE, WIDTH], &mut y)]).unwrap();
        assert_eq!(y, Vec::from_iter(ramp().iter().zip(product(&ramp())).map(|(old, step)| old + calls * step)));
    }
    assert!(is_tuned(&kernel, &[&a, &x, &x]));
}

#[test]
fn a_prepared_kernel_is_tuned_and_then_takes_new_values() {
    let source = "kernel k(static a: f32[M, K] csr, x: f32[K, N]) -> (y: f32[M, N]) { y = a @ x }";
    let (cache, [a, x]) = (TempDir::new().unwrap(), operands());
    let kernel = Kernel::compile_with(source, &options(&cache).schedule(BY_COLUMNS).tune(BUDGET)).unwrap();
    let mut prepared = kernel.prepare(&[&a, &x]).unwrap();
    assert_eq!(prepared.call(&[&x]).unwrap().values::<f32>().unwrap(), product(&ramp()));
    assert!(is_tuned(&Kernel::compile_with(source, &options(&cache)).unwrap(), &[&a, &x]));

    prepared.set_values("a", Vec::from_iter(entries().map(|(_, value)| 2.0 * value))).unwrap();
    let doubled = Vec::from_iter(product(&ramp()).iter().map(|value| 2.0 * value));
    assert_eq!(prepared.call(&[&x]).unwrap().values::<f32>().unwrap(), doubled);
}
