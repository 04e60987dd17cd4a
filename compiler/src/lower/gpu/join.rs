//! Runs each outermost loop that `joins` in the launch of the spread loop before it, with a barrier between their steps.

use sparsec_dialects::{Function, OpData, Opcode, Rewrite, Rewriter, Value};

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
            Opcode::Load if !loops.iter().any(|own| written(function, own).contains(&op.operands[0])) => {
                rewriter.copy(op)
            }
            Opcode::Clear if !is_touched(&op.operands[0]) => rewriter.copy(op),
            opcode if opcode.is_pure() || opcode == Opcode::Allocate => rewriter.copy(op),
            _ if op.attributes.get("joins").is_some()
                && loops.len() == 1
                && can_join(function, loops[0], op)
                && !written(function, op).iter().any(is_touched) =>
            {
                loops.push(op)
            }
            _ => {
                flush(&mut rewriter, &mut loops, &mut later);
                if op.attributes.get("ways").is_some() && op.results.is_empty() {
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
        width(function, own.regions[0]) <= BLOCK && own.attributes.factor("step") == 1 && can_be_a_kernel(function, own)
    };
    first.operands == second.operands
        && is_modest(first)
        && is_modest(second)
        && !holds(function, first, |own| own.opcode == Opcode::GpuMma)
}

fn flush<'a>(rewriter: &mut Rewriter<'a>, loops: &mut Vec<&'a OpData>, later: &mut Vec<&'a OpData>) {
    if let [first, second] = loops[..] {
        let threads = [first, second].map(|own| width(rewriter.old, own.regions[0])).into_iter().fold(1, i64::max);
        let (bounds, (index, _)) = (rewriter.all(&first.operands), rewriter.new.open_for(&[]));
        rewriter.inline(first.regions[0], &[index]);
        barrier(&mut rewriter.new, threads);
        rewriter.inline(second.regions[0], &[index]);
        rewriter.new.close_loop(Opcode::For, &bounds, first.attributes.clone(), &[]);
        loops.clear();
    }
    loops.drain(..).chain(later.drain(..)).for_each(|op| rewriter.copy(op));
}
