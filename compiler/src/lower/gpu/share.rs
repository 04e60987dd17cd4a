//! Copies to shared memory each row that a block's threads would all read, again and again, in one step of a loop that `shares`.
//!
//! Such a row is loaded at `start + k`, where the step fixes `start`, and a loop with constant bounds inside another goes over `k`.

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    ForAttributes, ForOp, Function, GpuSharedOp, LoadOp, Op, OpData, Opcode, Region, Rewrite, Rewriter, Value,
};

use super::{BLOCK, WARP, barrier, can_be_a_kernel, width, written};
use crate::lower::outline::captures;

/// More would leave room for too few blocks on a multiprocessor.
const MAX_BYTES: i64 = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
struct Row {
    buffer: Value,
    start: Value,
    length: i64,
}

pub fn run(function: &Function) -> Function {
    let mut pass = Sharer { rewriter: Rewriter::new(function), loads: FxHashMap::default() };
    pass.rewriter.copy_params(function.params());
    for op in function[function.body].ops.iter().map(|&op| &function[op]) {
        match op.dyn_cast::<ForOp>().filter(|op| op.shares_rows).map(|op| width(function, op.body)) {
            Some(threads)
                if (2 * WARP..=BLOCK).contains(&threads) && op.results.is_empty() && can_be_a_kernel(function, op) =>
            {
                pass.share(op, threads)
            }
            _ => pass.copy(op),
        }
    }
    pass.rewriter.finish()
}

struct Sharer<'a> {
    rewriter: Rewriter<'a>,
    /// For the result of each load that now goes to shared memory: the new buffer, and the old `k`.
    loads: FxHashMap<Value, (Value, Value)>,
}

/// Adds each load of a row in `region` to `found`, with its `k`. Nothing in a branch counts, since its row may not exist.
fn find(function: &Function, region: Region, outside: &[Value], found: &mut Vec<(Value, Value, Row)>) {
    for ForOp { lower, upper, step, body, .. } in function[region].ops.iter().filter_map(|&op| function[op].dyn_cast())
    {
        let (variable, bounds) =
            (function[body].params[0], [lower, upper].map(|bound| function.integer_constant(bound)));
        for op in function[body].ops.iter().map(|&op| &function[op]) {
            if let Some(LoadOp { buffer, index, .. }) = op.dyn_cast()
                && op.kind.has_default_attributes()
                && let [Some(0), Some(length @ 1..)] = bounds
                && let Some(sum) =
                    function.defined_by(index, Opcode::Add).filter(|sum| sum.operands.contains(&variable))
                && let Some(&start) = sum.operands.iter().find(|own| outside.contains(own))
                && [i64::from(function.ty(op.results[0]).lanes()), length].map(|own| own % step) == [0, 0]
            {
                found.push((op.results[0], variable, Row { buffer, start, length }));
            }
        }
        find(function, body, outside, found);
    }
}

impl<'a> Sharer<'a> {
    fn share(&mut self, op: &'a OpData, threads: i64) {
        let source: ForOp = op.cast();
        let (old, bounds, mut room) =
            (self.rewriter.old, self.rewriter.get_each([source.lower, source.upper]), MAX_BYTES);
        let (changed, (index, _)) = (written(old, op), self.rewriter.new.open_for(&[]));
        self.rewriter.set(old[source.body].params[0], index);
        for &inner in &old[source.body].ops {
            let (mut loads, mut copies) = (self.loads_in(inner), Vec::<(Row, Value)>::new());
            loads.retain(|own| !changed.contains(&own.2.buffer));
            for (result, k, row) in loads {
                let bytes = row.length.saturating_mul(old.ty(row.buffer).element().bytes() as i64);
                if copies.iter().all(|own| own.0 != row) && bytes <= room {
                    room -= bytes;
                    copies.push((row, self.copy_row(row, threads)));
                }
                self.loads.extend(copies.iter().find(|own| own.0 == row).map(|own| (result, (own.1, k))));
            }
            // The second barrier keeps the next step from overwriting a row that is still being read.
            let meet = |this: &mut Self| copies.iter().take(1).for_each(|_| barrier(&mut this.rewriter.new, threads));
            meet(self);
            self.op(&old[inner]);
            meet(self);
        }
        self.rewriter.new.close_for(bounds, &[], source.attributes(), &[]);
    }

    fn loads_in(&self, op: Op) -> Vec<(Value, Value, Row)> {
        let (old, op, mut found) = (self.rewriter.old, &self.rewriter.old[op], Vec::new());
        if let Some(ForOp { gpu_threads: Some(2..), body, .. }) = op.dyn_cast() {
            find(old, body, &captures(old, body), &mut found);
        }
        found
    }

    fn copy_row(&mut self, row: Row, threads: i64) -> Value {
        let ([buffer, start], builder) =
            ([row.buffer, row.start].map(|own| self.rewriter.get(own)), &mut self.rewriter.new);
        let shared = builder.value(GpuSharedOp::new(row.length), builder.ty(buffer).clone());
        let (range, (k, _)) = ([0, row.length].map(|bound| builder.index(bound)), builder.open_for(&[]));
        let from = builder.add(start, k);
        let value = builder.load(buffer, from);
        builder.store(value, shared, k);
        builder.close_for(range, &[], ForAttributes::with_gpu_threads(threads), &[]);
        shared
    }
}

impl<'a> Rewrite<'a> for Sharer<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let Some((&result, &(shared, k))) = op.results.first().and_then(|result| self.loads.get_key_value(result))
        else {
            return self.copy(op);
        };
        let (load, ty) = (LoadOp::new(shared, self.rewriter.get(k)), self.rewriter.old.ty(result).clone());
        let value = self.rewriter.new.value(load, ty);
        self.rewriter.set(result, value);
    }
}
