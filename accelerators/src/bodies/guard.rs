//! Makes any verified and metered body safe to run as machine code.
//!
//! Each buffer but the counters becomes three values: its address, how many elements can be read there, and how many
//! written. Invariant: that many elements are there, initialised, until the call ends. So every access is checked, every
//! allocation is zeroed and checked against the tile's room, nothing is freed or moved, and tasks run one after another.

use smallvec::smallvec;
use sparsec_dialects::{
    AllocateOp, BufferAllocation, Builder, ClearOp, ForAttributes, ForOp, FreeOp, Function, FunctionAttributes,
    MatmulOp, MemoryAccess, OpData, Opcode, ParallelOp, Predicate, Rewrite, Rewriter, Scalar, SortOp, StridedMatrix,
    Type, Value, Values,
};

use super::counters::{Counter, Counters};
use super::races::{self, Writers};
use crate::simulator::MORE_ROOM;

/// No tile holds more elements, and the product of two such numbers is an index.
const MAX_LENGTH: i64 = (1 << 31) - 1;

/// Nothing is freed until the call ends, so the host must hold all that a body ever allocates. This is the limit on that.
const MAX_ALLOCATED: i64 = 1 << 31;

/// To `find_races` among the tasks of a `loop.parallel` makes each of their accesses several times slower.
pub fn run(function: &Function, find_races: bool) -> Function {
    let (&counters, params) = function.params().split_last().expect("it is metered");
    let mut guard = Guard { rewriter: Rewriter::new(function), counters, find_races, writers: None };
    guard.body();
    let mut yields = Vec::new();
    for (number, &result) in function.results().iter().enumerate() {
        let ([address, length, _], counters) = (guard.buffer(result), guard.rewriter.get(counters));
        let at = guard.rewriter.new.index((Counter::Lengths as usize + number) as i64);
        guard.rewriter.new.store(length, counters, at);
        yields.push(address);
    }
    let written = params.last().into_iter().chain([&counters]).map(|&param| guard.rewriter.parts(param)[0]);
    let all = guard.rewriter.new.function().params();
    let written: Vec<usize> = written.filter_map(|address| all.iter().position(|&own| own == address)).collect();
    let mut guarded = guard.rewriter.finish_with(&yields);
    guarded.attributes = FunctionAttributes { inout_params: written, ..FunctionAttributes::default() };
    guarded
}

struct Guard<'a> {
    rewriter: Rewriter<'a>,
    counters: Value,
    find_races: bool,
    writers: Option<Writers>,
}

/// Whether `0 <= index < end`, where `end` is not negative.
fn is_below(builder: &mut Builder, index: Value, end: Value) -> Value {
    let [index, end] = [index, end].map(|value| builder.cast(value, Scalar::U64));
    builder.compare(Predicate::Less, index, end)
}

fn zeros(builder: &mut Builder, length: Value, ty: &Type) -> Value {
    builder.value(AllocateOp::zeroed(&[length]), ty.clone())
}

fn copy_elements(builder: &mut Builder, from: Value, range: [Value; 2], to: Value, start: Value) {
    let shift = builder.sub(start, range[0]);
    builder.for_each(range, &[], |builder, at, _| {
        let (element, place) = (builder.load(from, at), builder.add(at, shift));
        builder.store(element, to, place);
        smallvec![]
    });
}

impl<'a> Guard<'a> {
    fn buffer(&self, old: Value) -> [Value; 3] {
        self.rewriter.parts(old).try_into().expect("a buffer has three parts")
    }

    /// Requires that `count` elements from `first` on can be read, or written. Returns the address.
    fn reach(&mut self, op: &OpData, buffer: Value, [first, count]: [Value; 2], writes: bool) -> Value {
        let ([address, readable, writable], builder) = (self.buffer(buffer), &mut self.rewriter.new);
        let length = if writes { writable } else { readable };
        let spare = builder.sub(length, count);
        let end = builder.offset(spare, 1);
        let end = builder.by_constant(Opcode::Max, end, 0);
        let mut fits = is_below(builder, first, end);
        if builder.function().integer_constant(count).is_none_or(|count| count <= 0) {
            let (is_empty, is_modest) = (
                builder.compare_with(Predicate::Equal, count, 0),
                builder.compare(Predicate::LessOrEqual, spare, length),
            );
            let is_short = builder.compare(Predicate::LessOrEqual, count, length);
            fits = [is_modest, is_short].into_iter().fold(fits, |all, own| builder.and(all, own));
            fits = builder.arith(Opcode::Or, &[fits, is_empty]);
        }
        let (name, verb) =
            (self.rewriter.old[buffer].name.as_deref().unwrap_or("a buffer"), if writes { "written" } else { "read" });
        let message = format!(
            "out of range: `{}` reaches {{}} elements from {{}} on in `{name}`, of which {{}} can be {verb}",
            op.opcode.name()
        );
        builder.require(fits, &message, &[count, first, length]);
        address
    }

    fn access(&mut self, op: &OpData) {
        let (old, access) = (self.rewriter.old, op.cast::<MemoryAccess>());
        let (lanes, is_a_store) = (old.ty(op.accessed_value()).lanes(), access.stored.is_some());
        let (index, lane_count) =
            (self.rewriter.get(access.index), access.lane_count.map(|count| self.rewriter.get(count)));
        let builder = &mut self.rewriter.new;
        let span = match (op.opcode, lane_count) {
            (Opcode::LoadWord, _) => [builder.by_constant(Opcode::Mul, index, 8), builder.index(8)],
            (_, count) => {
                let all = builder.index(lanes.into());
                let count = count.map_or(all, |count| {
                    let count = builder.by_constant(Opcode::Max, count, 0);
                    builder.arith(Opcode::Min, &[count, all])
                });
                [builder.offset(index, access.offset), count]
            }
        };
        // A back end may cut a count of lanes down to fewer bits, so it gets the one that was checked.
        let lane_count = lane_count.map(|_| span[1]);
        let buffer = self.reach(op, access.buffer, span, is_a_store);
        if let Some(writers) = &self.writers {
            writers.check(&mut self.rewriter, access.buffer, span, is_a_store);
        }
        let stored = access.stored.map(|value| self.rewriter.get(value));
        let guarded = MemoryAccess { stored, buffer, index, lane_count, is_streaming: false, ..access };
        let results = self.rewriter.new.op(guarded, &old.types(&op.results));
        self.rewriter.set_each(&op.results, &results);
    }

    fn matmul(&mut self, op: &OpData) {
        let MatmulOp { rows, columns, depth, a, b, c, unit_side } = op.cast();
        let sizes = self
            .rewriter
            .get_each([rows, columns, depth])
            .map(|size| self.rewriter.new.by_constant(Opcode::Max, size, 0));
        let [a, b, c] = [(a, [0, 2]), (b, [2, 1]), (c, [0, 1])].map(|(matrix, along)| {
            let [start, row_stride, column_stride] =
                self.rewriter.get_each([matrix.start, matrix.row_stride, matrix.column_stride]);
            let builder = &mut self.rewriter.new;
            let (mut count, limit) = (builder.index(1), builder.index(MAX_LENGTH));
            for (stride, size) in [row_stride, column_stride].into_iter().zip(along.map(|at| sizes[at])) {
                let fit = [stride, size].map(|number| is_below(builder, number, limit));
                let fit = builder.and(fit[0], fit[1]);
                builder.require(
                    fit,
                    "out of range: `loop.matmul` has a size of {} and a stride of {}",
                    &[size, stride],
                );
                let last = builder.offset(size, -1);
                let reach = builder.mul(last, stride);
                count = builder.add(count, reach);
            }
            let least = builder.arith(Opcode::Min, &along.map(|at| sizes[at]));
            let (is_empty, zero) = (builder.compare_with(Predicate::Equal, least, 0), builder.index(0));
            let count = builder.select(is_empty, zero, count);
            let buffer = self.reach(op, matrix.buffer, [start, count], along == [0, 1]);
            StridedMatrix { buffer, start, row_stride, column_stride }
        });
        let [rows, columns, depth] = sizes;
        self.rewriter.new.effect(MatmulOp { rows, columns, depth, a, b, c, unit_side });
    }

    /// Counts `length` elements of type `ty` as allocated, or with a `sign` of -1 as freed.
    fn account(&mut self, length: Value, ty: &Type, sign: i64) {
        let (counters, builder) = (Counters(self.rewriter.get(self.counters)), &mut self.rewriter.new);
        let bytes = builder.by_constant(Opcode::Mul, length, sign * ty.element().bytes() as i64);
        let (live, peak, room) = (
            counters.add(builder, Counter::Live, bytes),
            counters.get(builder, Counter::Peak),
            counters.get(builder, Counter::Room),
        );
        let (peak, fits) =
            (builder.arith(Opcode::Max, &[peak, live]), builder.compare(Predicate::LessOrEqual, live, room));
        counters.set(builder, Counter::Peak, peak);
        let message = format!("memory overflow: it allocates {{}} bytes, but {{}} of the tile's are left; {MORE_ROOM}");
        builder.require(fits, &message, &[live, room]);
        if sign < 0 {
            let is_negative = builder.compare_with(Predicate::Less, live, 0);
            let is_sound = builder.arith(Opcode::Not, &[is_negative]);
            builder.require(is_sound, "it frees more than it has allocated", &[]);
        }
    }

    fn count_allocated(&mut self, length: Value, ty: &Type) {
        let (counters, builder) = (Counters(self.rewriter.get(self.counters)), &mut self.rewriter.new);
        let bytes = builder.by_constant(Opcode::Mul, length, ty.element().bytes() as i64);
        let total = counters.add(builder, Counter::Allocated, bytes);
        let is_modest = builder.compare_with(Predicate::LessOrEqual, total, MAX_ALLOCATED);
        builder.require(is_modest, "it allocates more than the limit of 2^31 bytes in all", &[]);
    }

    /// A buffer of `length` zeros, which starts with as much of `kept` as fits.
    fn allocate(&mut self, length: Value, ty: &Type, kept: Option<[Value; 3]>) -> [Value; 3] {
        if let Some([_, old, _]) = kept {
            self.account(old, ty, -1);
        }
        self.account(length, ty, 1);
        self.count_allocated(length, ty);
        let builder = &mut self.rewriter.new;
        let address = zeros(builder, length, ty);
        if let Some([from, old, _]) = kept {
            let (zero, count) = (builder.index(0), builder.arith(Opcode::Min, &[old, length]));
            copy_elements(builder, from, [zero, count], address, zero);
        }
        [address, length, length]
    }

    fn allocation(&mut self, op: &OpData) {
        let BufferAllocation { replaced, sizes, extra, .. } = op.cast();
        let (ty, kept) = (self.rewriter.old.ty(op.results[0]), replaced.map(|buffer| self.buffer(buffer)));
        let (sizes, builder) = (self.rewriter.all(sizes), &mut self.rewriter.new);
        let (one, limit) = (builder.index(1), builder.index(MAX_LENGTH));
        let count = sizes.into_iter().fold(one, |count, size| {
            let is_modest = is_below(builder, size, limit);
            let size = builder.select(is_modest, size, limit);
            let product = builder.mul(count, size);
            builder.arith(Opcode::Min, &[product, limit])
        });
        let length = builder.offset(count, extra);
        let buffer = self.allocate(length, ty, kept);
        self.rewriter.set_parts(op.results[0], buffer[..].into());
    }

    /// The tasks in order, each adding its pieces to the results so far.
    fn parallel(&mut self, op: &'a OpData) {
        let (old, builder) = (self.rewriter.old, &mut self.rewriter.new);
        let ParallelOp { tasks, body } = op.cast();
        let range = [builder.index(0), builder.index(tasks)];
        let empty: Values =
            op.results.iter().flat_map(|&result| self.allocate(range[0], old.ty(result), None)).collect();
        let mut marks = Vec::new();
        let mut shared = if self.find_races { races::stored_to(old, op) } else { Vec::new() };
        shared.retain(|&own| own != self.counters);
        for buffer in shared {
            let (length, ty) = (self.buffer(buffer)[1], Type::Buffer(Scalar::Index));
            self.count_allocated(length, &ty);
            marks.push((buffer, zeros(&mut self.rewriter.new, length, &ty)));
        }
        let (task, so_far) = self.rewriter.new.open_for(&empty);
        self.writers = Some(Writers { task, marks });
        self.inline(body, &[task]);
        self.writers = None;
        let mut joined = Values::new();
        for (piece, so_far) in old[body].yields.chunks(3).zip(so_far.as_chunks::<3>().0) {
            let [begin, end] = [1, 2].map(|at| self.rewriter.get(piece[at]));
            let count = self.rewriter.new.sub(end, begin);
            let (from, length) =
                (self.reach(op, piece[0], [begin, count], false), self.rewriter.new.add(so_far[1], count));
            let whole = self.allocate(length, old.ty(piece[0]), Some(*so_far));
            copy_elements(&mut self.rewriter.new, from, [begin, end], whole[0], so_far[1]);
            joined.extend(whole);
        }
        let results = self.rewriter.new.close_for(range, &empty, ForAttributes::default(), &joined);
        self.distribute(&op.results, &results);
    }

    /// An operation on the first `count` elements of some buffers.
    fn whole(&mut self, op: &OpData, count: Value) {
        let span = [self.rewriter.new.index(0), self.rewriter.get(count)];
        let operand = |&operand: &Value| if operand == count { span[1] } else { self.reach(op, operand, span, true) };
        let operands: Values = op.operands.iter().map(operand).collect();
        self.rewriter.new.append(op.kind.clone(), &operands, &[], &[]);
    }

    /// Machines leave a shift by the width of its type or more undefined.
    fn shift(&mut self, op: &OpData, bits: i64) {
        let (operands, builder) = (self.rewriter.all(&op.operands), &mut self.rewriter.new);
        let by = builder.by_constant(Opcode::And, operands[1], bits - 1);
        let result = builder.arith(op.opcode, &[operands[0], by]);
        self.rewriter.set(op.results[0], result);
    }

    fn divide(&mut self, op: &OpData) {
        let (operands, builder) = (self.rewriter.all(&op.operands), &mut self.rewriter.new);
        // The division takes this, and not the divisor, so that it is safe wherever a later pass moves it.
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
        match self.rewriter.old.ty(old).clone() {
            buffer @ Type::Buffer(_) if old != self.counters => vec![buffer, Type::INDEX, Type::INDEX],
            other => vec![other],
        }
    }

    fn op(&mut self, op: &'a OpData) {
        let old = self.rewriter.old;
        let (last, bits) = op
            .operands
            .last()
            .map_or((None, 0), |&last| (old.integer_constant(last), 8 * old.ty(last).element().bytes() as i64));
        match op.opcode {
            _ if op.operands.contains(&self.counters) => self.copy(op),
            Opcode::Load | Opcode::Store | Opcode::LoadWord => self.access(op),
            Opcode::Matmul => self.matmul(op),
            Opcode::Allocate | Opcode::Grow => self.allocation(op),
            _ if let Some(FreeOp { buffer }) = op.dyn_cast() => {
                self.account(self.buffer(buffer)[2], old.ty(buffer), -1)
            }
            Opcode::Parallel => self.parallel(op),
            Opcode::Clear => self.whole(op, op.cast::<ClearOp>().count),
            Opcode::Sort => self.whole(op, op.cast::<SortOp>().count),
            Opcode::Prefetch => {}
            Opcode::For => self.copy_with(op, ForOp { lanes: 1, unroll: 1, ..op.cast() }.kind()),
            Opcode::Div if last.is_none() && *old.ty(op.results[0]) == Type::INDEX => self.divide(op),
            Opcode::ShiftLeft | Opcode::ShiftRight if last.is_none_or(|by| !(0..bits).contains(&by)) => {
                self.shift(op, bits)
            }
            _ => self.copy(op),
        }
    }
}
