//! Maps the `loop` stage onto a GPU: turns the loops that request threads into kernels, and the rest into code for the
//! host.
//!
//! A *spread loop* is a `loop.for [ways = N]`, whose iterations are distributed over N *groups* of threads. A group is
//! one thread, unless the loop's body has spread loops too. The *width* of a region is the number of threads that run
//! it together. So in `for i [ways = 64] { for j [ways = 4] { ... } }`, the outer body has width 4 and the nest has
//! width 256. A *nest* is an outermost operation of the function, with everything inside it.
//!
//! The passes run in this order:
//!
//! | Module | Does |
//! |---|---|
//! | `tensor_cores` | Expands each `gpu.product` into a pipeline of copies and `gpu.mma`s |
//! | `stage_entries` | Loads the entries of a share into shared memory |
//! | `spread_tasks` | Turns each `loop.parallel` into a spread loop |
//! | `partial_sums` | Splits a reduction that is wider than a warp into two spread loops |
//! | `join_launches` | Fuses two spread loops, so that they take one launch |
//! | `outline_kernels` | Moves each nest into a kernel or a host function, using `inputs`, `cells` and `threads` |
//! | `hoist_loads` | Keeps what a thread loads in every iteration in registers |
//! | `align` | Marks the vector accesses that are aligned |
//!
//! This file has the queries and the index arithmetic that those modules share.

pub mod align;
mod cells;
pub mod hoist_loads;
mod inputs;
pub mod join_launches;
pub mod outline_kernels;
pub mod partial_sums;
pub mod spread_tasks;
pub mod stage_entries;
pub mod tensor_cores;
mod threads;

use sparsec_dialects::{
    Builder, ForAttributes, ForOp, Function, GpuBarrierOp, MemoryAccess, OpData, OpKind, OpView, Opcode, Region, Value,
};

/// The number of threads in a full-size block. `outline_kernels` may choose fewer, or the number that a barrier needs.
const BLOCK: i64 = 256;

/// The most threads that one nest may request, which is well within CUDA's limit on the blocks of a grid.
const MAX_THREADS: i64 = 1 << 34;

/// Returns how many groups of threads the iterations of `op` are distributed over inside a kernel. That is a power of
/// two, and 1 for anything but a spread loop. A loop with loop-carried values gets at most one warp, because its totals
/// are combined by shuffles.
fn group_count(function: &Function, op: &OpData) -> i64 {
    let Some(ForOp { gpu_threads: Some(threads), carried, body, .. }) = op.dyn_cast() else { return 1 };
    let (requested, warp) = (1 << threads.ilog2(), function.attributes.warp_size());
    if requested > 1 && !carried.is_empty() { requested.min(warp / width(function, body)).max(1) } else { requested }
}

/// How many threads run `region` together.
fn width(function: &Function, region: Region) -> i64 {
    function[region].ops.iter().map(|&op| op_width(function, &function[op])).max().unwrap_or(1)
}

/// How many threads run `op` together: its number of groups times the width of its widest region.
fn op_width(function: &Function, op: &OpData) -> i64 {
    op.regions
        .iter()
        .map(|&region| width(function, region))
        .max()
        .map_or(1, |inner| inner.saturating_mul(group_count(function, op)))
}

/// Calls `visit` on `op` and on every operation nested in it.
fn walk<'a>(function: &'a Function, op: &'a OpData, visit: &mut impl FnMut(&'a OpData)) {
    visit(op);
    op.regions.iter().for_each(|&region| function.walk(region, visit));
}

/// Whether `op`, or any operation nested in it, passes `test`.
fn contains_op(function: &Function, op: &OpData, test: impl Fn(&OpData) -> bool) -> bool {
    let mut found = false;
    walk(function, op, &mut |inner| found |= test(inner));
    found
}

/// Whether the nest `op` can run on the GPU. It must have a spread loop or no loop at all, need at most [`MAX_THREADS`]
/// threads, and use nothing that only the host can do, such as allocation.
fn can_be_a_kernel(function: &Function, op: &OpData) -> bool {
    use Opcode::*;
    let needs_the_host = |inner: &OpData| {
        matches!(inner.opcode, Allocate | Grow | Free | Clear | Sort | Math | LoadWord | Parallel | Launch)
    };
    let has_a_loop = contains_op(function, op, |inner| matches!(inner.opcode, For | While));
    (!has_a_loop || contains_op(function, op, |inner| matches!(inner.kind, OpKind::For { gpu_threads: Some(_), .. })))
        && !contains_op(function, op, needs_the_host)
        && op_width(function, op) <= MAX_THREADS
}

/// The buffers that `op`, or any operation nested in it, stores to or updates atomically.
fn written_buffers(function: &Function, op: &OpData) -> Vec<Value> {
    let mut buffers = Vec::new();
    walk(function, op, &mut |inner| {
        buffers.extend(match inner.view() {
            OpView::GpuCopy(copy) => Some(copy.destination),
            OpView::GpuCompareAndSwap(swap) => Some(swap.buffer),
            _ => inner.dyn_cast::<MemoryAccess>().filter(|access| access.stored.is_some()).map(|access| access.buffer),
        })
    });
    buffers
}

/// The kind of `op` without the loop attributes that concern GPU threads, for a copy that one thread runs serially.
fn without_thread_requests(op: &OpData) -> OpKind {
    match op.dyn_cast() {
        Some(ForOp { lanes, unroll, long_sum_threshold, step, .. }) => {
            ForAttributes { lanes, unroll, long_sum_threshold, step, ..ForAttributes::default() }.kind()
        }
        None => op.kind.clone(),
    }
}

fn emit_barrier(builder: &mut Builder, threads: i64) {
    builder.effect(GpuBarrierOp::new(threads));
}

/// Builds `[value / divisor, value % divisor]`, where `divisor` is a power of two.
fn div_rem(builder: &mut Builder, value: Value, divisor: i64) -> [Value; 2] {
    [
        builder.by_constant(Opcode::ShiftRight, value, divisor.ilog2().into()),
        builder.by_constant(Opcode::And, value, divisor - 1),
    ]
}
