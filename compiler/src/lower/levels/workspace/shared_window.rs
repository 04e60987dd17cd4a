//! The `shared_window` workspace: a bitmap of a range of coordinates, which the threads of a GPU's block fill together.
//!
//! It holds rows of any length in a fixed amount of memory, because a row that is wider than the window is collected
//! one window at a time. Each thread then counts, and drains, a run of consecutive words.

use smallvec::smallvec;
use sparsec_dialects::{
    Builder, ForAttributes, GpuAtomicOp, GpuBarrierOp, GpuSharedOp, Opcode, Predicate, Reduction, Scalar, Type, Value,
    Values,
};

use crate::lower::levels::memory::{load_index, store_value};

pub const THREADS: i64 = 512;
const WORD_BITS: i64 = 32;
/// The most words in a thread's run. The length is always odd, which puts the runs of a warp in different banks.
const MAX_RUN: i64 = 17;

/// The bits, the number of set bits in each thread's run, the words in a run, and the window's first coordinate.
pub fn part_types() -> Vec<Type> {
    [vec![Type::Buffer(Scalar::U32); 2], vec![Type::INDEX; 2]].concat()
}

fn run_length(builder: &mut Builder, size: Value) -> Value {
    let needed = builder.div_ceil(size, THREADS * WORD_BITS);
    let length = builder.by_constant(Opcode::Min, needed, MAX_RUN);
    builder.by_constant(Opcode::Or, length, 1)
}

/// How many coordinates one window covers, in a level of this `size`.
pub fn width(builder: &mut Builder, size: Value) -> Value {
    let run = run_length(builder, size);
    builder.by_constant(Opcode::Mul, run, THREADS * WORD_BITS)
}

/// Makes an empty window that starts at the coordinate `first` of a level of this `size`, and returns its parts.
pub fn new(builder: &mut Builder, size: Value, first: Value) -> Values {
    let [bits, counts] =
        [THREADS * MAX_RUN, THREADS].map(|length| builder.value(GpuSharedOp::new(length), Type::Buffer(Scalar::U32)));
    // Other threads may still be reading the previous window.
    builder.effect(GpuBarrierOp::new(THREADS));
    let (run, none) = (run_length(builder, size), builder.constant(0, Scalar::U32.into()));
    let words = [builder.index(0), builder.by_constant(Opcode::Mul, run, THREADS)];
    builder.spread(words, THREADS, |builder, word| builder.store(none, bits, word));
    builder.effect(GpuBarrierOp::new(THREADS));
    smallvec![bits, counts, run, first]
}

pub fn scatter(builder: &mut Builder, parts: &[Value], coordinate: Value) {
    let (offset, width) =
        (builder.sub(coordinate, parts[3]), builder.by_constant(Opcode::Mul, parts[2], THREADS * WORD_BITS));
    let bounds = [
        builder.compare(Predicate::LessOrEqual, parts[3], coordinate),
        builder.compare(Predicate::Less, offset, width),
    ];
    let is_inside = builder.and(bounds[0], bounds[1]);
    let (word, bit) =
        (builder.by_constant(Opcode::Div, offset, WORD_BITS), builder.by_constant(Opcode::And, offset, WORD_BITS - 1));
    let (one, bit) = (builder.constant(1, Scalar::U32.into()), builder.cast(bit, Scalar::U32));
    let mask = builder.arith(Opcode::ShiftLeft, &[one, bit]);
    let set_bit = GpuAtomicOp { reduction: Reduction::Any, ..GpuAtomicOp::new(mask, parts[0], word) };
    builder.only_if(is_inside, |builder| builder.effect(set_bit));
}

/// Emits `step` for each thread, with its number and the range of words in its run.
fn for_each_run(builder: &mut Builder, parts: &[Value], step: impl FnOnce(&mut Builder, Value, [Value; 2])) {
    let threads = [0, THREADS].map(|bound| builder.index(bound));
    builder.spread(threads, THREADS, |builder, thread| {
        let first = builder.mul(thread, parts[2]);
        let end = builder.add(first, parts[2]);
        step(builder, thread, [first, end]);
    });
}

/// The sum of the counts of the runs before `end`, computed by this many `threads`.
fn count_before(builder: &mut Builder, parts: &[Value], end: Value, threads: i64) -> Value {
    let (zero, none) = (builder.index(0), builder.constant(0, Scalar::U32.into()));
    let (run, total) = builder.open_for(&[none]);
    let count = builder.load(parts[1], run);
    let next = builder.add(total[0], count);
    let total = builder.close_for([zero, end], &[none], ForAttributes::with_gpu_threads(threads), &[next])[0];
    builder.cast(total, Scalar::Index)
}

/// Waits for the scatters, and returns the number of coordinates in the window.
pub fn count(builder: &mut Builder, parts: &[Value]) -> Value {
    builder.effect(GpuBarrierOp::new(THREADS));
    for_each_run(builder, parts, |builder, thread, words| {
        let zero = builder.index(0);
        let count = builder.for_each(words, &[zero], |builder, word, count| {
            let bits = load_index(builder, parts[0], word);
            let ones = builder.arith(Opcode::CountOnes, &[bits]);
            smallvec![builder.add(count[0], ones)]
        });
        store_value(builder, count[0], parts[1], thread);
    });
    builder.effect(GpuBarrierOp::new(THREADS));
    let runs = builder.index(THREADS);
    count_before(builder, parts, runs, sparsec_dialects::WARP_SIZE)
}

/// Calls `place` with each coordinate in the window, and the number of smaller ones. It must follow [`count`].
pub fn drain(builder: &mut Builder, parts: &[Value], place: impl FnOnce(&mut Builder, Value, Value)) {
    for_each_run(builder, parts, |builder, thread, words| {
        let count = builder.load(parts[1], thread);
        let has_any = builder.compare_with(Predicate::NotEqual, count, 0);
        builder.only_if(has_any, |builder| {
            let rank = count_before(builder, parts, thread, 1);
            builder.for_each(words, &[rank], |builder, word, rank| {
                let (bits, first) =
                    (load_index(builder, parts[0], word), builder.multiply_add(word, WORD_BITS, parts[3]));
                let has_bits =
                    |builder: &mut Builder, state: &[Value]| builder.compare_with(Predicate::NotEqual, state[1], 0);
                builder.repeat(&[rank[0], bits], has_bits, |builder, state| {
                    let (lowest, less_one) =
                        (builder.arith(Opcode::TrailingZeros, &state[1..]), builder.offset(state[1], -1));
                    let coordinate = builder.add(first, lowest);
                    place(builder, coordinate, state[0]);
                    smallvec![builder.offset(state[0], 1), builder.and(state[1], less_one)]
                })[..1]
                    .into()
            });
        });
    });
}
