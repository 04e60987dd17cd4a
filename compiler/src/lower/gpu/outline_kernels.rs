//! Outlines each nest into a separate function, which leaves the host's function a straight line of allocations and
//! launches.
//!
//! ```text
//! func @f(n, y) {                        func @f(n, y) {
//!   for i in 0..n [ways = 64] {            gpu.launch min(n, 64), n, y [callee = f.kernel0]
//!     y[i] = 1                           }
//!   }                                    func @f.kernel0(thread, n, y) {
//! }                                        if thread < 64 { for i in thread..n [step = 64] { y[i] = 1 } }
//!                                        }
//! ```
//!
//! A nest with a spread loop, or with no loop, becomes a kernel, unless it needs something that only the host can do,
//! such as growing a buffer. Any other nest becomes a function that `gpu.host` runs on the host's processor. Both kinds
//! take only scalars and buffers, and return numbers through small buffers, which `cells` provides.

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    BufferAllocation, ForOp, Function, FunctionAttributes, GpuAtomicOp, GpuCopyOp, GpuHostOp, GpuLaunchOp, GpuSharedOp,
    IfOp, LoadOp, MemoryAccess, OpData, Opcode, Reduction, Rewrite, Rewriter, Scalar, StoreOp, Type, Value, Values,
};

use super::inputs::{AvailableLoads, NestInputs};
use super::threads::ThreadMapper;
use super::{BLOCK, can_be_a_kernel, cells, op_width, width, without_thread_requests};
use crate::lower::outline::captures;

/// How many blocks a launch should have if it has enough threads: about two for each multiprocessor of a large GPU.
const TARGET_BLOCK_COUNT: i64 = 256;

/// The shared memory that a block of several groups should stay within, so that several fit on a multiprocessor.
const TARGET_SHARED_BYTES: i64 = 32 << 10;

/// Returns the host's function, followed by the kernels and host functions that it calls.
pub fn run(function: &Function) -> Vec<Function> {
    let (mut host, mut outlined_functions) = (HostRewriter(Rewriter::new(function)), Vec::new());
    let (mut loads, mut result_cells) = (AvailableLoads::default(), ResultCells::default());
    host.copy_params(function.params());
    for op in function[function.body].ops.iter().map(|&op| &function[op]) {
        loads.update(function, op);
        let is_outlined = match op.opcode {
            Opcode::Store => function.constant(op.cast::<StoreOp>().value).is_none(),
            opcode => !op.regions.is_empty() || matches!(opcode, Opcode::Sort | Opcode::LoadWord | Opcode::Math),
        };
        match is_outlined {
            true => {
                outlined_functions.push(outline(&mut host.0, op, outlined_functions.len(), &loads, &mut result_cells))
            }
            false => host.op(op),
        }
    }
    [vec![host.0.finish()], outlined_functions].concat()
}

/// Maps each number that an outlined nest has returned to the cell that holds it. Later nests read the cell directly,
/// so the host does not wait for the number.
type ResultCells = FxHashMap<Value, Value>;

/// Emits a call of the nest `op` into `host`, and returns the function that it calls. `nest_index` makes that
/// function's name unique.
fn outline<'a>(
    host: &mut Rewriter<'a>,
    op: &'a OpData,
    nest_index: usize,
    loads: &AvailableLoads,
    result_cells: &mut ResultCells,
) -> Function {
    let (old, is_a_kernel) = (host.source, can_be_a_kernel(host.source, op));
    let inputs = NestInputs::of(old, op, is_a_kernel.then_some(loads));

    let (mut outlined, zero, mut arguments) = (Rewriter::new(old), host.builder.index(0), Values::new());
    let thread =
        is_a_kernel.then(|| outlined.builder.param(Type::INDEX)).map(|thread| outlined.builder.named(thread, "thread"));
    let first = outlined.builder.index(0);
    for &input in &inputs.arguments {
        let (ty, mut argument) = (old.ty(input), host.get(input));
        // Vectors, and scalars of less than four bytes, cannot be arguments, so they are passed in cells too.
        let is_in_a_cell =
            result_cells.contains_key(&input) || ty.lanes() > 1 || ty.is_numeric() && ty.element().bytes() < 4;
        if let Some(&cell) = result_cells.get(&input) {
            argument = cell;
        } else if is_in_a_cell {
            let value = std::mem::replace(&mut argument, cells::allocate(&mut host.builder, ty, 1));
            cells::store(&mut host.builder, value, argument, zero);
        }
        arguments.push(argument);
        let param = outlined.builder.param(host.builder.ty(argument).clone());
        let value = if is_in_a_cell { cells::load(&mut outlined.builder, ty, param, first) } else { param };
        outlined.set(input, value);
    }
    let (numbers, buffers): (Vec<Value>, Vec<Value>) =
        op.results.iter().partition(|&&result| old.ty(result).is_numeric());
    let outputs: Values = numbers.iter().map(|&result| cells::allocate(&mut host.builder, old.ty(result), 1)).collect();
    let output_params: Values =
        outputs.iter().map(|&output| outlined.builder.param(host.builder.ty(output).clone())).collect();
    arguments.extend_from_slice(&outputs);
    inputs.repeated.into_iter().for_each(|repeated| outlined.copy(repeated));

    let store_results = |outlined: &mut Rewriter| {
        for (&result, &output_param) in numbers.iter().zip(&output_params) {
            let value = outlined.get(result);
            cells::store(&mut outlined.builder, value, output_param, first);
        }
    };
    let mut thread_count = None;
    let mut outlined = if let Some(thread) = thread {
        let ThreadGroups { groups, group_width } = thread_groups(old, op);
        thread_count = Some(count_threads(host, op, groups, group_width));
        let mut threads =
            ThreadMapper { rewriter: outlined, thread, width: i64::MAX, lane_stride: 1, lane_summed: Vec::new() };
        match groups {
            Some(groups) => threads.spread(op, groups),
            None => threads.run_in_one_group(op, group_width, store_results),
        }
        threads.rewriter.finish_with(&[])
    } else {
        let mut outlined = HostRewriter(outlined);
        outlined.op(op);
        store_results(&mut outlined.0);
        let returned = outlined.0.all(&buffers);
        outlined.0.finish_with(&returned)
    };
    outlined.name = format!("{}.{}{nest_index}", old.name, if is_a_kernel { "kernel" } else { "host" });
    outlined.attributes = FunctionAttributes {
        gpu_block_size: is_a_kernel.then(|| choose_block_size(&outlined, thread_groups(old, op))),
        inout_params: written_params(&outlined),
        has_waves: is_a_kernel && old.attributes.has_waves,
        ..FunctionAttributes::default()
    };
    let (callee, types) = (outlined.name.as_str().into(), old.types(&buffers));
    let results = match thread_count {
        Some(threads) => host.builder.op(GpuLaunchOp::new(threads, &arguments, callee), &types),
        None => host.builder.op(GpuHostOp::new(&arguments, callee), &types),
    };
    host.set_each(&buffers, &results);
    for (&result, &output) in numbers.iter().zip(&outputs) {
        let value = cells::load(&mut host.builder, old.ty(result), output, zero);
        host.set(result, value);
        result_cells.insert(result, output);
    }
    outlined
}

/// How the threads of a kernel are arranged.
#[derive(Clone, Copy)]
struct ThreadGroups {
    /// The most groups to launch, if the nest is a spread loop with no loop-carried values. `None` means that the
    /// nest runs as a single group.
    groups: Option<i64>,
    /// The number of threads in a group.
    group_width: i64,
}

fn thread_groups(function: &Function, op: &OpData) -> ThreadGroups {
    match op.dyn_cast() {
        Some(ForOp { gpu_threads: Some(groups), carried: [], body, .. }) => {
            ThreadGroups { groups: Some(groups), group_width: width(function, body) }
        }
        _ => ThreadGroups { groups: None, group_width: op_width(function, op) },
    }
}

/// The only spread loop in the branch `op`, if the host knows its bounds. No threads beyond that loop's have work.
fn guarded_loop<'a>(function: &'a Function, op: &OpData) -> Option<&'a OpData> {
    let IfOp { then, otherwise, .. } = op.dyn_cast().filter(|_| op.results.is_empty())?;
    let ops = [then, otherwise].into_iter().flat_map(|region| &function[region].ops).map(|&inner| &function[inner]);
    let [inner] = Vec::from_iter(ops.filter(|inner| op_width(function, inner) > 1))[..] else { return None };
    let ForOp { lower, upper, gpu_threads: Some(_), carried: [], .. } = inner.dyn_cast()? else { return None };
    let outer = [then, otherwise].map(|region| captures(function, region)).concat();
    (outer.contains(&lower) && outer.contains(&upper)).then_some(inner)
}

/// Builds the number of threads to launch for the nest `op`. A loop gets no more groups than it has iterations.
fn count_threads(host: &mut Rewriter, op: &OpData, groups: Option<i64>, group_width: i64) -> Value {
    let Some(groups) = groups else {
        let Some(inner) = guarded_loop(host.source, op) else { return host.builder.index(group_width) };
        let ThreadGroups { groups, group_width } = thread_groups(host.source, inner);
        let threads = count_threads(host, inner, groups, group_width);
        return host.builder.by_constant(Opcode::Max, threads, group_width);
    };
    let ForOp { lower, upper, step, .. } = op.cast();
    let ([lower, upper], builder) = (host.get_each([lower, upper]), &mut host.builder);
    let length = builder.sub(upper, lower);
    let length = builder.by_constant(Opcode::Max, length, 0);
    let trip_count = builder.div_ceil(length, step);
    let groups = builder.by_constant(Opcode::Min, trip_count, groups);
    builder.by_constant(Opcode::Mul, groups, group_width)
}

/// Chooses the number of threads in a block. A barrier for more than a warp synchronises the whole block, so its group
/// size is the block size. Otherwise a launch with few threads gets small blocks, which reach more multiprocessors, and
/// so does one whose groups each take much shared memory.
fn choose_block_size(kernel: &Function, ThreadGroups { groups, group_width }: ThreadGroups) -> i64 {
    let (warp, mut widest_barrier, mut bytes_per_thread) = (kernel.attributes.warp_size(), 0, 1);
    kernel.walk(kernel.body, &mut |op| {
        widest_barrier = widest_barrier.max(op.kind.group_size().unwrap_or(0));
        if let Some(shared @ GpuSharedOp { group_size: Some(group_size), .. }) = op.dyn_cast() {
            bytes_per_thread += shared.slice_bytes(kernel.ty(op.results[0]).element()) / group_size;
        }
    });
    let by_work = groups.unwrap_or(1).saturating_mul(group_width) / TARGET_BLOCK_COUNT;
    let threads_per_block = by_work.min(TARGET_SHARED_BYTES / bytes_per_thread).clamp(warp, BLOCK);
    if widest_barrier > warp { widest_barrier } else { 1 << threads_per_block.ilog2() }
}

/// The positions of the buffer parameters that `function` may write: those with any use other than a read.
fn written_params(function: &Function) -> Vec<usize> {
    let mut other_uses = vec![0; function.params().len()];
    let mut count = |value: Value, change: i32| {
        function
            .params()
            .iter()
            .position(|&param| param == value)
            .into_iter()
            .for_each(|position| other_uses[position] += change)
    };
    function.walk_uses(function.body, &mut |value| count(value, 1));
    function.walk(function.body, &mut |op| match op.opcode {
        Opcode::Load | Opcode::LoadWord => count(op.cast::<MemoryAccess>().buffer, -1),
        Opcode::GpuCopy => count(op.cast::<GpuCopyOp>().source, -1),
        _ => {}
    });
    (0..other_uses.len())
        .filter(|&position| other_uses[position] > 0 && !function.ty(function.params()[position]).is_numeric())
        .collect()
}

/// Rewrites code for one thread of the host: drops the requests for GPU threads, and turns each atomic update into a
/// load and a store.
struct HostRewriter<'a>(Rewriter<'a>);

impl<'a> Rewrite<'a> for HostRewriter<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.0
    }

    fn op(&mut self, op: &'a OpData) {
        match op.opcode {
            Opcode::GpuAtomic => {
                let GpuAtomicOp { value, buffer, index, reduction, part } = op.cast();
                let ([value, buffer, index], builder) = (self.0.get_each([value, buffer, index]), &mut self.0.builder);
                let before = builder.value(LoadOp { part, ..LoadOp::new(buffer, index) }, builder.ty(value).clone());
                let after = match reduction {
                    // An atomic `any` keeps its flags in bytes, which must be cast to `bool` and back.
                    Reduction::Any if builder.ty(value).element() == Scalar::U8 => {
                        let flags = [before, value].map(|byte| builder.cast(byte, Scalar::Bool));
                        let flag = builder.arith(Opcode::Or, &flags);
                        builder.cast(flag, Scalar::U8)
                    }
                    other => builder.arith(Opcode::combining(other), &[before, value]),
                };
                builder.effect(StoreOp { part, ..StoreOp::new(after, buffer, index) });
                self.0.set_each(&op.results, &[before]);
            }
            // A buffer is copied to the device in full, so none of it may be left uninitialised.
            Opcode::Allocate | Opcode::Grow if self.0.builder.depth() > 1 => {
                self.copy_with(op, BufferAllocation { is_zeroed: true, ..op.cast() }.kind())
            }
            _ => self.copy_with(op, without_thread_requests(op)),
        }
    }
}
