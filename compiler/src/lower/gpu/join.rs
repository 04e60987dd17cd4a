//! Runs each outermost loop that `joins` in the launch of the spread loop before it, with a barrier between their steps.

use sparsec_dialects::{ClearOp, ForOp, Function, LoadOp, OpData, Opcode, Rewrite, Rewriter, Value};

use super::{BLOCK, barrier, can_be_a_kernel, holds, width, written};

pub fn run(function: &Function) -> Function {
    let mut rewriter = Rewriter::new(function);
    rewriter.copy_params(function.params());
    // The loops that are to become one, and what must wait until they have run.
    let (mut loops, mut later): (Vec<&OpData>, Vec<&OpData>) = (Vec::new(), Vec::new());
    for op in function[function.body].ops.iter().map(|&op| &function[op]) {
        let is_touched =
            |buffer: &Value| loops.iter().any(|own| holds(function, own, |inner| inner.operands.contains(buffer)));
        match op.opcode {
            Opcode::Free if !loops.is_empty() => later.push(op),
            Opcode::Load if !loops.iter().any(|own| written(function, own).contains(&op.cast::<LoadOp>().buffer)) => {
                rewriter.copy(op)
            }
            Opcode::Clear if !is_touched(&op.cast::<ClearOp>().buffer) => rewriter.copy(op),
            opcode if opcode.is_pure() || opcode == Opcode::Allocate => rewriter.copy(op),
            Opcode::For
                if op.cast::<ForOp>().joins_previous
                    && loops.len() == 1
                    && can_join(function, loops[0], op)
                    && !written(function, op).iter().any(is_touched) =>
            {
                loops.push(op)
            }
            _ => {
                flush(&mut rewriter, &mut loops, &mut later);
                if let Some(ForOp { gpu_threads: Some(_), carried: [], .. }) = op.dyn_cast() {
                    loops.push(op)
                } else {
                    rewriter.copy(op)
                }
            }
        }
    }
    flush(&mut rewriter, &mut loops, &mut later);
    rewriter.finish()
}

fn can_join(function: &Function, first: &OpData, second: &OpData) -> bool {
    let is_modest = |own: &OpData| {
        let ForOp { body, step, .. } = own.cast();
        width(function, body) <= BLOCK && step == 1 && can_be_a_kernel(function, own)
    };
    first.operands == second.operands
        && is_modest(first)
        && is_modest(second)
        && !holds(function, first, |own| own.opcode == Opcode::GpuMmaSp)
}

fn flush<'a>(rewriter: &mut Rewriter<'a>, loops: &mut Vec<&'a OpData>, later: &mut Vec<&'a OpData>) {
    if let [first, second] = loops[..] {
        let [first, second] = [first, second].map(OpData::cast::<ForOp>);
        let threads = [first, second].map(|own| width(rewriter.old, own.body)).into_iter().fold(1, i64::max);
        let (bounds, (index, _)) = (rewriter.get_each([first.lower, first.upper]), rewriter.new.open_for(&[]));
        rewriter.inline(first.body, &[index]);
        barrier(&mut rewriter.new, threads);
        rewriter.inline(second.body, &[index]);
        rewriter.new.close_for(bounds, &[], first.attributes(), &[]);
        loops.clear();
    }
    loops.drain(..).chain(later.drain(..)).for_each(|op| rewriter.copy(op));
}
