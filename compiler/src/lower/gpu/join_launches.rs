//! Fuses a spread loop that has the attribute `joins` into the spread loop before it, which saves a launch.
//!
//! ```text
//! for i in 0..n [ways = 1024] {               for i in 0..n [ways = 1024] {
//!   t[i, :] = ...                               t[i, :] = ...
//! }                                             barrier
//! for i in 0..n [ways = 1024, joins] {          y[i, :] = f(t[i, :])
//!   y[i, :] = f(t[i, :])                      }
//! }
//! ```
//!
//! The attribute promises that an iteration reads only what the same iteration of the first loop wrote, so a barrier
//! among the threads of one group is enough. Operations between the two loops move ahead of both if that is safe,
//! except that a `loop.free` moves after them. If anything else lies between the loops, they stay apart.

use sparsec_dialects::{ClearOp, ForOp, Function, LoadOp, OpData, Opcode, Rewrite, Rewriter, Value};

use super::{BLOCK, can_be_a_kernel, contains_op, emit_barrier, width, written_buffers};

pub fn run(function: &Function) -> Function {
    let mut rewriter = Rewriter::new(function);
    rewriter.copy_params(function.params());
    // The one or two spread loops that have not been emitted yet, and the `loop.free`s that must follow them.
    let (mut loops, mut frees): (Vec<&OpData>, Vec<&OpData>) = (Vec::new(), Vec::new());
    for op in function[function.body].ops.iter().map(|&op| &function[op]) {
        let is_used_by_loops = |buffer: &Value| {
            loops.iter().any(|for_op| contains_op(function, for_op, |inner| inner.operands.contains(buffer)))
        };
        match op.opcode {
            Opcode::Free if !loops.is_empty() => frees.push(op),
            Opcode::Load
                if !loops
                    .iter()
                    .any(|for_op| written_buffers(function, for_op).contains(&op.cast::<LoadOp>().buffer)) =>
            {
                rewriter.copy(op)
            }
            Opcode::Clear if !is_used_by_loops(&op.cast::<ClearOp>().buffer) => rewriter.copy(op),
            opcode if opcode.is_pure() || opcode == Opcode::Allocate => rewriter.copy(op),
            Opcode::For
                if op.cast::<ForOp>().joins_previous
                    && loops.len() == 1
                    && can_join(function, loops[0], op)
                    && !written_buffers(function, op).iter().any(is_used_by_loops) =>
            {
                loops.push(op)
            }
            _ => {
                flush(&mut rewriter, &mut loops, &mut frees);
                if let Some(ForOp { gpu_threads: Some(_), carried: [], .. }) = op.dyn_cast() {
                    loops.push(op)
                } else {
                    rewriter.copy(op)
                }
            }
        }
    }
    flush(&mut rewriter, &mut loops, &mut frees);
    rewriter.finish()
}

/// Whether two loops can be fused. They must have the same bounds and a step of 1, and each must be able to run on the
/// GPU with a body that fits in one block of threads. Neither may use shared memory, which is sized for its own groups.
fn can_join(function: &Function, first: &OpData, second: &OpData) -> bool {
    let fits_in_a_block = |for_op: &OpData| {
        let ForOp { body, step, .. } = for_op.cast();
        !contains_op(function, for_op, |inner| inner.opcode == Opcode::GpuShared)
            && width(function, body) <= BLOCK
            && step == 1
            && can_be_a_kernel(function, for_op)
    };
    first.operands == second.operands && fits_in_a_block(first) && fits_in_a_block(second)
}

/// Emits the pending `loops`, fused if there are two, and then the deferred `frees`. Leaves both lists empty.
fn flush<'a>(rewriter: &mut Rewriter<'a>, loops: &mut Vec<&'a OpData>, frees: &mut Vec<&'a OpData>) {
    if let [first, second] = loops[..] {
        let [first, second] = [first, second].map(OpData::cast::<ForOp>);
        let threads = [first, second].map(|for_op| width(rewriter.source, for_op.body)).into_iter().fold(1, i64::max);
        let (bounds, (index, _)) = (rewriter.get_each([first.lower, first.upper]), rewriter.builder.open_for(&[]));
        rewriter.inline(first.body, &[index]);
        emit_barrier(&mut rewriter.builder, threads);
        rewriter.inline(second.body, &[index]);
        rewriter.builder.close_for(bounds, &[], first.attributes(), &[]);
        loops.clear();
    }
    loops.drain(..).chain(frees.drain(..)).for_each(|op| rewriter.copy(op));
}
