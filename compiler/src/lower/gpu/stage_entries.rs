//! Loads the entries of a share into shared memory, all at once, ahead of the loops that visit them row by row. It
//! applies to a loop with the attribute `stages`.
//!
//! ```text
//! for share [stages = 256] {                         for share {
//!   for i in the share's rows [ways = 8] {             for p in first..end [ways = 32] {
//!     for p in max(_, first)..min(_, end) {              staged[p - first] = a[p] * x[column[p]]
//!       total += a[p] * x[column[p]]                   }
//!     }                                                barrier
//!   }                                                  for i in the share's rows [ways = 8] {
//! }                                                      for p in ... { total += staged[p - first] }
//!                                                      }
//!                                                    }
//! ```
//!
//! Whatever depends only on the position moves. The threads then share that work evenly whatever the lengths of the
//! rows, their loads coalesce, and no load waits for the bounds of a row.

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{
    ForAttributes, ForOp, Function, GpuSharedOp, LoadOp, OpData, Opcode, Predicate, Region, Rewrite, Rewriter, Scalar,
    Type, Value,
};

use super::{can_be_a_kernel, emit_barrier, width, written_buffers};
use crate::lower::outline::captures;

/// The most shared memory that a group's entries may take, for each of its threads. More would let too few threads run
/// on a multiprocessor at once.
const MAX_BYTES_PER_THREAD: i64 = 128;

/// The most threads that a barrier can hold.
const MAX_GROUP: i64 = 1024;

pub fn run(function: &Function) -> Function {
    let mut pass = EntryStager { rewriter: Rewriter::new(function), written: None, staged: FxHashMap::default() };
    pass.copy_params(function.params());
    for nest in function[function.body].ops.iter().map(|&op| &function[op]) {
        pass.written = can_be_a_kernel(function, nest).then(|| written_buffers(function, nest));
        pass.op(nest);
    }
    pass.rewriter.finish()
}

/// A loop over entries, with what it can load ahead.
struct EntryLoop<'a> {
    position: Value,
    /// The positions of the share.
    range: [Value; 2],
    /// The operations of its body that depend on nothing that changes within the share but the position.
    early_ops: Vec<&'a OpData>,
    /// Those of their results that the rest of the body needs.
    staged: Vec<Value>,
}

/// Where a staged value is to be found.
#[derive(Clone, Copy)]
struct StagedValue {
    shared: Value,
    position: Value,
    first: Value,
}

struct EntryStager<'a> {
    rewriter: Rewriter<'a>,
    /// The buffers that the current nest writes, or `None` if it runs on the host.
    written: Option<Vec<Value>>,
    staged: FxHashMap<Value, StagedValue>,
}

/// Finds the first loop over a share's entries in `region`, or in the loops in it. Branches are not entered, since
/// their conditions may guard the loads. `outer` has the values that are defined outside the loops over the share's
/// rows.
fn find_entry_loop<'a>(
    function: &'a Function,
    region: Region,
    outer: &[Value],
    written: &[Value],
) -> Option<EntryLoop<'a>> {
    let limit = |bound: Value, opcode| {
        Some(function.defined_by(bound, opcode)?.operands[1]).filter(|limit| outer.contains(limit))
    };
    function[region].ops.iter().filter_map(|&op| function[op].dyn_cast()).find_map(
        |ForOp { lower, upper, body, .. }| match (limit(lower, Opcode::Max), limit(upper, Opcode::Min)) {
            (Some(first), Some(end)) => Some(analyse(function, body, [first, end], outer, written)),
            _ => find_entry_loop(function, body, outer, written),
        },
    )
}

fn analyse<'a>(
    function: &'a Function,
    body: Region,
    range: [Value; 2],
    outer: &[Value],
    written: &[Value],
) -> EntryLoop<'a> {
    let position = function[body].params[0];
    let (mut early, mut loaded) = (FxHashSet::from_iter([position]), FxHashSet::default());
    let (mut early_ops, mut needed) = (Vec::new(), FxHashSet::from_iter(function[body].yields.iter().copied()));
    for op in function[body].ops.iter().map(|&op| &function[op]) {
        let is_a_load = op.dyn_cast().is_some_and(|LoadOp { buffer, .. }| !written.contains(&buffer));
        let is_early = |operand: &Value| early.contains(operand) || outer.contains(operand);
        let varies = op.operands.iter().any(|operand| early.contains(operand));
        if (is_a_load || op.opcode.is_pure()) && varies && op.operands.iter().all(is_early) {
            early.insert(op.results[0]);
            if is_a_load || op.operands.iter().any(|operand| loaded.contains(operand)) {
                loaded.insert(op.results[0]);
            }
            early_ops.push(op);
        } else {
            needed.extend(
                op.operands.iter().copied().chain(op.regions.iter().flat_map(|&region| captures(function, region))),
            );
        }
    }
    // Arithmetic on an index is repeated, so that the narrower coordinate is what takes up memory.
    let mut staged = Vec::new();
    for op in early_ops.iter().rev().filter(|op| loaded.contains(&op.results[0])) {
        let is_repeated =
            op.opcode != Opcode::Load && matches!(function.ty(op.results[0]).element(), Scalar::Index | Scalar::Bool);
        match needed.contains(&op.results[0]) {
            true if is_repeated => needed.extend(&op.operands),
            true => staged.push(op.results[0]),
            false => {}
        }
    }
    EntryLoop { position, range, early_ops, staged }
}

impl<'a> EntryStager<'a> {
    /// Emits the loop `shares`, whose iterations have up to `size` entries each.
    fn stage_shares(&mut self, shares: ForOp<'a>, size: i64, written: &[Value]) {
        let (old, bounds) = (self.rewriter.source, self.rewriter.get_each([shares.lower, shares.upper]));
        let (threads, (share, _)) = (width(old, shares.body), self.rewriter.builder.open_for(&[]));
        self.rewriter.set(old[shares.body].params[0], share);
        for op in old[shares.body].ops.iter().map(|&op| &old[op]) {
            let entries =
                op.dyn_cast().and_then(|ForOp { body, .. }| find_entry_loop(old, body, &captures(old, body), written));
            let is_affordable = |entries: &EntryLoop| {
                let bytes: usize = entries.staged.iter().map(|&value| old.ty(value).element().bytes()).sum();
                (1..=threads * MAX_BYTES_PER_THREAD).contains(&(size * bytes as i64)) && threads <= MAX_GROUP
            };
            if let Some(entries) = entries.filter(is_affordable) {
                self.load_entries(&entries, size, threads);
            }
            self.op(op);
        }
        self.rewriter.builder.close_for(
            bounds,
            &[],
            ForAttributes { staged_entries: None, ..shares.attributes() },
            &[],
        );
    }

    /// Emits the loop in which `threads` threads fill shared memory for the loop `entries`.
    fn load_entries(&mut self, entries: &EntryLoop<'a>, size: i64, threads: i64) {
        let ([first, end], old) = (self.rewriter.get_each(entries.range), self.rewriter.source);
        let builder = &mut self.rewriter.builder;
        for &value in &entries.staged {
            let buffer = GpuSharedOp { length: size, group_size: Some(threads) };
            let shared = builder.value(buffer, Type::Buffer(old.ty(value).element()));
            self.staged.insert(value, StagedValue { shared, position: entries.position, first });
        }
        // Other threads may still be reading the entries of the group's previous share.
        emit_barrier(builder, threads);
        let (has_entries, last) = (builder.compare(Predicate::Less, first, end), builder.offset(end, -1));
        builder.open();
        // Slots past the end repeat the last entry. With no branch between them, a thread's loads are all in flight
        // together.
        let (slots, (slot, _)) = ([0, size].map(|bound| builder.index(bound)), builder.open_for(&[]));
        let position = builder.add(first, slot);
        let position = builder.arith(Opcode::Min, &[position, last]);
        self.rewriter.set(entries.position, position);
        entries.early_ops.iter().for_each(|op| self.rewriter.copy(op));
        for &value in &entries.staged {
            let early = self.rewriter.get(value);
            self.rewriter.builder.store(early, self.staged[&value].shared, slot);
        }
        self.rewriter.builder.close_for(slots, &[], ForAttributes::with_gpu_threads(threads), &[]);
        self.rewriter.builder.close_if(has_entries, &[], &[]);
        emit_barrier(&mut self.rewriter.builder, threads);
    }
}

impl<'a> Rewrite<'a> for EntryStager<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        if let Some(shares @ ForOp { staged_entries: Some(size), carried: [], .. }) = op.dyn_cast()
            && let Some(written) = self.written.clone()
        {
            return self.stage_shares(shares, size, &written);
        }
        let Some(&StagedValue { shared, position, first }) =
            op.results.first().and_then(|result| self.staged.get(result))
        else {
            return self.copy(op);
        };
        let (position, builder) = (self.rewriter.get(position), &mut self.rewriter.builder);
        // As a sum, the slot keeps the form that `vectorize` and `fold` look for.
        let back = builder.by_constant(Opcode::Mul, first, -1);
        let slot = builder.add(position, back);
        let value = builder.load(shared, slot);
        self.rewriter.set(op.results[0], value);
    }
}
