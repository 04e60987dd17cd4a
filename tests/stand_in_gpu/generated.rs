//! Tests `--target cuda`: the stand-in driver, which knows only NVIDIA's ISA, runs the generated PTX, and the results
//! must agree with the CPU's.

use std::fs;

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use sparsec::Tensor;

use crate::compare::KernelRun;
use crate::stand_in::StandIn;

#[test]
fn every_example_agrees() {
    let Some(gpu) = StandIn::new().map(StandIn::with_ptxas) else { return };
    let names = ["M", "N", "K", "L", "D", "E", "F", "H", "I", "J", "V", "B", "C", "W", "R", "S"];
    let ragged = [37, 45, 70, 33, 19, 21, 7, 13, 11, 9, 50, 6, 3, 10, 3, 2];
    let whole = [32, 64, 128, 64, 32, 64, 8, 16, 8, 16, 64, 8, 4, 11, 4, 4];
    let mut count = 0;
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap() {
        let path =
            Some(entry.unwrap().path()).filter(|path| path.extension().is_some_and(|extension| extension == "sparse"));
        let source = path.map(|path| fs::read_to_string(path).unwrap()).unwrap_or_default();
        for (name, _) in source.lines().filter_map(|line| line.strip_prefix("kernel ")?.split_once('(')) {
            for sizes in [ragged, whole] {
                KernelRun::named(&source, name, &Vec::from_iter(names.into_iter().zip(sizes)))
                    .assert_agrees(&gpu, "cuda");
            }
            count += 1;
        }
    }
    assert!(count > 0, "no example was found");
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

/// Writes `NAME.npy`, a matrix of small integers of both signs. In each group of four along a row, `kept` says how many
/// are drawn at random; the others are 0.
fn write(gpu: &StandIn, name: &str, shape: [usize; 2], random: &mut Random, kept: fn(&mut Random) -> usize) {
    let mut values = Vec::new();
    for _ in 0..shape[0] {
        let end = values.len() + shape[1];
        while values.len() < end {
            let mut group = [0i32; 4];
            group[..kept(random)].fill_with(|| random.random_range(-9..=9));
            group.shuffle(random);
            values.extend(group);
        }
        values.truncate(end);
    }
    Tensor::dense(&shape, values).unwrap().write(gpu.path(&format!("{name}.npy"))).unwrap();
}

/// Checks a 2:4 product for each `[m, k, n]` in `shapes`. Every group has a random pattern, since a uniform one would
/// hide metadata in the wrong lane.
fn check_two_of_four(gpu: &StandIn, element: &str, result: &str, shapes: &[[usize; 3]]) {
    let mut random = Random::seed_from_u64(24);
    for (&[m, k, n], is_transposed) in shapes.iter().flat_map(|shape| [(shape, false), (shape, true)]) {
        let (right, shape, read) = if is_transposed { ("N, K", [n, k], "b.T") } else { ("K, N", [k, n], "b") };
        let source = format!(
            "kernel k(a: {element}[M, K] nm<2, 4>, b: {element}[{right}], c: {result}[M, N]) -> (d: {result}[M, N]) {{
                d = c + a @ {read}
            }}"
        );
        write(gpu, "a", [m, k], &mut random, |random| random.random_range(0..10).min(2));
        write(gpu, "b", shape, &mut random, |_| 4);
        write(gpu, "c", [m, n], &mut random, |_| 4);
        let run = KernelRun::new(&source, &[]).with_arguments("a=a.npy b=b.npy c=c.npy").exact();
        gpu.assert_prints(&source, &(run.command_line("compile", "cuda") + " --emit ptx"), "mma.sp");
        run.assert_agrees(gpu, "cuda");
    }
}

const SHAPES: &[[usize; 3]] = &[[1, 1, 1], [16, 32, 8], [17, 35, 9], [67, 130, 41], [128, 128, 128], [131, 70, 136]];

#[test]
fn two_of_four_in_f16() {
    let Some(gpu) = StandIn::new().map(StandIn::with_ptxas) else { return };
    check_two_of_four(&gpu, "f16", "f16", SHAPES);
}

#[test]
fn two_of_four_in_bf16() {
    let Some(gpu) = StandIn::new().map(StandIn::with_ptxas) else { return };
    check_two_of_four(&gpu, "bf16", "f32", SHAPES);
}

#[test]
fn two_of_four_in_i8() {
    let Some(gpu) = StandIn::new().map(StandIn::with_ptxas) else { return };
    check_two_of_four(&gpu, "i8", "i32", SHAPES);
}

#[test]
fn the_oldest_drivers_and_gpus_take_our_ptx() {
    let Some(mut gpu) = StandIn::new() else { return };
    for driver in ["11020", "12040", "12050"] {
        gpu.set(&[("FAKE_CUDA_DRIVER", driver), ("FAKE_CUDA_CAPABILITY", "80")]);
        check_two_of_four(&gpu, "f16", "f32", &[[17, 35, 9]]);
    }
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
