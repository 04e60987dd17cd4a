//! Register tiling: runs several iterations of each `loop.for` that asks to `unroll` side by side.
//!
//! Inner loops that every copy would run alike are *jammed* into one, which carries each copy's sums. What does not
//! depend on the unrolled index, such as a load of the other operand, is done once for all copies. The loop's own sums
//! get an accumulator for each copy. Leftover iterations run one at a time.

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    Builder, ForAttributes, ForOp, Function, OpData, OpKind, Opcode, Region, Rewrite, Rewriter, Type, Value, Values,
};

use super::dependence::{Varying, carries_only_sums};
use super::trip_count::{trip_count, whole_steps_end};

/// The most operations that the copies of one loop may come to.
const BUDGET: usize = 4096;

/// Inner loops go first, a level in each round, so that an outer loop jams what they have become.
pub fn run(function: &Function) -> Function {
    let mut function = function.clone();
    while asks_to_unroll(&function, function.body) {
        let mut pass = Unroller { rewriter: Rewriter::new(&function) };
        pass.body();
        function = pass.rewriter.finish();
    }
    function
}

fn asks_to_unroll(function: &Function, region: Region) -> bool {
    let mut asks = false;
    function.walk(region, &mut |op| asks |= matches!(op.kind, OpKind::For { unroll: 2.., .. }));
    asks
}

struct Unroller<'a> {
    rewriter: Rewriter<'a>,
}

impl<'a> Rewrite<'a> for Unroller<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let old = self.rewriter.old;
        let Some(source) =
            op.dyn_cast::<ForOp>().filter(|source| source.unroll > 1 && !asks_to_unroll(old, source.body))
        else {
            return self.copy(op);
        };
        let ([low, high], step) = (self.rewriter.get_each([source.lower, source.upper]), source.step);
        let initial = &self.rewriter.all(source.carried);
        let mut size = 1;
        old.walk(source.body, &mut |_| size += 1);
        let copies = source.unroll.min((BUDGET / size).max(1) as i64);
        let results = match trip_count(self.rewriter.new.function(), low, high, step) {
            // A short chain needs no more accumulators: the processor overlaps it with the work around it.
            Some(trips) if trips <= copies && (trips == 0 || !initial.is_empty()) => {
                self.chain(source, low, trips, initial)
            }
            Some(trips) if trips <= copies => self.jam(source, low, trips, &[]),
            _ if copies > 1 => {
                let end = whole_steps_end(&mut self.rewriter.new, low, high, step * copies);
                let carried = self.tiles(source, [low, end], copies, initial);
                self.plain_loop(ForOp { long_sum_threshold: None, ..source }, [end, high], &carried)
            }
            _ => self.plain_loop(source, [low, high], initial),
        };
        self.rewriter.set_each(&op.results, &results);
    }
}

impl<'a> Unroller<'a> {
    fn plain_loop(&mut self, op: ForOp, bounds: [Value; 2], initial: &[Value]) -> Values {
        let (index, current) = self.rewriter.new.open_for(initial);
        let next = self.rewriter.inline(op.body, &[&[index], &current[..]].concat());
        self.rewriter.new.close_for(bounds, initial, ForAttributes { unroll: 1, ..op.attributes() }, &next)
    }

    /// The loop over whole tiles. Returns what it carries.
    fn tiles(&mut self, op: ForOp, bounds: [Value; 2], copies: i64, initial: &[Value]) -> Values {
        let is_jammed = carries_only_sums(self.rewriter.old, op);
        let (builder, parts) = (&mut self.rewriter.new, if is_jammed { copies as usize } else { 1 });
        let mut accumulators = Values::new();
        for &first in initial {
            accumulators.push(first);
            accumulators.extend((1..parts).map(|_| builder.constant(0, builder.ty(first).clone())));
        }
        let (first, current) = builder.open_for(&accumulators);
        let next =
            if is_jammed { self.jam(op, first, copies, &current) } else { self.chain(op, first, copies, &current) };
        let attributes = ForAttributes { unroll: 1, lanes: 1, step: op.step * copies, ..op.attributes() };
        let builder = &mut self.rewriter.new;
        let carried = builder.close_for(bounds, &accumulators, attributes, &next);
        carried.chunks(parts).map(|parts| add_in_pairs(builder, parts)).collect()
    }

    /// `copies` iterations from the index `first`, one after another.
    fn chain(&mut self, op: ForOp, first: Value, copies: i64, initial: &[Value]) -> Values {
        (0..copies).fold(initial.into(), |carried: Values, copy| {
            let index = self.rewriter.new.offset(first, copy * op.step);
            self.rewriter.inline(op.body, &[&[index], &carried[..]].concat())
        })
    }

    /// One tile: `copies` iterations from the index `first`. Each sum has that many `accumulators` in a row.
    fn jam(&mut self, op: ForOp, first: Value, copies: i64, accumulators: &[Value]) -> Values {
        let indices: Values = (0..copies).map(|copy| self.rewriter.new.offset(first, copy * op.step)).collect();
        let varying = Varying::new(self.rewriter.old, op.body);
        Jammer { rewriter: &mut self.rewriter, varying, copies: copies as usize }
            .inline(op.body, &[&indices, accumulators].concat())
    }
}

fn add_in_pairs(builder: &mut Builder, parts: &[Value]) -> Value {
    if let [only] = parts {
        return *only;
    }
    let (left, right) = parts.split_at(parts.len() / 2);
    let halves = [add_in_pairs(builder, left), add_in_pairs(builder, right)];
    builder.arith(Opcode::Add, &halves)
}

/// Copies a body so that each varying value has a part for each copy.
struct Jammer<'r, 'a> {
    rewriter: &'r mut Rewriter<'a>,
    varying: Varying<'a>,
    copies: usize,
}

impl<'a> Rewrite<'a> for Jammer<'_, 'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        self.rewriter
    }

    fn new_types(&mut self, old: Value) -> Vec<Type> {
        vec![self.rewriter.old.ty(old).clone(); if self.varying.contains(old) { self.copies } else { 1 }]
    }

    fn passed(&mut self, source: Value, receiver: Option<Value>) -> Values {
        let copies = if receiver.is_some_and(|receiver| self.varying.contains(receiver)) { self.copies } else { 1 };
        self.rewriter.parts(source).iter().copied().cycle().take(copies).collect()
    }

    fn ops(&mut self, region: Region) {
        let old = self.rewriter.old;
        let mut run = Vec::new();
        for op in old[region].ops.iter().map(|&op| &old[op]) {
            if self.varying.has_uniform_control(op) && self.varying.reaches(op) {
                self.repeat(&std::mem::take(&mut run));
                self.copy(op);
            } else {
                run.push(op);
            }
        }
        self.repeat(&run);
    }
}

impl<'a> Jammer<'_, 'a> {
    /// Emits a run of operations one whole copy after another, which keeps few values live at a time.
    fn repeat(&mut self, run: &[&'a OpData]) {
        let varies = |op: &OpData| self.varying.reaches(op) || self.varying.any(&op.results);
        let run: Vec<(&OpData, bool)> = run.iter().map(|&op| (op, varies(op))).collect();
        let mut made = vec![FxHashMap::default(); self.copies];
        for (copy, own) in made.iter_mut().enumerate() {
            for &(op, varies) in &run {
                match (varies, copy) {
                    (true, _) => self.duplicate(op, copy, own),
                    (false, 0) => self.rewriter.copy(op),
                    (false, _) => {}
                }
            }
        }
        for &result in run.iter().filter(|(_, varies)| *varies).flat_map(|(op, _)| &op.results) {
            self.rewriter.set_parts(result, made.iter().map(|own| own[&result]).collect());
        }
    }

    /// Copies `op` and all inside it for one copy, whose `own` values come before the shared ones.
    fn duplicate(&mut self, op: &OpData, copy: usize, own: &mut FxHashMap<Value, Value>) {
        let old = self.rewriter.old;
        let lookup = |rewriter: &Rewriter, own: &FxHashMap<Value, Value>, values: &[Value]| -> Values {
            let shared = |value: Value| rewriter.parts(value)[copy % rewriter.parts(value).len()];
            values.iter().map(|&value| own.get(&value).copied().unwrap_or_else(|| shared(value))).collect()
        };
        let mut regions = Vec::new();
        for region in op.regions.iter().map(|&region| &old[region]) {
            self.rewriter.new.open();
            own.extend(region.params.iter().map(|&param| (param, self.rewriter.new.param(old.ty(param).clone()))));
            region.ops.iter().for_each(|&inner| self.duplicate(&old[inner], copy, own));
            let yields = lookup(self.rewriter, own, &region.yields);
            regions.push(self.rewriter.new.close(&yields));
        }
        let operands = lookup(self.rewriter, own, &op.operands);
        let results = self.rewriter.new.append(op.kind.clone(), &operands, &regions, &old.types(&op.results));
        own.extend(op.results.iter().copied().zip(results));
    }
}
