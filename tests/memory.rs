//! Checks that no kernel makes a sparse operand dense, that little memory outlives a call, and that a loop reuses its
//! memory.
//!
//! The tests count the whole process's allocations, so they take turns.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use sparsec::{ErrorKind, Kernel, Options, Tensor, release_spare_memory};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
/// How many blocks of at least [`ARRAY_BYTES`] have been allocated.
static ARRAYS: AtomicUsize = AtomicUsize::new(0);
static TURN: Mutex<()> = Mutex::new(());

const ARRAY_BYTES: usize = 4096;

struct Counting;

fn count(freed: usize, taken: usize) {
    ARRAYS.fetch_add(usize::from(taken >= ARRAY_BYTES), Relaxed);
    let change = taken.wrapping_sub(freed);
    PEAK.fetch_max(LIVE.fetch_add(change, Relaxed).wrapping_add(change), Relaxed);
}

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: the caller's promises are the ones that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        // SAFETY: as for `alloc`.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), size);
        // SAFETY: as for `alloc`.
        unsafe { System.realloc(block, layout, size) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const SIZE: usize = 1_000_000;
const ENTRIES_PER_ROW: usize = 5;

/// A CSR matrix with one entry in each fifth of every row, at a pseudo-random column that depends on `salt`.
fn matrix(salt: usize) -> Tensor<'static> {
    let positions: Vec<u32> = (0..=SIZE).map(|row| (row * ENTRIES_PER_ROW) as u32).collect();
    let band = SIZE / ENTRIES_PER_ROW;
    let column = |entry: usize| (entry % ENTRIES_PER_ROW * band + (entry.wrapping_mul(salt) >> 7) % band) as u32;
    let columns: Vec<u32> = (0..SIZE * ENTRIES_PER_ROW).map(column).collect();
    Tensor::csr([SIZE, SIZE], positions, columns, vec![1f32; SIZE * ENTRIES_PER_ROW]).unwrap()
}

/// The bytes that a dense or CSR `f32` tensor needs. This assumes 32-bit indices, even if the tensor has wider ones.
fn bytes(tensor: &Tensor) -> usize {
    if tensor.format() == "dense" { 4 * tensor.nnz() } else { 8 * tensor.nnz() + 4 * SIZE }
}

#[test]
fn a_call_takes_at_most_three_times_its_inputs_and_outputs() {
    let _turn = TURN.lock();
    let (a, b) = (matrix(2_654_435_761), matrix(40_503_123_457));
    let x = Tensor::dense(&[SIZE, 4], vec![1f32; 4 * SIZE]).unwrap();
    let entries = (SIZE * ENTRIES_PER_ROW) as f64;
    let softmax = "let top[i] = max[j](where(stored(a[i, j]), a[i, j], -inf))
        let e[i, j] = where(stored(a[i, j]), exp(a[i, j] - top[i]), 0)
        y[i, j] = e[i, j] / sum[k](e[i, k])";
    let cases = [
        (", b: f32[N, N] csr", "y = a + b", &[&a, &b][..], 2.0 * entries),
        ("", "y = a.T", &[&a], entries),
        (", b: f32[N, N] csr", "y = a @ b", &[&a, &b], entries * ENTRIES_PER_ROW as f64),
        (", x: f32[N, K]", "y = a * (x @ x.T)", &[&a, &x], 4.0 * entries),
        ("", softmax, &[&a], SIZE as f64),
    ];
    for ((more_params, body, arguments, sum), threads) in cases.iter().flat_map(|case| [(case, 1), (case, 4)]) {
        let source = format!("kernel k(a: f32[N, N] csr{more_params}) -> (y: f32[N, N] csr) {{\n{body}\n}}");
        let kernel = Kernel::compile_with(&source, &Options::new().threads(threads)).unwrap();
        // Blocks that the last case left for reuse would hide what this case allocates.
        release_spare_memory();
        let (before, inputs) = (LIVE.load(Relaxed), arguments.iter().map(|argument| bytes(argument)).sum::<usize>());
        PEAK.store(before, Relaxed);
        let y = kernel.call(arguments).unwrap();
        let ratio = (inputs + PEAK.load(Relaxed) - before) as f64 / (inputs + bytes(&y)) as f64;
        println!("{ratio:.2} times on {threads} threads: {body}");
        assert!(ratio <= 3.0, "{ratio:.2} times on {threads} threads: {body}");
        let total: f64 = y.values::<f32>().unwrap().iter().map(|&value| f64::from(value)).sum();
        assert!((total / sum - 1.0).abs() < 1e-6, "{body} sums to {total}, not {sum}");

        drop(y);
        let kept = || LIVE.load(Relaxed).saturating_sub(before) >> 20;
        assert!((4..=516).contains(&kept()), "{} MiB are kept on {threads} threads: {body}", kept());
        release_spare_memory();
        assert!(kept() < 4, "{} MiB are never freed on {threads} threads: {body}", kept());
    }

    let filled = Kernel::compile("kernel k(a: f32[N, N] csr) -> (y: f32[N, N]) { y = exp(a) }").unwrap();
    assert_eq!(filled.call(&[&a]).unwrap_err().kind(), ErrorKind::Memory);
}

#[test]
fn more_iterations_take_no_more_memory() {
    let _turn = TURN.lock();
    let size = 50_000;
    let ring = (0..size).flat_map(|row| [([row, (row + 1) % size], 0.5), ([row, (row + 77) % size], 0.5)]);
    let a = Tensor::from_entries(&[size, size], "csr", ring).unwrap();
    for body in ["x = a @ x + x @ a - x", "x = solve_triangular(a, x, unit_diagonal=true) / 2", "p = p.T + a - a"] {
        let source = format!(
            "kernel k(a: f64[N, N] csr, steps: i32) -> (x: f64[N], p: f64[N, N] csr) {{
                x = 1
                p = a
                for _ in 0..steps {{ {body} }}
            }}"
        );
        let kernel = Kernel::compile_with(&source, &Options::new().threads(2)).unwrap();
        let [_, short, long] = [10, 10, 100].map(|steps| {
            release_spare_memory();
            let (before, arrays) = (LIVE.load(Relaxed), ARRAYS.load(Relaxed));
            PEAK.store(before, Relaxed);
            kernel.call_all(&[&a, &Tensor::scalar(steps)]).unwrap();
            (PEAK.load(Relaxed) - before, ARRAYS.load(Relaxed) - arrays)
        });
        // A thread that first takes part in a later iteration may allocate its scratch arrays then.
        assert!(long.0 < short.0 * 5 / 4, "the peak grew from {} to {} bytes: {body}", short.0, long.0);
        // Threads assemble a sparse matrix in small pieces, which are not kept for the next iteration.
        assert!(long.1 < short.1 + 20 || body.starts_with('p'), "{} arrays became {}: {body}", short.1, long.1);
    }
}
