//! Moves each outermost nest into a function of its own, which leaves the host a straight line of allocations and launches.
//!
//! A nest with a spread loop becomes a kernel, unless it needs what only the host has, such as memory that grows. Any other runs
//! on the host's processor. Both take only scalars and buffers, and hand numbers back in `cells`.

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    BufferAllocation, ForOp, Function, FunctionAttributes, GpuAtomicOp, GpuHostOp, GpuLaunchOp, LoadOp, MemoryAccess,
    OpData, Opcode, Reduction, Rewrite, Rewriter, Scalar, StoreOp, Type, Value, Values,
};

use super::inputs::{Inputs, Loads};
use super::threads::Threads;
use super::{BLOCK, WARP, can_be_a_kernel, cells, op_width, steps, width, without_requests};

/// About two for each multiprocessor of a large GPU.
const FEWEST_BLOCKS: i64 = 256;

/// Returns `function` first, then what it runs.
pub fn run(function: &Function) -> Vec<Function> {
    let (mut host, mut pieces) = (Serial(Rewriter::new(function)), Vec::new());
    let (mut loads, mut homes) = (Loads::default(), Homes::default());
    host.copy_params(function.params());
    for op in function[function.body].ops.iter().map(|&op| &function[op]) {
        loads.follow(function, op);
        let is_outlined = match op.opcode {
            Opcode::Store => function.constant(op.cast::<StoreOp>().value).is_none(),
            opcode => !op.regions.is_empty() || matches!(opcode, Opcode::Sort | Opcode::LoadWord | Opcode::Math),
        };
        match is_outlined {
            true => pieces.push(outline(&mut host.0, op, pieces.len(), &loads, &mut homes)),
            false => host.op(op),
        }
    }
    [vec![host.0.finish()], pieces].concat()
}

/// The cell that holds each number that a nest has made.
type Homes = FxHashMap<Value, Value>;

fn outline<'a>(host: &mut Rewriter<'a>, op: &'a OpData, number: usize, loads: &Loads, homes: &mut Homes) -> Function {
    let (old, is_a_kernel) = (host.old, can_be_a_kernel(host.old, op));
    let inputs = Inputs::of(old, op, is_a_kernel.then_some(loads));

    let (mut piece, zero, mut arguments) = (Rewriter::new(old), host.new.index(0), Values::new());
    let thread = is_a_kernel.then(|| piece.new.param(Type::INDEX)).map(|thread| piece.new.named(thread, "thread"));
    let first = piece.new.index(0);
    for &input in &inputs.given {
        let (ty, mut given) = (old.ty(input), host.get(input));
        let is_in_a_cell = homes.contains_key(&input) || ty.lanes() > 1 || ty.is_numeric() && ty.element().bytes() < 4;
        if let Some(&home) = homes.get(&input) {
            given = home;
        } else if is_in_a_cell {
            let value = std::mem::replace(&mut given, cells::allocate(&mut host.new, ty, 1));
            cells::store(&mut host.new, value, given, zero);
        }
        arguments.push(given);
        let param = piece.new.param(host.new.ty(given).clone());
        let value = if is_in_a_cell { cells::load(&mut piece.new, ty, param, first) } else { param };
        piece.set(input, value);
    }
    let (numbers, buffers): (Vec<Value>, Vec<Value>) =
        op.results.iter().partition(|&&result| old.ty(result).is_numeric());
    let outputs: Values = numbers.iter().map(|&result| cells::allocate(&mut host.new, old.ty(result), 1)).collect();
    let places: Values = outputs.iter().map(|&output| piece.new.param(host.new.ty(output).clone())).collect();
    arguments.extend_from_slice(&outputs);
    inputs.repeated.into_iter().for_each(|own| piece.copy(own));

    let hand_back = |piece: &mut Rewriter| {
        for (&result, &place) in numbers.iter().zip(&places) {
            let value = piece.get(result);
            cells::store(&mut piece.new, value, place, first);
        }
    };
    let mut thread_count = None;
    let mut piece = if let Some(thread) = thread {
        let (groups, each) = shape(old, op);
        thread_count = Some(count_threads(host, op, groups, each));
        let mut threads = Threads { rewriter: piece, thread, width: i64::MAX, summed: Vec::new() };
        match groups {
            Some(groups) => threads.spread(op, groups),
            None => threads.in_one_group(op, each, hand_back),
        }
        threads.rewriter.finish_with(&[])
    } else {
        let mut piece = Serial(piece);
        piece.op(op);
        hand_back(&mut piece.0);
        let made = piece.0.all(&buffers);
        piece.0.finish_with(&made)
    };
    piece.name = format!("{}.{}{number}", old.name, if is_a_kernel { "kernel" } else { "host" });
    piece.attributes = FunctionAttributes {
        gpu_block_size: is_a_kernel.then(|| block(&piece, shape(old, op))),
        inout_params: changed(&piece),
        ..FunctionAttributes::default()
    };
    let (callee, types) = (piece.name.as_str().into(), old.types(&buffers));
    let made = match thread_count {
        Some(threads) => host.new.op(GpuLaunchOp::new(threads, &arguments, callee), &types),
        None => host.new.op(GpuHostOp::new(&arguments, callee), &types),
    };
    host.set_each(&buffers, &made);
    for (&result, &output) in numbers.iter().zip(&outputs) {
        let value = cells::load(&mut host.new, old.ty(result), output, zero);
        host.set(result, value);
        homes.insert(result, output);
    }
    piece
}

/// How many groups share the steps of an outermost `op`, if it is a loop that can have any number, and the threads in each.
fn shape(function: &Function, op: &OpData) -> (Option<i64>, i64) {
    match op.dyn_cast() {
        Some(ForOp { gpu_threads: Some(groups), carried: [], body, .. }) => (Some(groups), width(function, body)),
        _ => (None, op_width(function, op)),
    }
}

/// No more groups are started than there are steps.
fn count_threads(host: &mut Rewriter, op: &OpData, groups: Option<i64>, each: i64) -> Value {
    let Some(groups) = groups else { return host.new.index(each) };
    let ForOp { lower, upper, step, .. } = op.cast();
    let ([lower, upper], builder) = (host.get_each([lower, upper]), &mut host.new);
    let length = builder.sub(upper, lower);
    let length = builder.by_constant(Opcode::Max, length, 0);
    let all = steps(builder, length, step);
    let groups = builder.by_constant(Opcode::Min, all, groups);
    builder.by_constant(Opcode::Mul, groups, each)
}

/// A barrier for more than a warp is for the whole block. Otherwise few threads take small blocks, to reach more multiprocessors.
fn block(kernel: &Function, (groups, each): (Option<i64>, i64)) -> i64 {
    let mut widest = 0;
    kernel.walk(kernel.body, &mut |op| widest = widest.max(op.kind.group_size().unwrap_or(0)));
    let share = (groups.unwrap_or(1).saturating_mul(each) / FEWEST_BLOCKS).clamp(WARP, BLOCK);
    if widest > WARP { widest } else { 1 << share.ilog2() }
}

/// The numbers of the parameters that are buffers, and are not only loaded from.
fn changed(piece: &Function) -> Vec<usize> {
    let mut others = vec![0; piece.params().len()];
    let mut count = |value: Value, change: i32| {
        piece.params().iter().position(|&param| param == value).into_iter().for_each(|at| others[at] += change)
    };
    piece.walk_uses(piece.body, &mut |value| count(value, 1));
    piece.walk(piece.body, &mut |op| {
        if matches!(op.opcode, Opcode::Load | Opcode::LoadWord) {
            count(op.cast::<MemoryAccess>().buffer, -1)
        }
    });
    (0..others.len()).filter(|&at| others[at] > 0 && !piece.ty(piece.params()[at]).is_numeric()).collect()
}

/// Copies code for one thread of the host.
struct Serial<'a>(Rewriter<'a>);

impl<'a> Rewrite<'a> for Serial<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.0
    }

    fn op(&mut self, op: &'a OpData) {
        match op.opcode {
            Opcode::GpuAtomic => {
                let GpuAtomicOp { value, buffer, index, reduction, part } = op.cast();
                let ([value, buffer, index], builder) = (self.0.get_each([value, buffer, index]), &mut self.0.new);
                let before = builder.value(LoadOp { part, ..LoadOp::new(buffer, index) }, builder.ty(value).clone());
                let after = match reduction {
                    // Its flags are bytes.
                    Reduction::Any => {
                        let flags = [before, value].map(|byte| builder.cast(byte, Scalar::Bool));
                        let flag = builder.arith(Opcode::Or, &flags);
                        builder.cast(flag, Scalar::U8)
                    }
                    other => builder.arith(Opcode::combining(other), &[before, value]),
                };
                builder.effect(StoreOp { part, ..StoreOp::new(after, buffer, index) });
                self.0.set_each(&op.results, &[before]);
            }
            // The whole of a buffer is copied to the device, so no part of it may be unset.
            Opcode::Allocate | Opcode::Grow if self.0.new.depth() > 1 => {
                self.copy_with(op, BufferAllocation { is_zeroed: true, ..op.cast() }.kind())
            }
            _ => self.copy_with(op, without_requests(op)),
        }
    }
}
