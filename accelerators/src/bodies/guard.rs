//! Makes any verified and metered body safe to run as machine code, even one that a user has edited.
//!
//! Each buffer, apart from the counters, becomes three values: its address, how many elements may be read there, and
//! how many may be written.
//!
//! ```text
//! v = load x[i]     becomes     require 0 <= i < x_readable
//!                               v = load x_address[i]
//! ```
//!
//! The invariant is that this many elements exist at the address, initialised, until the call ends. To keep it, every
//! access is checked, every allocation is zeroed and checked against the tile's free memory, nothing is really freed or
//! moved, and the tasks of a `loop.parallel` run one after another.

use smallvec::smallvec;
use sparsec_dialects::{
    AllocateOp, BufferAllocation, Builder, ClearOp, ForAttributes, ForOp, FreeOp, Function, FunctionAttributes,
    MatmulOp, MemoryAccess, OpData, Opcode, ParallelOp, Predicate, Rewrite, Rewriter, Scalar, SortOp, StridedMatrix,
    Type, Value, Values,
};

use super::counters::{BodyCounter, Counters};
use super::races::{self, RaceCheck};
use crate::simulator::MORE_ROOM;

/// A bound on the elements of a buffer. No tile holds more, and the product of two such lengths fits an `index`.
const MAX_LENGTH: i64 = (1 << 31) - 1;

/// The most bytes that one call of a body may allocate in all. The host must hold them all, since nothing is freed
/// until the call ends.
const MAX_ALLOCATED: i64 = 1 << 31;

/// Returns the metered `function` with its checks added. `find_races` also checks for races between the tasks of a
/// `loop.parallel`, which makes their accesses several times slower.
pub fn run(function: &Function, find_races: bool) -> Function {
    let (&counters, params) = function.params().split_last().expect("it is metered");
    let mut guard = Guard { rewriter: Rewriter::new(function), counters, find_races, race_check: None };
    guard.body();
    let mut yields = Vec::new();
    for (result_index, &result) in function.results().iter().enumerate() {
        let ([address, length, _], counters) = (guard.buffer(result), guard.rewriter.get(counters));
        let position = guard.rewriter.builder.index((BodyCounter::Lengths as usize + result_index) as i64);
        guard.rewriter.builder.store(length, counters, position);
        yields.push(address);
    }
    let written = params.last().into_iter().chain([&counters]).map(|&param| guard.rewriter.parts(param)[0]);
    let new_params = guard.rewriter.builder.function().params();
    let written: Vec<usize> =
        written.filter_map(|address| new_params.iter().position(|&param| param == address)).collect();
    let mut guarded = guard.rewriter.finish_with(&yields);
    guarded.attributes = FunctionAttributes { inout_params: written, ..FunctionAttributes::default() };
    guarded
}

#[derive(Clone, Copy, PartialEq)]
enum BodyBufferUse {
    Read,
    Write,
}

struct Guard<'a> {
    rewriter: Rewriter<'a>,
    counters: Value,
    find_races: bool,
    /// The race check, while the body of a `loop.parallel` is being rewritten.
    race_check: Option<RaceCheck>,
}

/// Emits the test `0 <= index < end`, as one unsigned comparison. `end` must not be negative.
fn is_below(builder: &mut Builder, index: Value, end: Value) -> Value {
    let [index, end] = [index, end].map(|value| builder.cast(value, Scalar::U64));
    builder.compare(Predicate::Less, index, end)
}

fn zeros(builder: &mut Builder, length: Value, ty: &Type) -> Value {
    builder.value(AllocateOp::zeroed(&[length]), ty.clone())
}

/// Emits a loop that copies the elements of `source` in `range` to `destination`, from position `start` on.
fn copy_elements(builder: &mut Builder, source: Value, range: [Value; 2], destination: Value, start: Value) {
    let shift = builder.sub(start, range[0]);
    builder.for_each(range, &[], |builder, position, _| {
        let (element, target) = (builder.load(source, position), builder.add(position, shift));
        builder.store(element, destination, target);
        smallvec![]
    });
}

impl<'a> Guard<'a> {
    /// The address, the readable length and the writable length that replace the buffer `old`.
    fn buffer(&self, old: Value) -> [Value; 3] {
        self.rewriter.parts(old).try_into().expect("a buffer has three parts")
    }

    /// Emits a check that `count` elements of `buffer`, from `first` on, may be read or written. Returns the address.
    fn check_range(&mut self, op: &OpData, buffer: Value, [first, count]: [Value; 2], usage: BodyBufferUse) -> Value {
        let writes = usage == BodyBufferUse::Write;
        let ([address, readable, writable], builder) = (self.buffer(buffer), &mut self.rewriter.builder);
        let length = if writes { writable } else { readable };
        let spare = builder.sub(length, count);
        let end = builder.offset(spare, 1);
        let end = builder.by_constant(Opcode::Max, end, 0);
        let mut fits = is_below(builder, first, end);
        // Unless the count is a positive constant, refuse a negative or excessive one, and allow 0 at any position.
        if builder.function().integer_constant(count).is_none_or(|count| count <= 0) {
            let (is_empty, is_not_negative) = (
                builder.compare_with(Predicate::Equal, count, 0),
                builder.compare(Predicate::LessOrEqual, spare, length),
            );
            let is_within_length = builder.compare(Predicate::LessOrEqual, count, length);
            fits = [is_not_negative, is_within_length]
                .into_iter()
                .fold(fits, |conjunction, condition| builder.and(conjunction, condition));
            fits = builder.arith(Opcode::Or, &[fits, is_empty]);
        }
        let (name, verb) = (
            self.rewriter.source[buffer].name.as_deref().unwrap_or("a buffer"),
            if writes { "written" } else { "read" },
        );
        let message = format!(
            "out of range: `{}` reaches {{}} elements from {{}} on in `{name}`, of which {{}} can be {verb}",
            op.opcode.name()
        );
        builder.require(fits, &message, &[count, first, length]);
        address
    }

    fn access(&mut self, op: &OpData) {
        let (old, access) = (self.rewriter.source, op.cast::<MemoryAccess>());
        let (lanes, is_a_store) = (old.ty(op.accessed_value()).lanes(), access.stored.is_some());
        let (index, active_lanes) =
            (self.rewriter.get(access.index), access.active_lanes.map(|count| self.rewriter.get(count)));
        let builder = &mut self.rewriter.builder;
        let span = match (op.opcode, active_lanes) {
            (Opcode::LoadWord, _) => [builder.by_constant(Opcode::Mul, index, 8), builder.index(8)],
            (_, count) => {
                let all_lanes = builder.index(lanes.into());
                let count = count.map_or(all_lanes, |count| {
                    let count = builder.by_constant(Opcode::Max, count, 0);
                    builder.arith(Opcode::Min, &[count, all_lanes])
                });
                [builder.offset(index, access.offset), count]
            }
        };
        // A back end may truncate a count of lanes to fewer bits, so pass it the clamped count that is checked.
        let active_lanes = active_lanes.map(|_| span[1]);
        let usage = if is_a_store { BodyBufferUse::Write } else { BodyBufferUse::Read };
        let buffer = self.check_range(op, access.buffer, span, usage);
        if let Some(race_check) = &self.race_check {
            race_check.check(&mut self.rewriter, access.buffer, span, is_a_store);
        }
        let stored = access.stored.map(|value| self.rewriter.get(value));
        let guarded = MemoryAccess { stored, buffer, index, active_lanes, is_streaming: false, ..access };
        let results = self.rewriter.builder.op(guarded, &old.types(&op.results));
        self.rewriter.set_each(&op.results, &results);
    }

    fn matmul(&mut self, op: &OpData) {
        let MatmulOp { rows, columns, depth, a, b, c, unit_side } = op.cast();
        let sizes = self
            .rewriter
            .get_each([rows, columns, depth])
            .map(|size| self.rewriter.builder.by_constant(Opcode::Max, size, 0));
        // Each matrix, with the positions in `sizes` of its height and width.
        let matrices =
            [(a, [0, 2], BodyBufferUse::Read), (b, [2, 1], BodyBufferUse::Read), (c, [0, 1], BodyBufferUse::Write)];
        let [a, b, c] = matrices.map(|(matrix, along, usage)| {
            let [start, row_stride, column_stride] =
                self.rewriter.get_each([matrix.start, matrix.row_stride, matrix.column_stride]);
            let builder = &mut self.rewriter.builder;
            let (mut count, limit) = (builder.index(1), builder.index(MAX_LENGTH));
            for (stride, size) in [row_stride, column_stride].into_iter().zip(along.map(|position| sizes[position])) {
                let fit = [stride, size].map(|value| is_below(builder, value, limit));
                let fit = builder.and(fit[0], fit[1]);
                builder.require(
                    fit,
                    "out of range: `loop.matmul` has a size of {} and a stride of {}",
                    &[size, stride],
                );
                let last = builder.offset(size, -1);
                let last_offset = builder.mul(last, stride);
                count = builder.add(count, last_offset);
            }
            let least = builder.arith(Opcode::Min, &along.map(|position| sizes[position]));
            let (is_empty, zero) = (builder.compare_with(Predicate::Equal, least, 0), builder.index(0));
            let count = builder.select(is_empty, zero, count);
            let buffer = self.check_range(op, matrix.buffer, [start, count], usage);
            StridedMatrix { buffer, start, row_stride, column_stride }
        });
        let [rows, columns, depth] = sizes;
        self.rewriter.builder.effect(MatmulOp { rows, columns, depth, a, b, c, unit_side });
    }

    /// Adds `length` elements of `ty` to the tile's live bytes, or subtracts them if `sign` is -1. Emits a check that
    /// the total stays between 0 and the tile's free memory.
    fn track_live_bytes(&mut self, length: Value, ty: &Type, sign: i64) {
        let (counters, builder) = (Counters(self.rewriter.get(self.counters)), &mut self.rewriter.builder);
        let bytes = builder.by_constant(Opcode::Mul, length, sign * ty.element().bytes() as i64);
        let (live, peak, room) = (
            counters.add(builder, BodyCounter::Live, bytes),
            counters.get(builder, BodyCounter::Peak),
            counters.get(builder, BodyCounter::Room),
        );
        let (peak, fits) =
            (builder.arith(Opcode::Max, &[peak, live]), builder.compare(Predicate::LessOrEqual, live, room));
        counters.set(builder, BodyCounter::Peak, peak);
        let message = format!("memory overflow: it allocates {{}} bytes, but {{}} of the tile's are left; {MORE_ROOM}");
        builder.require(fits, &message, &[live, room]);
        if sign < 0 {
            let is_negative = builder.compare_with(Predicate::Less, live, 0);
            let is_sound = builder.arith(Opcode::Not, &[is_negative]);
            builder.require(is_sound, "it frees more than it has allocated", &[]);
        }
    }

    /// Adds `length` elements of `ty` to the bytes that the host really holds, and checks [`MAX_ALLOCATED`].
    fn count_allocated(&mut self, length: Value, ty: &Type) {
        let (counters, builder) = (Counters(self.rewriter.get(self.counters)), &mut self.rewriter.builder);
        let bytes = builder.by_constant(Opcode::Mul, length, ty.element().bytes() as i64);
        let total = counters.add(builder, BodyCounter::Allocated, bytes);
        let is_within_limit = builder.compare_with(Predicate::LessOrEqual, total, MAX_ALLOCATED);
        builder.require(is_within_limit, "it allocates more than the limit of 2^31 bytes in all", &[]);
    }

    /// Allocates a guarded buffer of `length` zeros. If it replaces a buffer, it starts with as many of that buffer's
    /// elements as fit.
    fn allocate(&mut self, length: Value, ty: &Type, replaced: Option<[Value; 3]>) -> [Value; 3] {
        if let Some([_, old_length, _]) = replaced {
            self.track_live_bytes(old_length, ty, -1);
        }
        self.track_live_bytes(length, ty, 1);
        self.count_allocated(length, ty);
        let builder = &mut self.rewriter.builder;
        let address = zeros(builder, length, ty);
        if let Some([source, old_length, _]) = replaced {
            let (zero, count) = (builder.index(0), builder.arith(Opcode::Min, &[old_length, length]));
            copy_elements(builder, source, [zero, count], address, zero);
        }
        [address, length, length]
    }

    fn allocation(&mut self, op: &OpData) {
        let BufferAllocation { replaced, sizes, extra, .. } = op.cast();
        let (ty, replaced) = (self.rewriter.source.ty(op.results[0]), replaced.map(|buffer| self.buffer(buffer)));
        let (sizes, builder) = (self.rewriter.all(sizes), &mut self.rewriter.builder);
        let (one, limit) = (builder.index(1), builder.index(MAX_LENGTH));
        let count = sizes.into_iter().fold(one, |count, size| {
            let is_within_limit = is_below(builder, size, limit);
            let size = builder.select(is_within_limit, size, limit);
            let product = builder.mul(count, size);
            builder.arith(Opcode::Min, &[product, limit])
        });
        let length = builder.offset(count, extra);
        let buffer = self.allocate(length, ty, replaced);
        self.rewriter.set_parts(op.results[0], buffer[..].into());
    }

    /// Turns a `loop.parallel` into a loop over its tasks. Each task appends the pieces that it yields to the results.
    fn parallel(&mut self, op: &'a OpData) {
        let (old, builder) = (self.rewriter.source, &mut self.rewriter.builder);
        let ParallelOp { tasks, body } = op.cast();
        let range = [builder.index(0), builder.index(tasks)];
        let empty: Values =
            op.results.iter().flat_map(|&result| self.allocate(range[0], old.ty(result), None)).collect();
        let mut marks = Vec::new();
        let mut shared = if self.find_races { races::shared_buffers(old, op) } else { Vec::new() };
        shared.retain(|&buffer| buffer != self.counters);
        for buffer in shared {
            let ([_, length, _], ty) = (self.buffer(buffer), Type::Buffer(Scalar::Index));
            self.count_allocated(length, &ty);
            marks.push((buffer, zeros(&mut self.rewriter.builder, length, &ty)));
        }
        let (task, partial_results) = self.rewriter.builder.open_for(&empty);
        self.race_check = Some(RaceCheck { task, marks });
        self.inline(body, &[task]);
        self.race_check = None;
        let mut joined = Values::new();
        for (piece, partial_results) in old[body].yields.chunks(3).zip(partial_results.as_chunks::<3>().0) {
            let [begin, end] = [1, 2].map(|position| self.rewriter.get(piece[position]));
            let count = self.rewriter.builder.sub(end, begin);
            let (source, length) = (
                self.check_range(op, piece[0], [begin, count], BodyBufferUse::Read),
                self.rewriter.builder.add(partial_results[1], count),
            );
            let extended = self.allocate(length, old.ty(piece[0]), Some(*partial_results));
            copy_elements(&mut self.rewriter.builder, source, [begin, end], extended[0], partial_results[1]);
            joined.extend(extended);
        }
        let results = self.rewriter.builder.close_for(range, &empty, ForAttributes::default(), &joined);
        self.distribute(&op.results, &results);
    }

    /// Guards an operation that writes the first `count` elements of each of its buffers, such as a clear or a sort.
    fn guard_prefix(&mut self, op: &OpData, count: Value) {
        let span = [self.rewriter.builder.index(0), self.rewriter.get(count)];
        let operand = |&operand: &Value| {
            if operand == count { span[1] } else { self.check_range(op, operand, span, BodyBufferUse::Write) }
        };
        let operands: Values = op.operands.iter().map(operand).collect();
        self.rewriter.builder.append(op.kind.clone(), &operands, &[], &[]);
    }

    /// Masks the amount of a shift, since processors leave a shift by the type's width or more undefined.
    fn shift(&mut self, op: &OpData, bits: i64) {
        let (operands, builder) = (self.rewriter.all(&op.operands), &mut self.rewriter.builder);
        let amount = builder.by_constant(Opcode::And, operands[1], bits - 1);
        let result = builder.arith(op.opcode, &[operands[0], amount]);
        self.rewriter.set(op.results[0], result);
    }

    /// Emits a check that the divisor of an `index` division is positive, so that the division cannot trap.
    fn divide(&mut self, op: &OpData) {
        let (operands, builder) = (self.rewriter.all(&op.operands), &mut self.rewriter.builder);
        // Divide by this clamped value, so that the division is safe even if a later pass moves it above the check.
        let positive = builder.by_constant(Opcode::Max, operands[1], 1);
        let is_positive = builder.compare(Predicate::Equal, positive, operands[1]);
        builder.require(is_positive, "the divisor is not positive", &[]);
        let result = builder.arith(op.opcode, &[operands[0], positive]);
        self.rewriter.set(op.results[0], result);
    }
}

impl<'a> Rewrite<'a> for Guard<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn new_types(&mut self, old: Value) -> Vec<Type> {
        match self.rewriter.source.ty(old).clone() {
            buffer @ Type::Buffer(_) if old != self.counters => vec![buffer, Type::INDEX, Type::INDEX],
            other => vec![other],
        }
    }

    fn op(&mut self, op: &'a OpData) {
        let old = self.rewriter.source;
        let (last_constant, bits) = op.operands.last().map_or((None, 0), |&last_constant| {
            (old.integer_constant(last_constant), 8 * old.ty(last_constant).element().bytes() as i64)
        });
        match op.opcode {
            _ if op.operands.contains(&self.counters) => self.copy(op),
            Opcode::Load | Opcode::Store | Opcode::LoadWord => self.access(op),
            Opcode::Matmul => self.matmul(op),
            Opcode::Allocate | Opcode::Grow => self.allocation(op),
            _ if let Some(FreeOp { buffer }) = op.dyn_cast() => {
                let [_, _, writable] = self.buffer(buffer);
                self.track_live_bytes(writable, old.ty(buffer), -1)
            }
            Opcode::Parallel => self.parallel(op),
            Opcode::Clear => self.guard_prefix(op, op.cast::<ClearOp>().count),
            Opcode::Sort => self.guard_prefix(op, op.cast::<SortOp>().count),
            Opcode::Prefetch => {}
            Opcode::For => self.copy_with(op, ForOp { lanes: 1, unroll: 1, ..op.cast() }.kind()),
            Opcode::Div if last_constant.is_none() && *old.ty(op.results[0]) == Type::INDEX => self.divide(op),
            Opcode::ShiftLeft | Opcode::ShiftRight
                if last_constant.is_none_or(|amount| !(0..bits).contains(&amount)) =>
            {
                self.shift(op, bits)
            }
            _ => self.copy(op),
        }
    }
}
