//! Checks that no kernel makes a sparse operand dense, and that little memory outlives a call.
//!
//! The test counts the whole process's allocations, so it must be the only one in this program.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use sparsec::{ErrorKind, Kernel, Options, Tensor, release_spare_memory};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

fn count(freed: usize, taken: usize) {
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
