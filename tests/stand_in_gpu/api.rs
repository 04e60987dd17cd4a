//! Tests tensors that stay on the device between calls, in the Rust API and in `sparsec bench`.

use std::env;

use sparsec::{ErrorKind, Kernel, Options, Target, Tensor};

use crate::compare::KernelRun;
use crate::stand_in::{StandIn, test_name};

/// Runs `body` with the stand-in driver. The test runs itself again in a child process, since the library path is read
/// only when a process starts.
fn with_the_stand_in(body: fn()) {
    const IS_INSIDE: &str = "SPARSEC_HAS_STAND_IN";
    if env::var_os(IS_INSIDE).is_some() {
        return body();
    }
    let Some(gpu) = StandIn::new() else { return };
    let mut command = gpu.command(env::current_exe().unwrap());
    let output = command.args(["--exact", &test_name()]).env(IS_INSIDE, "1").output().unwrap();
    let [text, error] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(text.contains("ok. 1 passed") && error.is_empty(), "{text}{error}");
}

fn compile(source: &str, target: Target) -> Kernel {
    Kernel::compile_with(source, &Options::new().target(target)).unwrap()
}

#[test]
fn the_two_targets_share_device_tensors() {
    with_the_stand_in(|| {
        let source = "kernel k(static a: f32[M, M] csr, x: f32[M], p: f32) -> (y: f32[M]) { y = p * (a @ x) }";
        let [library, generated] = [Target::Cusparse, Target::Cuda].map(|target| compile(source, target));
        let a = Tensor::csr([2, 2], &[0u32, 1, 2], &[1u32, 0], &[2f32, 3.0]).unwrap();
        let (x, p) = (Tensor::dense(&[2], &[1f32, 10.0]).unwrap(), Tensor::scalar(2f32));
        assert_eq!(library.call(&[&a, &x, &p]).unwrap().values::<f32>().unwrap(), [40.0, 6.0]);

        let prepared = library.prepare(&[&a, &x, &p]).unwrap();
        let [a, x, p] = [a, x, p].map(|tensor| library.to_device(&tensor).unwrap());
        let y = library.call_on_device(&[&a, &x, &p]).unwrap().remove(0);
        let y = generated.call_on_device(&[&a, &y, &p]).unwrap().remove(0);
        // No context is current on a new thread.
        let y = std::thread::spawn(move || prepared.call_on_device(&[&y, &p]).unwrap().remove(0)).join().unwrap();
        assert_eq!(y.to_host().unwrap().values::<f32>().unwrap(), [960.0, 144.0]);
        assert_eq!(x.to_host().unwrap().values::<f32>().unwrap(), [1.0, 10.0]);
        assert_eq!(library.call_on_device(&[&x, &a, &x]).unwrap_err().kind(), ErrorKind::Arguments);
    });
}

#[test]
fn a_kernel_that_the_library_lacks_is_refused_when_it_is_compiled() {
    let source = "kernel k(a: f32[M, N] csr) -> (y: f32[M, N] csr) { y = a + a }";
    let error = Kernel::compile_with(source, &Options::new().target(Target::Cusparse)).unwrap_err();
    assert!(error.kind() == ErrorKind::Source && error.to_string().contains("`--target cuda`"), "{error}");
}

/// The device has memory for the operands and only a few results, so a leak in each call would exhaust it.
#[test]
fn bench_times_transfers_apart_and_calls_keep_no_memory() {
    let Some(mut gpu) = StandIn::new() else { return };
    gpu.set(&[("FAKE_CUDA_MEMORY", "4000")]);
    for source in [
        "kernel k(a: f32[M, M] csr, x: f32[M, M]) -> (y: f32[M, M]) { y = a @ x }",
        "kernel k(a: f32[M, M] csr, x: f32[M, M]) -> (y: f32[M, M] csr) { y = a * (x @ x) }",
    ] {
        for target in ["cuda", "cusparse"] {
            let command_line =
                KernelRun::new(source, &[("M", 8)]).command_line("bench", target) + " --json --seconds 0.2";
            let timings: serde_json::Value =
                serde_json::from_str(&gpu.sparsec(source, &command_line).unwrap()).unwrap();
            assert_eq!(timings["target"], target);
            for key in ["upload_ms", "download_ms", "min_ms", "operations"] {
                assert!(timings[key].as_f64().is_some_and(|value| value > 0.0), "no {key} in {timings}");
            }
        }
    }
}
