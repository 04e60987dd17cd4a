//! From loops that ask for threads to kernels for a GPU.
//!
//! `tensor_cores` writes out 2:4 products. `tasks` and `partial_sums` turn what else is parallel into spread loops, and `join` and
//! `share` add barriers and shared memory to those. `outline` then leaves the host a straight line of launches, each with its
//! `inputs`, in which `threads` has given every thread its steps. `align` finds the vectors that can move as one.

pub mod align;
mod cells;
mod inputs;
pub mod join;
pub mod outline;
pub mod partial_sums;
pub mod share;
pub mod tasks;
pub mod tensor_cores;
mod threads;

use sparsec_dialects::{
    Builder, ForAttributes, ForOp, Function, GpuBarrierOp, MemoryAccess, OpData, OpKind, Opcode, Region, Value,
};

const WARP: i64 = 32;

/// The threads in a block, unless they meet at barriers.
const BLOCK: i64 = 256;

/// Well within the most blocks of a grid.
const MAX_THREADS: i64 = 1 << 34;

/// How many groups of threads share the steps of `op`, where it stands inside a kernel: a power of two. Only the lanes of a warp
/// can combine what they carry.
fn ways(function: &Function, op: &OpData) -> i64 {
    let Some(ForOp { gpu_threads: Some(threads), carried, body, .. }) = op.dyn_cast() else { return 1 };
    let wanted = 1 << threads.ilog2();
    if wanted > 1 && !carried.is_empty() { wanted.min(WARP / width(function, body)).max(1) } else { wanted }
}

/// How many threads run `region` together.
fn width(function: &Function, region: Region) -> i64 {
    function[region].ops.iter().map(|&op| op_width(function, &function[op])).max().unwrap_or(1)
}

fn op_width(function: &Function, op: &OpData) -> i64 {
    op.regions
        .iter()
        .map(|&region| width(function, region))
        .max()
        .map_or(1, |inner| inner.saturating_mul(ways(function, op)))
}

/// Calls `visit` on `op` and on all inside it.
fn walk<'a>(function: &'a Function, op: &'a OpData, visit: &mut impl FnMut(&'a OpData)) {
    visit(op);
    op.regions.iter().for_each(|&region| function.walk(region, visit));
}

fn holds(function: &Function, op: &OpData, test: impl Fn(&OpData) -> bool) -> bool {
    let mut found = false;
    walk(function, op, &mut |inner| found |= test(inner));
    found
}

/// Whether an outermost `op` asks for threads or has no loop, and needs nothing that only the host has.
fn can_be_a_kernel(function: &Function, op: &OpData) -> bool {
    use Opcode::*;
    let needs_the_host = |own: &OpData| {
        matches!(own.opcode, Allocate | Grow | Free | Clear | Sort | Math | LoadWord | Parallel | Launch)
    };
    let has_a_loop = holds(function, op, |own| matches!(own.opcode, For | While));
    (!has_a_loop || holds(function, op, |own| matches!(own.kind, OpKind::For { gpu_threads: Some(_), .. })))
        && !holds(function, op, needs_the_host)
        && op_width(function, op) <= MAX_THREADS
}

/// The buffers that `op` may change, at any depth.
fn written(function: &Function, op: &OpData) -> Vec<Value> {
    let mut buffers = Vec::new();
    walk(function, op, &mut |inner| {
        buffers.extend(
            inner.dyn_cast::<MemoryAccess>().filter(|access| access.stored.is_some()).map(|access| access.buffer),
        )
    });
    buffers
}

fn without_requests(op: &OpData) -> OpKind {
    match op.dyn_cast() {
        Some(ForOp { lanes, unroll, long_sum_threshold, step, .. }) => {
            ForAttributes { lanes, unroll, long_sum_threshold, step, ..ForAttributes::default() }.kind()
        }
        None => op.kind.clone(),
    }
}

fn barrier(builder: &mut Builder, threads: i64) {
    builder.effect(GpuBarrierOp::new(threads));
}

/// `value` over a power of two, and the rest.
fn digits(builder: &mut Builder, value: Value, base: i64) -> [Value; 2] {
    [
        builder.by_constant(Opcode::ShiftRight, value, base.ilog2().into()),
        builder.by_constant(Opcode::And, value, base - 1),
    ]
}

/// `value * factor + rest`
fn scaled(builder: &mut Builder, value: Value, factor: i64, rest: Value) -> Value {
    let product = builder.by_constant(Opcode::Mul, value, factor);
    builder.add(product, rest)
}

/// How many steps of this `size` cover `length`.
fn steps(builder: &mut Builder, length: Value, size: i64) -> Value {
    let rounded = builder.offset(length, size - 1);
    builder.by_constant(Opcode::Div, rounded, size)
}
