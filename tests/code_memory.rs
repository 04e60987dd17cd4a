//! Checks that dropping a kernel frees its machine code and its heap memory. The test measures the whole process, so it
//! must be the only one in this program.
//!
//! `SPARSEC_CYCLES=N` compiles and drops that many kernels on each back end.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod support;

use std::io::Write;

use sparsec::{Kernel, Options, Target, Tensor};

/// How many kernels are compiled before measuring, so that the tables that all kernels share have stopped growing.
const WARM_UP: u32 = 100;

/// The heap may grow by this many bytes, because of other threads and the allocator's padding.
const SLACK: usize = 32 << 10;

/// The bytes of the mappings that hold code.
fn executable_bytes() -> u64 {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let bytes = |line: &str| {
        let (range, permissions) = line.split_once(' ')?;
        let [start, end] = <[_; 2]>::from(range.split_once('-')?).map(|hex| u64::from_str_radix(hex, 16).unwrap());
        permissions[..4].contains('x').then_some(end - start)
    };
    maps.lines().filter_map(bytes).sum()
}

/// The bytes that `malloc` has handed out. That includes LLVM's memory, which a Rust global allocator would not see.
fn heap_bytes() -> usize {
    // The freed blocks that `malloc` keeps for this thread count as in use. Filling that cache makes them a constant.
    let blocks = (8..1040).step_by(16).flat_map(|size| (0..32).map(move |_| Vec::<u8>::with_capacity(size)));
    drop(std::hint::black_box(Vec::from_iter(blocks)));
    // SAFETY: the function takes nothing, and only reads the allocator's counters.
    let counters = unsafe { libc::mallinfo2() };
    counters.uordblks + counters.hblkhd
}

/// Compiles a kernel, calls it once, and returns it. Each `number` gives different names and code, so no cache can
/// help.
fn compile_and_call(target: Target, number: u32) -> Kernel {
    let source =
        format!("kernel k{number}(a{number}: f64[M, N] csr) -> (y: f64[M]) {{ y[i] = {number} * a{number}[i, j] }}");
    let kernel = Kernel::compile_with(&source, &Options::new().target(target)).unwrap();
    let a = Tensor::csr([1, 3], &[0, 2], &[0, 2], &[1.0, 2.0]).unwrap();
    assert_eq!(kernel.call(&[&a]).unwrap().values::<f64>().unwrap(), [3.0 * f64::from(number)]);
    kernel
}

#[test]
fn a_kernel_is_freed_with_its_last_clone() {
    let cycles = std::env::var("SPARSEC_CYCLES").map_or(300, |cycles| cycles.parse().expect("a number"));
    let llvm = support::part_or_skip("a_kernel_is_freed_with_its_last_clone", "llvm").then_some(Target::Llvm);
    for target in [Target::Cranelift].into_iter().chain(llvm) {
        (0..WARM_UP).for_each(|number| drop(compile_and_call(target, number)));
        let (code, heap) = (executable_bytes(), heap_bytes());
        let clone = compile_and_call(target, 0).clone();
        assert!(executable_bytes() > code, "{target}");
        drop(clone);

        (WARM_UP..WARM_UP + cycles).for_each(|number| drop(compile_and_call(target, number)));
        assert_eq!(executable_bytes(), code, "{target}");
        let report = format!("{target}: the heap went from {heap} to {} bytes in {cycles} cycles", heap_bytes());
        assert!(heap_bytes() <= heap + SLACK, "{report}");
        if std::env::var_os("SPARSEC_CYCLES").is_some() {
            // `println!` would be captured, and a passing test's captured output is never shown.
            writeln!(std::io::stderr().lock(), "{report}").expect("standard error is open");
        }
    }
}
