//! Tests that the error says why, when a machine's GPU, driver or library cannot run a kernel.

use std::path::Path;
use std::process::Command;

use crate::compare::KernelRun;
use crate::stand_in::StandIn;

const SPMM: &str = "kernel k(a: f32[M, K] csr, x: f32[K, N]) -> (y: f32[M, N]) { y = a @ x }";
const SIZES: &[(&str, usize)] = &[("M", 64), ("K", 8), ("N", 32)];

/// Checks that the kernel runs on each target, but fails with the `expected` phrases once the environment `setting`
/// applies.
fn check(source: &str, targets: &[&str], setting: (&'static str, &'static str), expected: &[&str]) {
    let Some(mut gpu) = StandIn::new() else { return };
    for target in targets {
        let command_line = KernelRun::new(source, SIZES).command_line("run", target);
        gpu.set(&[]).assert_prints(source, &command_line, target);
        gpu.set(&[setting]).assert_fails(source, &command_line, expected);
    }
}

const BOTH: &[&str] = &["cuda", "cusparse"];

#[test]
fn no_driver() {
    let arguments = ["run", "examples/spmm.sparse", "a=random", "x=random", "--dim=M=4,K=4,N=4", "--target=cuda"];
    let output = Command::new(env!("CARGO_BIN_EXE_sparsec")).args(arguments).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    let has_a_driver = Path::new("/proc/driver/nvidia").exists();
    assert!(has_a_driver || output.status.code() == Some(1) && error.contains("driver"), "{error}");
}

#[test]
fn no_device() {
    check(SPMM, BOTH, ("FAKE_CUDA_NO_DEVICE", "1"), &["finds no GPU"]);
}

#[test]
fn too_old_a_gpu() {
    check(SPMM, BOTH, ("FAKE_CUDA_CAPABILITY", "70"), &["compute capability 7.0", "needs 7.5"]);
    let turing = ("FAKE_CUDA_CAPABILITY", "75");
    check(&SPMM.replace("f32", "bf16"), &["cusparse"], turing, &["bf16 needs 8.0"]);
}

#[test]
fn too_old_a_driver() {
    check(SPMM, BOTH, ("FAKE_CUDA_DRIVER", "11010"), &["CUDA 11.1", "11.2 or later"]);
}

#[test]
fn too_old_a_library() {
    check(SPMM, &["cusparse"], ("FAKE_CUSPARSE_VERSION", "11705"), &["11.7.5", "12.0.0", "`--target cuda`"]);
    let blocks = SPMM.replace("csr", "bsr<4, 4>");
    check(&blocks, &["cusparse"], ("FAKE_CUSPARSE_VERSION", "12300"), &["12.3.0", "BSR", "12.5.1"]);
    let halves = SPMM.replace("f32", "f16");
    check(&halves, &["cusparse"], ("FAKE_CUSPARSE_VERSION", "12504"), &["mixed precision", "12.6.3"]);
    let widening = "kernel k(a: f32[M, K] csr, x: f64[K], z: f64[N]) -> (y: f64[M]) { y = a @ x }";
    check(widening, &["cusparse"], ("FAKE_CUSPARSE_VERSION", "12710"), &["f64 vectors", "12.8.1"]);
}

/// The arguments take about 2.5 kB, and the result 8 kB.
#[test]
fn out_of_memory() {
    check(SPMM, BOTH, ("FAKE_CUDA_MEMORY", "100"), &["too little free memory"]);
    check(SPMM, BOTH, ("FAKE_CUDA_MEMORY", "6000"), &["too little free memory to allocate 8192 bytes"]);
}

#[test]
fn a_gather_index_out_of_range_is_reported_from_the_device() {
    let Some(gpu) = StandIn::new() else { return };
    let source = "kernel k(table: f32[5], ids: i32[N]) -> (y: f32[N]) { y[n] = table[ids[n]] }";
    sparsec::Tensor::dense(&[3], &[1, 77, 2]).unwrap().write(gpu.path("ids.npy")).unwrap();
    let errors = ["cuda", "cranelift"]
        .map(|target| gpu.sparsec(source, &format!("run table=random ids=ids.npy --target {target}")).unwrap_err());
    assert!(errors[0].contains("77") && errors[0] == errors[1], "{errors:?}");
}
