//! Tests `--target cuda`: the stand-in driver, which knows only NVIDIA's ISA, runs the generated PTX, and the results
//! must agree with the CPU's.

use crate::compare::KernelRun;
use crate::stand_in::StandIn;

/// The source and the name of each kernel in `examples`.
pub fn example_kernels() -> Vec<(String, String)> {
    let mut kernels = Vec::new();
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap() {
        let path =
            Some(entry.unwrap().path()).filter(|path| path.extension().is_some_and(|extension| extension == "sparse"));
        let source = path.map(|path| std::fs::read_to_string(path).unwrap()).unwrap_or_default();
        let names = source.lines().filter_map(|line| line.strip_prefix("kernel ")?.split_once('('));
        kernels.extend(names.map(|(name, _)| (source.clone(), name.into())));
    }
    assert!(!kernels.is_empty(), "no example was found");
    kernels
}

#[test]
fn every_example_agrees() {
    let Some(gpu) = StandIn::new().map(StandIn::with_ptxas) else { return };
    let names = ["M", "N", "K", "L", "D", "E", "F", "H", "I", "J", "V", "B", "C", "W", "R", "S"];
    let ragged = [37, 45, 70, 33, 19, 21, 7, 13, 11, 9, 50, 6, 3, 10, 3, 2];
    let whole = [32, 64, 128, 64, 32, 64, 8, 16, 8, 16, 64, 8, 4, 11, 4, 4];
    for (source, name) in example_kernels() {
        for sizes in [ragged, whole] {
            KernelRun::named(&source, &name, &Vec::from_iter(names.into_iter().zip(sizes))).assert_agrees(&gpu, "cuda");
        }
    }
}

#[test]
fn long_sums_dense_tiles_and_tails_agree() {
    let Some(gpu) = StandIn::new().map(StandIn::with_ptxas) else { return };
    for (source, sizes) in [
        ("kernel k(x: f32[K, N]) -> (y: f32[N]) { y = sum(x, axis=0) }", [1, 9001, 5]),
        ("kernel k(a: f64[M, K], x: f64[K]) -> (y: f64[M]) { y[i] = max[j](a[i, j] * x[j]) }", [3, 70001, 1]),
        ("kernel k(a: f32[M, K], b: f32[K, N]) -> (y: f32[M, N]) { y = a @ b }", [203, 61, 197]),
        ("kernel k(inout y: f16[M, 37]) { y[i, j] += 1 }", [1, 1, 1]),
    ] {
        KernelRun::new(source, &Vec::from_iter(["M", "K", "N"].into_iter().zip(sizes))).assert_agrees(&gpu, "cuda");
    }
}

#[test]
fn the_oldest_drivers_and_gpus_take_our_ptx() {
    let Some(mut gpu) = StandIn::new() else { return };
    gpu.set(&[("FAKE_CUDA_DRIVER", "11020"), ("FAKE_CUDA_CAPABILITY", "75")]);
    let source = "kernel k(a: bf16[M, K] csr, x: f16[K]) -> (y: bf16[M]) { y[i] = max[j](a[i, j] * x[j]) }";
    KernelRun::new(source, &[("M", 9), ("K", 70)]).assert_agrees(&gpu, "cuda");
}

#[test]
fn a_scatter_keeps_subnormal_numbers() {
    let Some(gpu) = StandIn::new().map(StandIn::with_ptxas) else { return };
    let source = "kernel k(ids: i32[N], x: f32) -> (y: f32[M]) { y[ids[n]] += x }";
    KernelRun::new(source, &[("N", 500), ("M", 7)]).with_arguments("x=1e-42").exact().assert_agrees(&gpu, "cuda");
}

/// The step that transposes `a` runs once, and the last would otherwise share a launch with the one before that.
#[test]
fn a_launch_is_not_joined_across_a_prepared_step() {
    let Some(gpu) = StandIn::new() else { return };
    let source =
        "kernel k(static a: i32[4, 4], b: i32[4, 4]) -> (y: u8[4, 4]) { y[i, a[j - 1, k]] += a[j, i] * b[k, j] }";
    for target in ["cuda", "cuda-interp"] {
        KernelRun::new(source, &[]).assert_agrees(&gpu, target);
    }
}
