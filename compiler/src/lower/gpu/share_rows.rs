//! Copies to shared memory each row that the threads of a block would all read repeatedly. It applies to an outermost
//! loop with the attribute `shares`.
//!
//! ```text
//! for i [ways = 1024, shares] {              for i [ways = 1024, shares] {
//!   for j [ways = 64] {                        row = shared 128
//!     for k in 0..128 {                        for k in 0..128 [ways = 64] { row[k] = q[start + k] }
//!       ... q[start + k] ...                   barrier
//!     }                                        for j [ways = 64] {
//!   }                                            for k in 0..128 { ... row[k] ... }
//! }                                            }
//!                                              barrier
//!                                            }
//! ```
//!
//! A *row* is what the loads at `start + k` read, where `start` is invariant in the spread loop over `j`, and `k` runs
//! from 0 to a constant. Its buffer must not be written anywhere in the nest.

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    ForAttributes, ForOp, Function, GpuSharedOp, LoadOp, Op, OpData, Opcode, Region, Rewrite, Rewriter, Value,
};

use super::{BLOCK, WARP, can_be_a_kernel, emit_barrier, width, written_buffers};
use crate::lower::outline::captures;

/// The most shared memory that the rows of one nest may take. More would let too few blocks run on a multiprocessor at
/// once.
const MAX_SHARED_BYTES: i64 = 16 << 10;

/// The elements `start..start + length` of a buffer.
#[derive(Clone, Copy, PartialEq)]
struct BufferRow {
    buffer: Value,
    start: Value,
    length: i64,
}

/// A load of the element `k` of a row.
struct RowLoad {
    result: Value,
    /// The induction variable of the loop along the row.
    k: Value,
    row: BufferRow,
}

pub fn run(function: &Function) -> Function {
    let mut pass = RowSharer { rewriter: Rewriter::new(function), loads: FxHashMap::default() };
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

struct RowSharer<'a> {
    rewriter: Rewriter<'a>,
    /// Maps the result of each load that is redirected to shared memory to the shared buffer and to the source
    /// function's `k`.
    loads: FxHashMap<Value, (Value, Value)>,
}

/// Adds to `found` each load of a row in the loops of `region`. The row's start must be one of the `invariant` values.
/// Loads inside a branch are skipped, because their row may not exist when the branch is not taken.
fn find_row_loads(function: &Function, region: Region, invariant: &[Value], found: &mut Vec<RowLoad>) {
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
                && let Some(&start) = sum.operands.iter().find(|operand| invariant.contains(operand))
                && [i64::from(function.ty(op.results[0]).lanes()), length].map(|count| count % step) == [0, 0]
            {
                found.push(RowLoad { result: op.results[0], k: variable, row: BufferRow { buffer, start, length } });
            }
        }
        find_row_loads(function, body, invariant, found);
    }
}

impl<'a> RowSharer<'a> {
    /// Emits the loop `op`, whose body `threads` threads run together, with its rows copied to shared memory.
    fn share(&mut self, op: &'a OpData, threads: i64) {
        let source: ForOp = op.cast();
        let (old, bounds, mut bytes_left) =
            (self.rewriter.source, self.rewriter.get_each([source.lower, source.upper]), MAX_SHARED_BYTES);
        let (written, (index, _)) = (written_buffers(old, op), self.rewriter.builder.open_for(&[]));
        self.rewriter.set(old[source.body].params[0], index);
        for &inner in &old[source.body].ops {
            let (mut loads, mut copies) = (self.row_loads_in(inner), Vec::<(BufferRow, Value)>::new());
            loads.retain(|load| !written.contains(&load.row.buffer));
            for RowLoad { result, k, row } in loads {
                let bytes = row.length.saturating_mul(old.ty(row.buffer).element().bytes() as i64);
                if copies.iter().all(|&(copied, _)| copied != row) && bytes <= bytes_left {
                    bytes_left -= bytes;
                    copies.push((row, self.copy_row(row, threads)));
                }
                let copy = copies.iter().find(|&&(copied, _)| copied == row);
                self.loads.extend(copy.map(|&(_, shared)| (result, (shared, k))));
            }
            // If any row was copied, a barrier before the inner loop waits for the copies. Another after it keeps the
            // next iteration from overwriting a row that is still being read.
            let synchronize =
                |this: &mut Self| copies.iter().take(1).for_each(|_| emit_barrier(&mut this.rewriter.builder, threads));
            synchronize(self);
            self.op(&old[inner]);
            synchronize(self);
        }
        self.rewriter.builder.close_for(bounds, &[], source.attributes(), &[]);
    }

    /// Finds the loads of rows in `op`, if it is a spread loop.
    fn row_loads_in(&self, op: Op) -> Vec<RowLoad> {
        let (old, op, mut found) = (self.rewriter.source, &self.rewriter.source[op], Vec::new());
        if let Some(ForOp { gpu_threads: Some(2..), body, .. }) = op.dyn_cast() {
            find_row_loads(old, body, &captures(old, body), &mut found);
        }
        found
    }

    /// Emits a loop in which `threads` threads copy `row` to shared memory, and returns the shared buffer.
    fn copy_row(&mut self, row: BufferRow, threads: i64) -> Value {
        let ([buffer, start], builder) =
            ([row.buffer, row.start].map(|value| self.rewriter.get(value)), &mut self.rewriter.builder);
        let shared = builder.value(GpuSharedOp::new(row.length), builder.ty(buffer).clone());
        let (range, (k, _)) = ([0, row.length].map(|bound| builder.index(bound)), builder.open_for(&[]));
        let from = builder.add(start, k);
        let value = builder.load(buffer, from);
        builder.store(value, shared, k);
        builder.close_for(range, &[], ForAttributes::with_gpu_threads(threads), &[]);
        shared
    }
}

impl<'a> Rewrite<'a> for RowSharer<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let Some((&result, &(shared, k))) = op.results.first().and_then(|result| self.loads.get_key_value(result))
        else {
            return self.copy(op);
        };
        let (load, ty) = (LoadOp::new(shared, self.rewriter.get(k)), self.rewriter.source.ty(result).clone());
        let value = self.rewriter.builder.value(load, ty);
        self.rewriter.set(result, value);
    }
}
