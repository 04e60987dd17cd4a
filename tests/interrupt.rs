//! Checks that long calls can be stopped. Most of these calls would run for hours, so a failure is a test that never
//! ends.
//!
//! The calls keep the process's thread pool busy, so these tests have a program of their own.

use std::sync::atomic::{AtomicBool, Ordering};

use sparsec::{ErrorKind, Kernel, Options, Target, Tensor, interruptible};

const PAIRS: &str = "kernel k(x: f64[N]) -> (y: f64[N]) { y[i] = sum[j](tanh(x[i] * x[j])) }";

fn ones(size: usize) -> Tensor<'static> {
    Tensor::dense(&[size], vec![1.0; size]).unwrap()
}

/// A graph in which vertex 0 is adjacent to every vertex, so that it has about `size` squared paths of two edges.
fn star(size: usize) -> Tensor<'static> {
    let edges = (0..size).flat_map(|other| [([0, other], 1.0), ([other, 0], 1.0)]).skip(1);
    Tensor::from_entries(&[size, size], "csr", edges).unwrap()
}

fn lone_entry(size: usize) -> Tensor<'static> {
    Tensor::from_entries(&[size], "csf", [([0], 1.0)]).unwrap()
}

fn total(result: Tensor) -> f64 {
    result.values::<f64>().unwrap().iter().sum()
}

#[test]
fn every_kind_of_long_call_stops_and_the_kernel_still_works() {
    let paths = "kernel k(a: f64[N, N] csr) -> (y: f64[N]) { y[i] = sum[j, k](tanh(a[i, j] * a[j, k])) }";
    let one_loop = "kernel k(a: f64[N] csf) -> (y: f64) { y = sum[i](tanh(a[i] + f64(i))) }";
    let one_sum = "kernel k(x: f64[N]) -> (y: f64) { y = sum[i, j](tanh(x[i] * x[j])) }";
    let cases = [
        (PAIRS, ones(1 << 20), ones(2), 4.0),
        (one_sum, ones(1 << 20), ones(2), 4.0),
        (paths, star(1 << 20), star(2), 5.0),
        (one_loop, lone_entry(1 << 50), lone_entry(2), 2.0),
    ];
    for (source, large, small, terms) in &cases {
        for target in [Target::Cpu, Target::Cranelift, Target::Interpreter] {
            for threads in [1, 3] {
                let kernel = Kernel::compile_with(source, &Options::new().target(target).threads(threads)).unwrap();
                let stopped = interruptible(|| true, || kernel.call(&[large]));
                assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Interrupted, "{source} on {target}");
                let sum = total(kernel.call(&[small]).unwrap());
                assert!((sum - terms * 1f64.tanh()).abs() < 1e-12, "{source} on {target} gives {sum}");
            }
        }
    }
}

#[test]
fn a_call_goes_on_until_its_own_hook_or_an_outer_one_says_to_stop() {
    let (kernel, x) = (Kernel::compile(PAIRS).unwrap(), ones(1 << 20));
    // The timer thread that prompts the hook is replaced once a second. Fifteen calls of the hook outlast one such
    // thread.
    let (mut asked, times) = (0, 15);
    let should_stop = || {
        asked += 1;
        assert!(kernel.call(&[&ones(2)]).is_ok());
        asked == times
    };
    let stopped = interruptible(should_stop, || interruptible(|| false, || kernel.call(&[&x])));
    assert_eq!((stopped.unwrap_err().kind(), asked), (ErrorKind::Interrupted, times));
}

#[test]
fn another_threads_call_is_left_alone() {
    let (kernel, x, is_released) = (Kernel::compile(PAIRS).unwrap(), ones(1 << 20), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let other = scope.spawn(|| interruptible(|| is_released.load(Ordering::Relaxed), || kernel.call(&[&x])));
        (0..3).for_each(|_| assert!(interruptible(|| true, || kernel.call(&[&x])).is_err()));
        assert!(!other.is_finished());
        is_released.store(true, Ordering::Relaxed);
    });
}

#[test]
fn a_loop_in_strips_takes_each_step_once() {
    // A long loop is cut into strips, with a poll for interrupts between them. The vector of `t` is held in a register
    // across those polls.
    let source = "kernel k(x: i64[N], t: f32) -> (y: i64, z: f32[N]) {
        y = sum[i, j](max(x[i], x[j]))
        z[i] = max[j](min(t * f32(x[j]), f32(x[i])) + t)
    }";
    let size = 30_001;
    let x = Tensor::dense(&[size as usize], Vec::from_iter(0..size)).unwrap();
    for target in [Target::Cpu, Target::Cranelift] {
        let kernel = Kernel::compile_with(source, &Options::new().target(target)).unwrap();
        let results = interruptible(|| false, || kernel.call_all(&[&x, &Tensor::scalar(2f32)])).unwrap();
        assert!(
            (2..).map(|k| k as f32).zip(results[1].values::<f32>().unwrap()).all(|(wanted, &found)| found == wanted)
        );
        assert_eq!(results[0].values::<i64>().unwrap(), [(0..size).map(|k| k * (2 * k + 1)).sum::<i64>()]);
    }
}

#[test]
fn a_simulation_stops() {
    let kernel = Kernel::compile_with(PAIRS, &Options::new().target(Target::Ipu)).unwrap();
    let stopped = interruptible(|| true, || kernel.call(&[&ones(1 << 17)]));
    assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Interrupted);
}

#[test]
fn a_panic_behind_generated_code_is_an_error() {
    for threads in [1, 3] {
        let kernel = Kernel::compile_with(PAIRS, &Options::new().threads(threads)).unwrap();
        let (mut is_first, x) = (true, ones(1 << 20));
        let panics = || if std::mem::take(&mut is_first) { panic!("a broken hook") } else { true };
        let error = interruptible(panics, || kernel.call(&[&x])).unwrap_err();
        assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::Internal, "a fault in sparsec: a broken hook"));
    }
}

#[test]
fn an_endless_loop_stops_and_the_kernel_still_works() {
    // Neither body has a loop of its own that is long enough to poll.
    for body in ["y = y / 2", ""] {
        let source = format!("kernel k(x: f64[N]) -> (y: f64[N]) {{\n y = x\n while N > 2 {{\n {body}\n }}\n }}");
        for target in [Target::Cpu, Target::Cranelift, Target::Interpreter] {
            let kernel = Kernel::compile_with(&source, &Options::new().target(target)).unwrap();
            let stopped = interruptible(|| true, || kernel.call(&[&ones(3)]));
            assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Interrupted, "{source} on {target}");
            assert_eq!(total(kernel.call(&[&ones(2)]).unwrap()), 2.0);
        }
    }
}
