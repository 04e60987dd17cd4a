//! Runs products that are large enough to be tiled, under random schedules for a machine with tiny caches.
//!
//! The sizes are seldom multiples of a tile, so remainder loops run too. The values are small integers, so every
//! schedule must give exactly what the unplanned loops give. `SPARSEC_ROUNDS=N` runs more.

use std::sync::{Arc, Mutex};

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sparsec_compiler::backend::Backend;
use sparsec_compiler::planner::Guidance;
use sparsec_compiler::target::{Caches, Cpu, VectorUnit};
use sparsec_compiler::{CompileSettings, Kernel, Parameter, Prepared};
use sparsec_dialects::{Encoding, Scalar};
use sparsec_runtime::{Buffer, Tensor};

const KERNELS: &[&str] = &[
    "(a: f32[M, K] csr, b: f32[K, N]) -> (y: f32[M, N]) { y = a @ b }",
    "(static a: f64[M, K] csc, b: f64[K, N]) -> (y: f64[M, N]) { y = a @ b }",
    "(a: f32[M, K] coo, static b: f32[K, N]) -> (y: f32[M, N]) { y = a @ b }",
    "(static a: f16[M, K] csr, b: f16[K, N]) -> (y: f32[M, N]) { y = a @ b }",
    "(a: f32[M, K] bsr<4, 3>, b: f32[K, N], c: f32[M]) -> (y: f32[M, N]) { y[i, n] = max(sum[k](a[i, k] * b[k, n]) + c[i], 0) }",
    "(static a: f32[M, K] nm<2, 4>, b: f32[K, N], c: f32[M, N]) -> (y: f32[M, N]) { y = c + a @ b }",
    "(static a: f32[M, K] bsr<2, 4>, b: f32[N, M]) -> (y: f32[N, K]) { y = b @ a }",
    "(a: i32[M, K] csr, b: i32[N, K]) -> (y: i32[N, M]) { y = b @ a.T }",
    "(a: f32[2, M, K] csr, b: f32[2, K, N]) -> (y: f32[2, M, N]) { y = a @ b }",
    "(s: f32[M, N] csr, a: f32[M, K], b: f32[K, N]) -> (y: f32[M, N] csr) { y = s * (a @ b) }",
    "(s: f32[M, N] coo, a: f32[M, K], b: f32[N, K]) -> (y: f32[M, N] coo) { y = s * (a @ b.T) }",
    "(a: f32[M, M] csr, inout b: f32[M, N]) { b += a @ b }",
    "(static a: f64[M, K] csr, x: f64[K]) -> (y: f64[M]) { y = a @ x }",
    "(a: f32[M, K] dia, x: f32[K]) -> (y: f32[M]) { y = a @ x }",
    "(a: f32[M, K] csr, b: f32[K, N]) -> (y: f32[M, N]) { y[i, n] = max[k](a[i, k] + b[k, n]) }",
    "(a: i16[M, K]) -> (y: i16[K, M]) { y = a.T }",
    "(a: f32[M, 32], ids: i32[N]) -> (y: f32[N, 32]) { y = take(a, ids) }",
];

/// Text that must appear in at least one plan. Each item is the mark of an optimisation that this test is meant to
/// cover.
const FEATURES: &[&str] = &[
    "_packed = ",
    "_tiled = ",
    "_turned = ",
    "_padded = ",
    "local = ",
    "prefetch(",
    "readahead(",
    "streams = 1",
    "), thread(",
    "finite = ",
];

fn argument(param: &Parameter, sizes: &[u64], random: &mut Xoshiro256PlusPlus) -> Tensor<'static> {
    let (shape, encoding) = (param.shape(sizes), &param.ty.encoding);
    let density = if encoding.is_dense() { 1.0 } else { [0.05, 0.3, 0.9][random.random_range(..3usize)] };
    let pattern = sparsec_runtime::random(&shape, Scalar::F64, encoding, density, 0, random.random()).unwrap();
    let values: Vec<f64> = (0..pattern.values().len()).map(|_| random.random_range(-4..5).into()).collect();
    pattern.with_values(Buffer::from_vec(values)).unwrap().convert(param.ty.element, encoding).unwrap()
}

fn run(source: &str, settings: &CompileSettings, arguments: &[Tensor]) -> Vec<f64> {
    let (kernel, references) = (Arc::new(Kernel::compile(source, settings).unwrap()), Vec::from_iter(arguments));
    let dynamic = (0..references.len())
        .filter(|index| !kernel.signature().statics.contains(index))
        .map(|index| references[index]);
    let mut values = Vec::new();
    let mut keep = |result: Tensor| {
        let dense = result.convert(Scalar::F64, &Encoding::dense(result.shape().len())).unwrap();
        values.extend(dense.values().as_slice::<f64>().unwrap());
    };
    Prepared::new(kernel.clone(), &references).unwrap().call(&Vec::from_iter(dynamic), None, &mut keep).unwrap();
    values
}

#[test]
fn every_schedule_gives_the_same_numbers() {
    let rounds = std::env::var("SPARSEC_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap());
    let plans = Arc::new(Mutex::new(String::new()));
    for (round, (index, text)) in
        (0..rounds).flat_map(|round: u64| KERNELS.iter().enumerate().map(move |kernel| (round, kernel)))
    {
        let (source, seed) = (format!("kernel k{text}"), round << 8 | index as u64);
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let backend = [Backend::Interpreter, Backend::Cranelift, Backend::choose(None).unwrap()][round as usize % 3];
        let unplanned =
            CompileSettings { backend: Some(Backend::Cranelift), skips_planning: true, ..CompileSettings::default() };
        let signature = Kernel::compile(&source, &unplanned).unwrap().signature().clone();
        let largest = if backend == Backend::Interpreter { 44 } else { 150 };
        let sizes: Vec<u64> = signature.dimensions.iter().map(|_| random.random_range(17..largest)).collect();
        let arguments: Vec<Tensor> =
            signature.params.iter().map(|param| argument(param, &sizes, &mut random)).collect();

        let (native, recorded) = (backend.machine(), plans.clone());
        let widest_bytes = if backend == Backend::Interpreter { 16 } else { native.vectors().widest_bytes };
        let settings = CompileSettings {
            backend: Some(backend),
            threads: Some(1 + round as usize / 3 % 3),
            machine: Some(native.map_cpu(|cpu| Cpu {
                vectors: VectorUnit { widest_bytes, ..cpu.vectors },
                caches: Caches { l1_bytes: 1024, l2_bytes: 4096, l3_bytes: 8192 },
                min_parallel_cycles: 0,
                ..cpu
            })),
            guidance: Guidance { shuffle: (round % 4 > 0).then_some(seed), ..Guidance::default() },
            observer: Some(Arc::new(move |pass, module, _| {
                recorded.lock().unwrap().extend((pass == "plan").then(|| module.to_string()))
            })),
            ..CompileSettings::default()
        };
        let (found, expected) = (run(&source, &settings, &arguments), run(&source, &unplanned, &arguments));
        assert!(found == expected, "round {round}, sizes {sizes:?}: {source}");
    }
    let plans = plans.lock().unwrap();
    assert_eq!(
        Vec::from_iter(FEATURES.iter().filter(|feature| !plans.contains(*feature))),
        [&""; 0],
        "no plan has these"
    );
}
