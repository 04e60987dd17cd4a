//! Checks a GPU's schedules by what the interpreter counts: the balance of the warps, the use of loaded bytes, and the
//! memory that a call takes.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sparsec_compiler::backend::Backend;
use sparsec_compiler::backend::gpu::{LaunchCounts, count_launches};
use sparsec_compiler::planner::{Guidance, Optimisation};
use sparsec_compiler::{CompileSettings, Kernel, Stage};
use sparsec_runtime::{Buffer, Entries, Tensor};

const BACKENDS: [Backend; 2] = [Backend::CudaInterpreter, Backend::RocmInterpreter];

const SPMV: &str = "kernel k(s: f32[M, N] csr, x: f32[N]) -> (y: f32[M]) { y = s @ x }";
const SPMM: &str = "kernel k(s: f32[M, N] csr, x: f32[N, L]) -> (y: f32[M, L]) { y = s @ x }";
const SDDMM: &str =
    "kernel k(s: f32[M, N] csr, q: f32[M, D], k: f32[N, D]) -> (y: f32[M, N] csr) { y = s * (q @ k.T) }";
const SPGEMM: &str = "kernel k(a: f32[M, K] csr, b: f32[K, N] csr) -> (y: f32[M, N] csr) { y = a @ b }";

const SCALE: u32 = 12;
const NODES: usize = 1 << SCALE;

fn csr(shape: [usize; 2], entries: impl Iterator<Item = (u64, u64)>) -> Tensor<'static> {
    let (rows, columns): (Vec<u64>, Vec<u64>) = entries.unzip();
    let values = Buffer::from_vec(vec![1f32; rows.len()]);
    let encoding =
        Kernel::compile(SPMV, &CompileSettings::default()).unwrap().signature().params[0].ty.encoding.clone();
    Entries { shape: shape.into(), coordinates: vec![rows, columns], values }.into_tensor(&encoding).unwrap()
}

/// An R-MAT graph with the parameters of Graph500. Its nodes are not shuffled, so the long rows are neighbours.
fn rmat() -> Tensor<'static> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let edge = |_| {
        (0..SCALE).fold((0, 0), |(row, column), _| {
            let draw: f64 = random.random();
            let quadrant = [0.57, 0.76, 0.95].iter().filter(|&&bound| draw > bound).count() as u64;
            (2 * row + quadrant / 2, 2 * column + quadrant % 2)
        })
    };
    csr([NODES; 2], (0..16 * NODES).map(edge))
}

fn ones(shape: &[usize]) -> Tensor<'static> {
    Tensor::dense(shape, Buffer::from_vec(vec![1f32; shape.iter().product()])).unwrap()
}

/// The result of a call, and the counts of its launches.
fn call(source: &str, settings: &CompileSettings, arguments: &[&Tensor]) -> (Tensor<'static>, Vec<LaunchCounts>) {
    let (kernel, mut results) = (Kernel::compile(source, settings).unwrap(), Vec::new());
    let (outcome, launches) = count_launches(|| kernel.call(arguments, None, &mut |result| results.push(result)));
    outcome.unwrap();
    (results.remove(0), launches)
}

fn on(backend: Backend) -> CompileSettings {
    CompileSettings { backend: Some(backend), ..CompileSettings::default() }
}

/// The most operations of any warp in a call, over the mean of the launch that does the most.
fn imbalance(launches: &[LaunchCounts]) -> f64 {
    let total = |launch: &&LaunchCounts| launch.operations.iter().sum::<u64>();
    let main = launches.iter().max_by_key(total).unwrap();
    let most = launches.iter().flat_map(|launch| &launch.operations).max().unwrap();
    *most as f64 * main.operations.len() as f64 / total(&main) as f64
}

#[test]
fn no_warp_has_twice_the_mean_work_on_a_skewed_graph() {
    let graph = rmat();
    for (source, dense) in [(SPMV, ones(&[NODES])), (SPMM, ones(&[NODES, 64]))] {
        for backend in BACKENDS {
            let ratio = imbalance(&call(source, &on(backend), &[&graph, &dense]).1);
            assert!(ratio <= 2.0, "{ratio} times the mean on {backend:?}: {source}");
        }
        let guidance = Guidance { disabled: vec![Optimisation::Balancing], ..Guidance::default() };
        let by_rows = CompileSettings { guidance, ..on(Backend::CudaInterpreter) };
        assert!(imbalance(&call(source, &by_rows, &[&graph, &dense]).1) > 4.0, "the graph is not skewed for {source}");
    }
}

#[test]
fn a_share_of_entries_goes_through_shared_memory() {
    let (kernel, graph) = (Kernel::compile(SPMV, &on(Backend::CudaInterpreter)).unwrap(), rmat());
    let function = kernel.specialize_for(&[&graph, &ones(&[NODES])]).unwrap();
    assert!(kernel.pipeline().emit(function, Stage::Loop).unwrap().contains("gpu.shared"));
}

#[test]
fn most_loaded_bytes_are_used() {
    let (graph, dense) = (rmat(), ones(&[NODES, 64]));
    for (source, arguments) in [(SPMM, &[&graph, &dense][..]), (SDDMM, &[&graph, &dense, &dense])] {
        for backend in BACKENDS {
            let launches = call(source, &on(backend), arguments).1;
            let (used, fetched) = launches
                .iter()
                .fold((0, 0), |sums, launch| (sums.0 + launch.used_bytes, sums.1 + launch.fetched_bytes));
            assert!(fetched > 0 && 10 * used >= 8 * fetched, "{used} of {fetched} bytes on {backend:?}: {source}");
        }
    }
}

#[test]
fn the_memory_of_a_sparse_product_follows_its_result() {
    const COLUMNS: u64 = 10_000_000;
    // The first row meets every row of `b`, which makes it too long for a hash table.
    let a = csr([64, 48], (0..48).map(|k| (0, k)).chain((1..64).flat_map(|row| [(row, row % 48), (row, row / 2)])));
    let b = csr([48, COLUMNS as usize], (0..48 * 8).map(|entry| (entry / 8, entry * 7_654_321 % COLUMNS)));
    let expected = call(SPGEMM, &CompileSettings::default(), &[&a, &b]).0;
    for backend in BACKENDS {
        let (product, launches) = call(SPGEMM, &on(backend), &[&a, &b]);
        assert!(product.arrays().map(Buffer::as_bytes).eq(expected.arrays().map(Buffer::as_bytes)), "{backend:?}");
        let most_bytes = launches.iter().map(|launch| launch.array_bytes).max().unwrap();
        assert!(most_bytes <= 32 * product.values().len(), "{most_bytes} bytes on {backend:?}");
    }
}

#[test]
fn a_transposition_has_work_for_many_warps_and_sorts_rows_of_any_length() {
    // Column 0 is too long for a hash table, and spans more than one window of a bitmap.
    let rows = (0..600).map(|row| row * 500);
    let a = csr([300_000, 40], rows.flat_map(|row| [(row, 0), (row, 1 + row % 39)]));
    let source = "kernel k(a: f32[M, N] csr) -> (y: f32[M, N] csc) { y = a }";
    let expected = call(source, &CompileSettings::default(), &[&a]).0;
    let (found, launches) = call(source, &on(Backend::CudaInterpreter), &[&a]);
    assert!(found.arrays().map(Buffer::as_bytes).eq(expected.arrays().map(Buffer::as_bytes)));
    assert!(launches.iter().any(|launch| launch.operations.len() > 1000));
}
