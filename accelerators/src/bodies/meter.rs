//! Makes a body count the time that it would take on a tile, in a buffer of counters that becomes its last parameter.
//! The time then follows what the body really executes, such as the lengths of sparse rows.
//!
//! ```text
//! for i in lower..upper { ... }     becomes     ticks += (upper - lower) * ticks of one iteration
//!                                               require ticks <= limit
//!                                               for i in lower..upper { ... }
//! ```
//!
//! One worker runs the function. The tasks of a `loop.parallel` go to all the workers in rotation, and the slowest
//! worker sets the time. A region that drives the matrix unit runs on the tile's supervisor thread, whose slots last
//! one cycle.

use smallvec::smallvec;
use sparsec_dialects::{
    BufferAllocation, Builder, ClearOp, Diagnostic, ForOp, Function, MatmulOp, OpData, Opcode, Predicate, Region,
    Rewrite, Rewriter, Scalar, SortOp, Type, Value,
};

use super::counters::{BodyCounter, Counters, TICKS_PER_CYCLE};
use super::slots::region_slots;
use crate::simulator::Processor;

/// The most repetitions in one charge.
const MAX_TIMES: i64 = 1 << 36;

/// The most ticks for each repetition in a charge. Its product with [`MAX_TIMES`] cannot overflow.
const MAX_TICKS: f64 = (1 << 25) as f64;

/// Returns `function` with the counting added. Fails if it has an operation that a tile cannot run.
pub fn run(function: &Function, processor: &Processor) -> Result<Function, Diagnostic> {
    let mut rewriter = Rewriter::new(function);
    rewriter.copy_params(function.params());
    let counters = Counters(rewriter.builder.param(Type::Buffer(Scalar::Index)));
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
    /// The error for the first operation that a tile cannot run.
    fault: Option<Diagnostic>,
}

/// Clamps `count` to the range from 0 to [`MAX_TIMES`].
fn clamp_count(builder: &mut Builder, count: Value) -> Value {
    let count = builder.by_constant(Opcode::Max, count, 0);
    builder.by_constant(Opcode::Min, count, MAX_TIMES)
}

impl<'a> Meter<'a> {
    fn slot_ticks(&self) -> f64 {
        self.processor.slot_cycles() * TICKS_PER_CYCLE as f64
    }

    /// The ticks for one execution of the operations directly in `region`.
    fn ticks(&self, region: Region) -> f64 {
        let (old, mut is_supervised) = (self.rewriter.source, false);
        old.walk(region, &mut |op| is_supervised |= op.opcode == Opcode::Matmul);
        region_slots(old, region, self.processor)
            * if is_supervised { TICKS_PER_CYCLE as f64 } else { self.slot_ticks() }
    }

    /// Emits code that adds `times * ticks` to the body's time, and stops the body if that passes the limit.
    fn charge(&mut self, times: Value, ticks: f64) {
        let builder = &mut self.rewriter.builder;
        let cost = builder.by_constant(Opcode::Mul, times, ticks.clamp(1.0, MAX_TICKS).round() as i64);
        let (total, limit) =
            (self.counters.add(builder, BodyCounter::Ticks, cost), self.counters.get(builder, BodyCounter::TickLimit));
        let is_in_time = builder.compare(Predicate::LessOrEqual, total, limit);
        builder.require(is_in_time, "it runs past the limit on its slots, so it may never end", &[]);
    }

    fn charge_once(&mut self, ticks: f64) {
        let one = self.rewriter.builder.index(1);
        self.charge(one, ticks);
    }

    /// Charges for storing `count` elements of `buffer`, each of them `times` times.
    fn charge_stores(&mut self, count: Value, buffer: Value, times: f64) {
        let slots = self.rewriter.source.ty(buffer).element().bytes() as f64 / self.processor.store_bytes as f64;
        let count = clamp_count(&mut self.rewriter.builder, count);
        self.charge(count, slots * times * self.slot_ticks());
    }

    fn refuse(&mut self, op: &OpData, reason: &str) {
        self.fault.get_or_insert(Diagnostic::unsupported(op.location, format!("`{}` {reason}", op.opcode.name())));
    }

    /// Emits the loop's trip count, and a check that its bounds are within 2^61 of zero.
    fn trip_count(&mut self, ForOp { lower, upper, step, .. }: ForOp) -> Value {
        let (bounds, builder) = (self.rewriter.get_each([lower, upper]), &mut self.rewriter.builder);
        // Within these bounds, neither the trip count nor the induction variable can overflow.
        let [clamped_lower, clamped_upper] = [bounds[0], bounds[1]].map(|bound| {
            let bound = builder.by_constant(Opcode::Max, bound, -(1 << 61));
            builder.by_constant(Opcode::Min, bound, 1 << 61)
        });
        let unchanged = [
            builder.compare(Predicate::Equal, clamped_lower, bounds[0]),
            builder.compare(Predicate::Equal, clamped_upper, bounds[1]),
        ];
        let (are_in_range, is_empty) =
            (builder.and(unchanged[0], unchanged[1]), builder.compare(Predicate::LessOrEqual, bounds[1], bounds[0]));
        let is_allowed = builder.arith(Opcode::Or, &[are_in_range, is_empty]);
        builder.require(is_allowed, "out of range: a loop runs from {} to {}, past the limit of 2^61", &bounds);
        let length = builder.sub(clamped_upper, clamped_lower);
        let length = clamp_count(builder, length);
        let padded = builder.offset(length, step - 1);
        builder.by_constant(Opcode::Div, padded, step)
    }

    fn charge_matmul(&mut self, op: &OpData) {
        let MatmulOp { rows, columns, depth, a, b, c, unit_side: side } = op.cast();
        let [a, b, c] = [a, b, c].map(|matrix| self.rewriter.source.ty(matrix.buffer).element());
        let Some(mode) = self.processor.matrix_mode(a, c, side as u64).filter(|_| a == b && !self.is_in_a_task) else {
            return self.refuse(op, &format!("finds no matrix unit free for blocks of {side}, {a} times {b} into {c}"));
        };
        let [start_ticks, column_ticks] =
            self.processor.matrix_cycles(mode).map(|cycles| (cycles * TICKS_PER_CYCLE) as f64);
        let ([rows, columns, depth], builder) =
            (self.rewriter.get_each([rows, columns, depth]), &mut self.rewriter.builder);
        let larger = builder.arith(Opcode::Max, &[rows, depth]);
        let fits = builder.compare_with(Predicate::LessOrEqual, larger, side);
        builder.require(fits, &format!("`loop.matmul` has a block of {{}}, but a side of {side}"), &[larger]);
        let (columns, workers) = (clamp_count(builder, columns), self.processor.workers as i64);
        let padded = builder.offset(columns, workers - 1);
        let columns_per_worker = builder.by_constant(Opcode::Div, padded, workers);
        self.charge_once(start_ticks);
        self.charge(columns_per_worker, column_ticks);
    }

    /// Charges for a sort, which compares and moves each entry about log2(count) times.
    fn charge_sort(&mut self, op: &OpData) {
        let count = self.rewriter.get(op.cast::<SortOp>().count);
        let count = clamp_count(&mut self.rewriter.builder, count);
        let (header, remaining) = self.rewriter.builder.open_while(&[count], |builder, remaining| {
            let one = builder.index(1);
            (builder.compare(Predicate::Less, one, remaining[0]), remaining.into())
        });
        self.charge(count, 2.0 * op.operands.len() as f64 * self.slot_ticks());
        let half = self.rewriter.builder.by_constant(Opcode::ShiftRight, remaining[0], 1);
        self.rewriter.builder.close_while(&[count], header, &[half]);
    }

    /// Copies a `loop.parallel`, with a separate count for each worker, and charges the time of the slowest.
    fn parallel(&mut self, op: &'a OpData) {
        if std::mem::replace(&mut self.is_in_a_task, true) {
            self.refuse(op, "cannot stand in another on a tile");
        }
        let (counters, builder) = (self.counters, &mut self.rewriter.builder);
        let (before, zero) = (counters.get(builder, BodyCounter::Ticks), builder.index(0));
        let workers =
            [0, self.processor.workers as i64].map(|bound| builder.index(BodyCounter::Workers as i64 + bound));
        builder.for_each(workers, &[], |builder, position, _| {
            builder.store(zero, counters.0, position);
            smallvec![]
        });
        self.copy(op);
        self.is_in_a_task = false;
        let builder = &mut self.rewriter.builder;
        let slowest = builder.for_each(workers, &[zero], |builder, position, slowest| {
            let worker_ticks = builder.load(counters.0, position);
            smallvec![builder.arith(Opcode::Max, &[slowest[0], worker_ticks])]
        });
        let total = builder.add(before, slowest[0]);
        counters.set(builder, BodyCounter::Ticks, total);
        self.charge_once(self.processor.call_slots as f64 * self.slot_ticks());
    }

    /// Switches the running count to that of the worker that gets `task`. Returns the position of that worker's count
    /// among the counters, where the task must store it back.
    fn switch_to_worker(&mut self, task: Value) -> Value {
        let (builder, workers) = (&mut self.rewriter.builder, self.processor.workers as i64);
        let round = builder.by_constant(Opcode::Div, task, workers);
        let round_start = builder.by_constant(Opcode::Mul, round, workers);
        let worker = builder.sub(task, round_start);
        let position = builder.offset(worker, BodyCounter::Workers as i64);
        let worker_ticks = builder.load(self.counters.0, position);
        self.counters.set(builder, BodyCounter::Ticks, worker_ticks);
        position
    }
}

impl<'a> Rewrite<'a> for Meter<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let is_on_vectors = op.results.first().is_some_and(|&result| self.rewriter.source.ty(result).lanes() > 1);
        match op.opcode {
            Opcode::Parallel => return self.parallel(op),
            // All iterations are charged before the loop, so that the counting does not slow the loop itself.
            Opcode::For => {
                let source: ForOp = op.cast();
                let trips = self.trip_count(source);
                self.charge(trips, self.ticks(source.body).max(TICKS_PER_CYCLE as f64));
            }
            Opcode::Matmul => self.charge_matmul(op),
            Opcode::Sort => self.charge_sort(op),
            _ if let Some(ClearOp { buffer, count }) = op.dyn_cast() => {
                self.charge_stores(self.rewriter.get(count), buffer, 1.0)
            }
            _ if let Some(BufferAllocation { replaced, sizes, is_zeroed, .. }) = op.dyn_cast()
                && (replaced.is_some() || is_zeroed) =>
            {
                let sizes = self.rewriter.all(sizes);
                let builder = &mut self.rewriter.builder;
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

    fn copy_region(&mut self, op: &'a OpData, region_index: usize) -> Region {
        let (old, region) = (self.rewriter.source, op.regions[region_index]);
        self.rewriter.builder.open();
        self.copy_params(&old[region].params);
        let worker =
            (op.opcode == Opcode::Parallel).then(|| self.switch_to_worker(self.rewriter.get(old[region].params[0])));
        let min_ticks = if op.opcode == Opcode::While { self.slot_ticks() } else { 0.0 };
        let ticks = self.ticks(region).max(min_ticks);
        if op.opcode != Opcode::For && ticks > 0.0 {
            self.charge_once(ticks);
        }
        self.ops(region);
        let yields = self.rewriter.all(&old[region].yields);
        if let Some(position) = worker {
            // A task yields each piece of a result as a buffer, a start and an end. Joining them costs a copy.
            for (piece, old_piece) in yields.chunks(3).zip(old[region].yields.chunks(3)) {
                let length = self.rewriter.builder.sub(piece[2], piece[1]);
                self.charge_stores(length, old_piece[0], 2.0);
            }
            let ticks = self.counters.get(&mut self.rewriter.builder, BodyCounter::Ticks);
            self.rewriter.builder.store(ticks, self.counters.0, position);
        }
        self.rewriter.builder.close(&yields)
    }
}
