//! Unroll-and-jam, which makes register tiles: runs several iterations of a `loop.for [unroll = N]` side by side.
//!
//! ```text
//! for i in 0..n [unroll = 2] {        for i in 0..end [step = 2] {
//!   for k {                             for k {
//!     sum += w[k] * x[i, k]               weight = w[k]
//!   }                                     sum0 += weight * x[i, k]
//!   y[i] = sum                            sum1 += weight * x[i + 1, k]
//! }                                     }
//!                                       y[i] = sum0;  y[i + 1] = sum1
//!                                     }
//!                                     for i in end..n { the original body }
//! ```
//!
//! An inner loop whose bounds are the same for all copies of the body is *jammed*: one loop runs all the copies, and
//! carries the sums of each. Whatever does not depend on the unrolled induction variable, such as `w[k]` above, is
//! computed once for all copies.
//!
//! If the unrolled loop itself carries reductions, each copy gets a separate accumulator. If it carries any other
//! recurrence, the copies run in sequence and are not jammed.

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use sparsec_dialects::{
    Builder, ForAttributes, ForOp, Function, OpData, OpKind, Opcode, Reduction, Region, Rewrite, Rewriter, Scalar,
    Type, Value, Values,
};

use crate::analysis::dependence::{Varying, carried_reductions};
use crate::analysis::trip_count::{main_loop_end, trip_count};
use crate::target::Machine;

/// The most operations that all the copies of one loop's body may have together.
const MAX_UNROLLED_OPS: usize = 4096;

/// Unrolls the innermost loops first, one nesting level in each round, so that an outer loop jams the unrolled code.
pub fn run(function: &Function, machine: &Machine) -> Function {
    let mut function = function.clone();
    while requests_unrolling(&function, function.body) {
        let mut pass = Unroller { rewriter: Rewriter::new(&function), machine };
        pass.body();
        function = pass.rewriter.finish();
    }
    function
}

fn requests_unrolling(function: &Function, region: Region) -> bool {
    let mut is_requested = false;
    function.walk(region, &mut |op| is_requested |= matches!(op.kind, OpKind::For { unroll: 2.., .. }));
    is_requested
}

struct Unroller<'a> {
    rewriter: Rewriter<'a>,
    machine: &'a Machine,
}

impl<'a> Rewrite<'a> for Unroller<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let old = self.rewriter.source;
        let Some(source) =
            op.dyn_cast::<ForOp>().filter(|source| source.unroll > 1 && !requests_unrolling(old, source.body))
        else {
            return self.copy(op);
        };
        let ([lower, upper], step) = (self.rewriter.get_each([source.lower, source.upper]), source.step);
        let initial = &self.rewriter.all(source.carried);
        let mut size = 1;
        old.walk(source.body, &mut |_| size += 1);
        let copies = source.unroll.min((MAX_UNROLLED_OPS / size).max(1) as i64);
        let results = match trip_count(self.rewriter.builder.function(), lower, upper, step) {
            // The terms of a short scalar sum are added up before they join a running total, which then waits for only
            // one addition. A tile of vectors has enough totals to hide that wait.
            Some(trips @ 2..)
                if trips <= copies
                    && let Some(total) = self.running_total(source) =>
            {
                let element = self.rewriter.builder.ty(total).element();
                let nothing = self.rewriter.builder.float(-0.0, element);
                let terms = self.emit_in_sequence(source, lower, trips, &[nothing]);
                smallvec![self.rewriter.builder.add(total, terms[0])]
            }
            // Any other short, fully unrolled sum keeps its one accumulator. The processor can overlap so short a
            // dependence chain with the surrounding work.
            Some(trips) if trips <= copies && (trips == 0 || !initial.is_empty()) => {
                self.emit_in_sequence(source, lower, trips, initial)
            }
            Some(trips) if trips <= copies => self.emit_jammed(source, lower, trips, &[]),
            _ if copies > 1 => {
                let end = main_loop_end(&mut self.rewriter.builder, lower, upper, step * copies);
                let carried = self.emit_main_loop(source, [lower, end], copies, initial);
                self.emit_plain_loop(ForOp { long_sum_threshold: None, ..source }, [end, upper], &carried)
            }
            _ => self.emit_plain_loop(source, [lower, upper], initial),
        };
        self.rewriter.set_each(&op.results, &results);
    }
}

impl<'a> Unroller<'a> {
    /// The total that `op` continues, if it is one scalar sum of floats on a CPU, and does not start afresh.
    fn running_total(&self, op: ForOp) -> Option<Value> {
        let (old, &[total]) = (self.rewriter.source, op.carried) else { return None };
        let is_a_sum = carried_reductions(old, op)?[0].reduction == Reduction::Sum;
        let is_scalar = old.ty(total).as_scalar().is_some_and(Scalar::is_float);
        (self.machine.is_a_real_cpu() && is_a_sum && is_scalar && old.constant(total).is_none())
            .then(|| self.rewriter.get(total))
    }

    /// Emits the loop `op` without unrolling, with these bounds and initial loop-carried values.
    fn emit_plain_loop(&mut self, op: ForOp, bounds: [Value; 2], initial: &[Value]) -> Values {
        let (index, current) = self.rewriter.builder.open_for(initial);
        let next = self.rewriter.inline(op.body, &[&[index], &current[..]].concat());
        self.rewriter.builder.close_for(bounds, initial, ForAttributes { unroll: 1, ..op.attributes() }, &next)
    }

    /// Emits the main loop, each iteration of which runs `copies` iterations of `op`. Returns the final loop-carried
    /// values, with the accumulators of each sum added together.
    fn emit_main_loop(&mut self, op: ForOp, bounds: [Value; 2], copies: i64, initial: &[Value]) -> Values {
        let reductions = carried_reductions(self.rewriter.source, op)
            .filter(|all| all.iter().all(|carried| !carried.is_conditional && carried.reduction != Reduction::Any));
        let is_jammed = reductions.is_some();
        let reduction = |position: usize| reductions.as_ref().map_or(Reduction::Sum, |all| all[position].reduction);
        let (builder, parts) = (&mut self.rewriter.builder, if is_jammed { copies as usize } else { 1 });
        let mut accumulators = Values::new();
        for (position, &first) in initial.iter().enumerate() {
            let ty = builder.ty(first).clone();
            accumulators.push(first);
            accumulators
                .extend((1..parts).map(|_| builder.number(reduction(position).identity(ty.element()), ty.clone())));
        }
        let (first, current) = builder.open_for(&accumulators);
        let next = if is_jammed {
            self.emit_jammed(op, first, copies, &current)
        } else {
            self.emit_in_sequence(op, first, copies, &current)
        };
        let attributes = ForAttributes { unroll: 1, lanes: 1, step: op.step * copies, ..op.attributes() };
        let builder = &mut self.rewriter.builder;
        let carried = builder.close_for(bounds, &accumulators, attributes, &next);
        carried
            .chunks(parts)
            .enumerate()
            .map(|(position, parts)| combine_in_pairs(builder, reduction(position), parts))
            .collect()
    }

    /// Emits `copies` iterations in sequence, starting where the induction variable is `first`. Each passes its
    /// loop-carried values to the next.
    fn emit_in_sequence(&mut self, op: ForOp, first: Value, copies: i64, initial: &[Value]) -> Values {
        (0..copies).fold(initial.into(), |carried: Values, copy| {
            let index = self.rewriter.builder.offset(first, copy * op.step);
            self.rewriter.inline(op.body, &[&[index], &carried[..]].concat())
        })
    }

    /// Emits `copies` iterations side by side, starting where the induction variable is `first`. `accumulators` and the
    /// result have `copies` consecutive values for each loop-carried sum.
    fn emit_jammed(&mut self, op: ForOp, first: Value, copies: i64, accumulators: &[Value]) -> Values {
        let indices: Values = (0..copies).map(|copy| self.rewriter.builder.offset(first, copy * op.step)).collect();
        let varying = Varying::new(self.rewriter.source, op.body);
        Jammer { rewriter: &mut self.rewriter, varying, copies: copies as usize }
            .inline(op.body, &[&indices, accumulators].concat())
    }
}

fn combine_in_pairs(builder: &mut Builder, reduction: Reduction, parts: &[Value]) -> Value {
    if let [only] = parts {
        return *only;
    }
    let (left, right) = parts.split_at(parts.len() / 2);
    let halves = [left, right].map(|half| combine_in_pairs(builder, reduction, half));
    builder.arith(Opcode::combining(reduction), &halves)
}

/// Rewrites a loop's body so that each varying value has one replacement for each copy, and each uniform value has a
/// single one.
struct Jammer<'r, 'a> {
    rewriter: &'r mut Rewriter<'a>,
    varying: Varying<'a>,
    copies: usize,
}

impl<'a> Rewrite<'a> for Jammer<'_, 'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        self.rewriter
    }

    fn new_types(&mut self, value: Value) -> Vec<Type> {
        vec![self.rewriter.source.ty(value).clone(); if self.varying.contains(value) { self.copies } else { 1 }]
    }

    fn passed(&mut self, source: Value, receiver: Option<Value>) -> Values {
        let copies = if receiver.is_some_and(|receiver| self.varying.contains(receiver)) { self.copies } else { 1 };
        self.rewriter.parts(source).iter().copied().cycle().take(copies).collect()
    }

    fn ops(&mut self, region: Region) {
        let old = self.rewriter.source;
        let mut pending = Vec::new();
        for op in old[region].ops.iter().map(|&op| &old[op]) {
            if self.varying.has_uniform_control(op) && self.varying.is_used_in(op) {
                self.emit_for_each_copy(&std::mem::take(&mut pending));
                self.copy(op);
            } else {
                pending.push(op);
            }
        }
        self.emit_for_each_copy(&pending);
    }
}

impl<'a> Jammer<'_, 'a> {
    /// Emits consecutive operations for every copy, and the uniform ones only once. It finishes one copy before it
    /// starts the next, which keeps few values live at a time.
    fn emit_for_each_copy(&mut self, ops: &[&'a OpData]) {
        let varies = |op: &OpData| self.varying.is_used_in(op) || self.varying.any(&op.results);
        let ops: Vec<(&OpData, bool)> = ops.iter().map(|&op| (op, varies(op))).collect();
        let mut clones_by_copy = vec![FxHashMap::default(); self.copies];
        for (copy, clones) in clones_by_copy.iter_mut().enumerate() {
            for &(op, varies) in &ops {
                match (varies, copy) {
                    (true, _) => self.duplicate(op, copy, clones),
                    (false, 0) => self.rewriter.copy(op),
                    (false, _) => {}
                }
            }
        }
        for &result in ops.iter().filter(|(_, varies)| *varies).flat_map(|(op, _)| &op.results) {
            self.rewriter.set_parts(result, clones_by_copy.iter().map(|clones| clones[&result]).collect());
        }
    }

    /// Clones `op` and its regions for the copy with the index `copy`. `clones` maps the source values that this copy
    /// has already cloned, and takes precedence over the rewriter's replacements.
    fn duplicate(&mut self, op: &OpData, copy: usize, clones: &mut FxHashMap<Value, Value>) {
        let old = self.rewriter.source;
        let lookup = |rewriter: &Rewriter, clones: &FxHashMap<Value, Value>, values: &[Value]| -> Values {
            let shared = |value: Value| rewriter.parts(value)[copy % rewriter.parts(value).len()];
            values.iter().map(|&value| clones.get(&value).copied().unwrap_or_else(|| shared(value))).collect()
        };
        let mut regions = Vec::new();
        for region in op.regions.iter().map(|&region| &old[region]) {
            self.rewriter.builder.open();
            clones
                .extend(region.params.iter().map(|&param| (param, self.rewriter.builder.param(old.ty(param).clone()))));
            region.ops.iter().for_each(|&inner| self.duplicate(&old[inner], copy, clones));
            let yields = lookup(self.rewriter, clones, &region.yields);
            regions.push(self.rewriter.builder.close(&yields));
        }
        let operands = lookup(self.rewriter, clones, &op.operands);
        let results = self.rewriter.builder.append(op.kind.clone(), &operands, &regions, &old.types(&op.results));
        clones.extend(op.results.iter().copied().zip(results));
    }
}
