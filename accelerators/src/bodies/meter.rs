//! Makes a body count its own time on a tile's processor, in a buffer of counters that becomes its last parameter.
//!
//! One worker runs the function. The tasks of a `loop.parallel` are dealt to all the workers, and the slowest sets the time.
//! A region that drives the matrix unit is the supervisor's, which takes one cycle for a slot.

use smallvec::smallvec;
use sparsec_dialects::{
    BufferAllocation, Builder, ClearOp, Diagnostic, ForOp, Function, MatmulOp, OpData, Opcode, Predicate, Region,
    Rewrite, Rewriter, Scalar, SortOp, Type, Value,
};

use super::counters::{Counter, Counters, TICKS_PER_CYCLE};
use super::slots::slots;
use crate::simulator::Processor;

/// Bounds on how often anything is counted at once and on what it costs each time, whose product cannot overflow.
const MAX_TIMES: i64 = 1 << 36;
const MAX_TICKS: f64 = (1 << 25) as f64;

pub fn run(function: &Function, processor: &Processor) -> Result<Function, Diagnostic> {
    let mut rewriter = Rewriter::new(function);
    rewriter.copy_params(function.params());
    let counters = Counters(rewriter.new.param(Type::Buffer(Scalar::Index)));
    let mut meter = Meter { rewriter, processor, counters, is_in_a_task: false, fault: None };
    meter.charge_once(meter.ticks(function.body));
    meter.ops(function.body);
    meter.fault.map_or(Ok(meter.rewriter.finish()), Err)
}

struct Meter<'a> {
    rewriter: Rewriter<'a>,
    processor: &'a Processor,
    counters: Counters,
    is_in_a_task: bool,
    fault: Option<Diagnostic>,
}

/// A count that may be anything, as one from 0 to [`MAX_TIMES`].
fn capped(builder: &mut Builder, count: Value) -> Value {
    let count = builder.by_constant(Opcode::Max, count, 0);
    builder.by_constant(Opcode::Min, count, MAX_TIMES)
}

impl<'a> Meter<'a> {
    fn slot_ticks(&self) -> f64 {
        self.processor.slot_cycles() * TICKS_PER_CYCLE as f64
    }

    fn ticks(&self, region: Region) -> f64 {
        let (old, mut is_supervised) = (self.rewriter.old, false);
        old.walk(region, &mut |op| is_supervised |= op.opcode == Opcode::Matmul);
        slots(old, region, self.processor) * if is_supervised { TICKS_PER_CYCLE as f64 } else { self.slot_ticks() }
    }

    fn charge(&mut self, times: Value, ticks: f64) {
        let builder = &mut self.rewriter.new;
        let cost = builder.by_constant(Opcode::Mul, times, ticks.clamp(1.0, MAX_TICKS).round() as i64);
        let (total, limit) =
            (self.counters.add(builder, Counter::Ticks, cost), self.counters.get(builder, Counter::TickLimit));
        let is_in_time = builder.compare(Predicate::LessOrEqual, total, limit);
        builder.require(is_in_time, "it runs past the limit on its slots, so it may never end", &[]);
    }

    fn charge_once(&mut self, ticks: f64) {
        let one = self.rewriter.new.index(1);
        self.charge(one, ticks);
    }

    /// Charges for storing `count` elements of `buffer`, this many times over.
    fn charge_stores(&mut self, count: Value, buffer: Value, times: f64) {
        let slots = self.rewriter.old.ty(buffer).element().bytes() as f64 / self.processor.store_bytes as f64;
        let count = capped(&mut self.rewriter.new, count);
        self.charge(count, slots * times * self.slot_ticks());
    }

    fn refuse(&mut self, op: &OpData, reason: &str) {
        self.fault.get_or_insert(Diagnostic::new(op.location, format!("`{}` {reason}", op.opcode.name())));
    }

    fn trips(&mut self, ForOp { lower, upper, step, .. }: ForOp) -> Value {
        let (bounds, builder) = (self.rewriter.get_each([lower, upper]), &mut self.rewriter.new);
        // Then neither the count of trips nor the loop's own counter can wrap.
        let [low, high] = [bounds[0], bounds[1]].map(|bound| {
            let bound = builder.by_constant(Opcode::Max, bound, -(1 << 61));
            builder.by_constant(Opcode::Min, bound, 1 << 61)
        });
        let kept =
            [builder.compare(Predicate::Equal, low, bounds[0]), builder.compare(Predicate::Equal, high, bounds[1])];
        let (are_kept, is_empty) =
            (builder.and(kept[0], kept[1]), builder.compare(Predicate::LessOrEqual, bounds[1], bounds[0]));
        let is_modest = builder.arith(Opcode::Or, &[are_kept, is_empty]);
        builder.require(is_modest, "out of range: a loop runs from {} to {}, past the limit of 2^61", &bounds);
        let length = builder.sub(high, low);
        let length = capped(builder, length);
        let padded = builder.offset(length, step - 1);
        builder.by_constant(Opcode::Div, padded, step)
    }

    fn matmul(&mut self, op: &OpData) {
        let MatmulOp { rows, columns, depth, a, b, c, unit_side: side } = op.cast();
        let [a, b, c] = [a, b, c].map(|matrix| self.rewriter.old.ty(matrix.buffer).element());
        let Some(mode) = self.processor.matrix_mode(a, c, side as u64).filter(|_| a == b && !self.is_in_a_task) else {
            return self.refuse(op, &format!("finds no matrix unit free for blocks of {side}, {a} times {b} into {c}"));
        };
        let [start, column] = self.processor.matrix_cycles(mode).map(|cycles| (cycles * TICKS_PER_CYCLE) as f64);
        let ([rows, columns, depth], builder) =
            (self.rewriter.get_each([rows, columns, depth]), &mut self.rewriter.new);
        let larger = builder.arith(Opcode::Max, &[rows, depth]);
        let fits = builder.compare_with(Predicate::LessOrEqual, larger, side);
        builder.require(fits, &format!("`loop.matmul` has a block of {{}}, but a side of {side}"), &[larger]);
        let (columns, workers) = (capped(builder, columns), self.processor.workers as i64);
        let padded = builder.offset(columns, workers - 1);
        let each = builder.by_constant(Opcode::Div, padded, workers);
        self.charge_once(start);
        self.charge(each, column);
    }

    /// Comparing and moving each entry about log2(count) times.
    fn sort(&mut self, op: &OpData) {
        let count = self.rewriter.get(op.cast::<SortOp>().count);
        let count = capped(&mut self.rewriter.new, count);
        let (header, left) = self.rewriter.new.open_while(&[count], |builder, left| {
            let one = builder.index(1);
            (builder.compare(Predicate::Less, one, left[0]), left.into())
        });
        self.charge(count, 2.0 * op.operands.len() as f64 * self.slot_ticks());
        let half = self.rewriter.new.by_constant(Opcode::ShiftRight, left[0], 1);
        self.rewriter.new.close_while(&[count], header, &[half]);
    }

    fn parallel(&mut self, op: &'a OpData) {
        if std::mem::replace(&mut self.is_in_a_task, true) {
            self.refuse(op, "cannot stand in another on a tile");
        }
        let (counters, builder) = (self.counters, &mut self.rewriter.new);
        let (before, zero) = (counters.get(builder, Counter::Ticks), builder.index(0));
        let workers = [0, self.processor.workers as i64].map(|bound| builder.index(Counter::Workers as i64 + bound));
        builder.for_each(workers, &[], |builder, at, _| {
            builder.store(zero, counters.0, at);
            smallvec![]
        });
        self.copy(op);
        self.is_in_a_task = false;
        let builder = &mut self.rewriter.new;
        let slowest = builder.for_each(workers, &[zero], |builder, at, slowest| {
            let own = builder.load(counters.0, at);
            smallvec![builder.arith(Opcode::Max, &[slowest[0], own])]
        });
        let total = builder.add(before, slowest[0]);
        counters.set(builder, Counter::Ticks, total);
        self.charge_once(self.processor.call_slots as f64 * self.slot_ticks());
    }

    /// Carries on the count of the worker that gets `task`. Returns where that count is kept.
    fn take_worker(&mut self, task: Value) -> Value {
        let (builder, workers) = (&mut self.rewriter.new, self.processor.workers as i64);
        let round = builder.by_constant(Opcode::Div, task, workers);
        let dealt = builder.by_constant(Opcode::Mul, round, workers);
        let worker = builder.sub(task, dealt);
        let at = builder.offset(worker, Counter::Workers as i64);
        let so_far = builder.load(self.counters.0, at);
        self.counters.set(builder, Counter::Ticks, so_far);
        at
    }
}

impl<'a> Rewrite<'a> for Meter<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let is_on_vectors = op.results.first().is_some_and(|&result| self.rewriter.old.ty(result).lanes() > 1);
        match op.opcode {
            Opcode::Parallel => return self.parallel(op),
            // Counted ahead, its trips add nothing to the loop itself.
            Opcode::For => {
                let source: ForOp = op.cast();
                let trips = self.trips(source);
                self.charge(trips, self.ticks(source.body).max(TICKS_PER_CYCLE as f64));
            }
            Opcode::Matmul => self.matmul(op),
            Opcode::Sort => self.sort(op),
            _ if let Some(ClearOp { buffer, count }) = op.dyn_cast() => {
                self.charge_stores(self.rewriter.get(count), buffer, 1.0)
            }
            _ if let Some(BufferAllocation { replaced, sizes, is_zeroed, .. }) = op.dyn_cast()
                && (replaced.is_some() || is_zeroed) =>
            {
                let sizes = self.rewriter.all(sizes);
                let builder = &mut self.rewriter.new;
                let count = sizes.into_iter().fold(builder.index(1), |count, size| builder.mul(count, size));
                self.charge_stores(count, op.results[0], 1.0);
            }
            Opcode::Launch => self.refuse(op, "cannot run on a tile; `loop.parallel` shares work among its workers"),
            opcode if opcode.name().starts_with("gpu.") => self.refuse(op, "cannot run on a tile"),
            Opcode::Exp | Opcode::Log | Opcode::Tanh | Opcode::Pow if is_on_vectors => {
                self.refuse(op, "takes only scalars on a tile")
            }
            _ => {}
        }
        self.copy(op);
    }

    fn copy_region(&mut self, op: &'a OpData, number: usize) -> Region {
        let (old, region) = (self.rewriter.old, op.regions[number]);
        self.rewriter.new.open();
        self.copy_params(&old[region].params);
        let worker =
            (op.opcode == Opcode::Parallel).then(|| self.take_worker(self.rewriter.get(old[region].params[0])));
        let least = if op.opcode == Opcode::While { self.slot_ticks() } else { 0.0 };
        let ticks = self.ticks(region).max(least);
        if op.opcode != Opcode::For && ticks > 0.0 {
            self.charge_once(ticks);
        }
        self.ops(region);
        let yields = self.rewriter.all(&old[region].yields);
        if let Some(at) = worker {
            for (piece, own) in yields.chunks(3).zip(old[region].yields.chunks(3)) {
                let length = self.rewriter.new.sub(piece[2], piece[1]);
                self.charge_stores(length, own[0], 2.0);
            }
            let ticks = self.counters.get(&mut self.rewriter.new, Counter::Ticks);
            self.rewriter.new.store(ticks, self.counters.0, at);
        }
        self.rewriter.new.close(&yields)
    }
}
