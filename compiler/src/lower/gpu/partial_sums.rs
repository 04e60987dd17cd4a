//! Splits an outermost reduction that requests more than a warp of threads into two loops, and so two launches. Threads
//! in different warps cannot combine their totals by shuffles, and atomics would not give the same result every time.
//!
//! ```text
//! for i in 0..n [ways = 1024] {        for part in 0..1024 [ways = 1024] {
//!   total += x[i]                        for i in part..n [step = 1024] { sum += x[i] }
//! }                                      partial[part] = sum
//!                                      }
//!                                      for part in 0..1024 [ways = 32] { total += partial[part] }
//! ```

use sparsec_dialects::{ForAttributes, ForOp, Function, OpData, Rewrite, Rewriter, Values};

use super::{cells, width};
use crate::lower::reduction::ReductionLoop;

pub fn run(function: &Function) -> Function {
    let mut rewriter = Rewriter::new(function);
    rewriter.copy_params(function.params());
    for op in function[function.body].ops.iter().map(|&op| &function[op]) {
        match op.dyn_cast() {
            Some(ForOp { gpu_threads: Some(parts @ 2..), carried: [_, ..], body, .. })
                if parts * width(function, body) > function.attributes.warp_size() =>
            {
                split(&mut rewriter, op, parts)
            }
            _ => rewriter.copy(op),
        }
    }
    rewriter.finish()
}

/// Emits the loop that computes `parts` partial results of the reduction `op`, and the loop in which one warp combines
/// them.
fn split<'a>(rewriter: &mut Rewriter<'a>, op: &'a OpData, parts: i64) {
    let (sum, types) = (ReductionLoop(op.cast()), rewriter.source.types(&op.results));
    let ([lower, upper], initial) = (rewriter.get_each([sum.0.lower, sum.0.upper]), rewriter.all(sum.0.carried));
    let builder = &mut rewriter.builder;
    let range = [0, parts].map(|bound| builder.index(bound));
    let buffers: Values = types.iter().map(|ty| cells::allocate(builder, ty, parts)).collect();
    let (part, _) = builder.open_for(&[]);
    let first = builder.multiply_add(part, sum.0.step, lower);
    let totals = sum.partial(rewriter, [first, upper], parts, sum.long_sum_attributes());
    let builder = &mut rewriter.builder;
    totals.iter().zip(&buffers).for_each(|(&total, &buffer)| cells::store(builder, total, buffer, part));
    builder.close_for(range, &[], ForAttributes::with_gpu_threads(parts), &[]);

    let (part, current) = builder.open_for(&initial);
    let partials: Values =
        types.iter().zip(&buffers).map(|(ty, &buffer)| cells::load(builder, ty, buffer, part)).collect();
    let next = sum.combine_each(builder, &current, &partials);
    // Each partial sum stands for many terms, so the second loop of a long sum gets no exemption for a short range.
    let long_sum_threshold = sum.0.long_sum_threshold.map(|_| 1);
    let gpu_threads = Some(rewriter.source.attributes.warp_size());
    let attributes = ForAttributes { step: 1, long_sum_threshold, gpu_threads, ..sum.0.attributes() };
    let totals = builder.close_for(range, &initial, attributes, &next);
    rewriter.set_each(&op.results, &totals);
}
