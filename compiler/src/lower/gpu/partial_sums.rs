//! Splits an outermost reduction that wants more than a warp into two launches: many threads each reduce a share, and then one
//! warp reduces their parts. Unlike atomics, that gives the same result every time.

use sparsec_dialects::{Function, OpData, Opcode, Rewrite, Rewriter, Values};

use super::{WARP, cells, scaled, width, with_ways};
use crate::lower::reduction::ReductionLoop;

pub fn run(function: &Function) -> Function {
    let mut rewriter = Rewriter::new(function);
    rewriter.copy_params(function.params());
    for op in function[function.body].ops.iter().map(|&op| &function[op]) {
        let parts = op.attributes.factor("ways");
        match op.opcode == Opcode::For
            && !op.results.is_empty()
            && parts > 1
            && parts * width(function, op.regions[0]) > WARP
        {
            true => split(&mut rewriter, op, parts),
            false => rewriter.copy(op),
        }
    }
    rewriter.finish()
}

fn split<'a>(rewriter: &mut Rewriter<'a>, op: &'a OpData, parts: i64) {
    let (sum, operands, types) = (ReductionLoop(op), rewriter.all(&op.operands), rewriter.old.types(&op.results));
    let builder = &mut rewriter.new;
    let range = [0, parts].map(|bound| builder.index(bound));
    let buffers: Values = types.iter().map(|ty| cells::allocate(builder, ty, parts)).collect();
    let (part, _) = builder.open_for(&[]);
    let first = scaled(builder, part, op.attributes.factor("step"), operands[0]);
    let totals = sum.partial(rewriter, [first, operands[1]], parts, sum.length());
    let builder = &mut rewriter.new;
    totals.iter().zip(&buffers).for_each(|(&total, &buffer)| cells::store(builder, total, buffer, part));
    builder.close_loop(Opcode::For, &range, with_ways(parts), &[]);

    let (part, current) = builder.open_for(&operands[2..]);
    let own: Values = types.iter().zip(&buffers).map(|(ty, &buffer)| cells::load(builder, ty, buffer, part)).collect();
    let next = sum.combine_each(builder, &current, &own);
    // However few the parts are, their terms were many.
    let long = op.attributes.integer("long").map_or(0, |_| 1);
    let attributes = op.attributes.clone().without("step").with_integer("long", long, 0).and(with_ways(WARP));
    let totals = builder.close_loop(Opcode::For, &[&range, &operands[2..]].concat(), attributes, &next);
    rewriter.set_each(&op.results, &totals);
}
