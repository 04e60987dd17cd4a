//! Moves a kernel's loop-invariant loads ahead of their loops, so that what a thread reads in every iteration stays in
//! its registers.
//!
//! ```text
//! for p in begin..end {                    if begin < end {
//!   y[p] = q[start] * k[column[p]]           row = q[start]
//! }                                          for p in begin..end { y[p] = row * k[column[p]] }
//!                                          }
//! ```
//!
//! The branch keeps a load from running when its loop does not, since its address may then be out of range. Only a
//! parameter that the kernel never writes is loaded early. The pass follows `licm`, which has moved the addresses.

use sparsec_dialects::{ForOp, Function, LoadOp, OpData, Predicate, Rewrite, Rewriter, Value};

use crate::lower::outline::captures;

/// The most registers that the loads of one loop may keep. More would let too few threads run at once.
const MAX_REGISTERS: usize = 32;

pub fn run(function: &Function) -> Function {
    if function.attributes.gpu_block_size.is_none() {
        return function.clone();
    }
    let mut pass = LoadHoister { rewriter: Rewriter::new(function), hoisted: Vec::new() };
    pass.body();
    pass.rewriter.finish()
}

struct LoadHoister<'a> {
    rewriter: Rewriter<'a>,
    /// The results of the loads that have been emitted ahead of their loops.
    hoisted: Vec<Value>,
}

fn invariant_loads<'a>(kernel: &'a Function, for_op: ForOp) -> Vec<&'a OpData> {
    let (outer, mut registers) = (captures(kernel, for_op.body), 0);
    let is_invariant = |op: &&OpData| {
        op.dyn_cast().is_some_and(|LoadOp { buffer, .. }| kernel.is_read_only_param(buffer))
            && op.operands.iter().all(|operand| outer.contains(operand))
    };
    let fits = |load: &&OpData| {
        let ty = kernel.ty(load.results[0]);
        registers += ty.lanes() as usize * ty.element().bytes().div_ceil(4);
        registers <= MAX_REGISTERS
    };
    kernel[for_op.body].ops.iter().map(|&op| &kernel[op]).filter(is_invariant).take_while(fits).collect()
}

impl<'a> Rewrite<'a> for LoadHoister<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        if op.results.first().is_some_and(|result| self.hoisted.contains(result)) {
            return;
        }
        let Some(for_op) = op.dyn_cast::<ForOp>() else { return self.copy(op) };
        let loads = invariant_loads(self.rewriter.source, for_op);
        if loads.is_empty() {
            return self.copy(op);
        }
        let ([lower, upper], initial) =
            (self.rewriter.get_each([for_op.lower, for_op.upper]), self.rewriter.all(for_op.carried));
        let runs = self.rewriter.builder.compare(Predicate::Less, lower, upper);
        self.rewriter.builder.open();
        for load in loads {
            self.rewriter.copy(load);
            self.hoisted.push(load.results[0]);
        }
        self.copy(op);
        let totals = self.rewriter.all(&op.results);
        let results = self.rewriter.builder.close_if(runs, &totals, &initial);
        self.rewriter.set_each(&op.results, &results);
    }
}
