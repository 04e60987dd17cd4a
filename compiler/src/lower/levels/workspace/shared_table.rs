//! The `shared_table` workspace: a set of up to [`CAPACITY`] coordinates, which the lanes of a GPU's warp fill
//! together.
//!
//! A hash table with linear probing finds the duplicates. The lane that claims a slot also appends its coordinate to a
//! list. The list is never sorted: each coordinate's place in the row is the number of smaller ones.

use smallvec::smallvec;
use sparsec_dialects::{
    Builder, ForAttributes, GpuAtomicOp, GpuBarrierOp, GpuCompareAndSwapOp, GpuSharedOp, LoadOp, Opcode, Predicate,
    ReduceLanesOp, Scalar, SplatOp, Type, Value, Values,
};

use crate::lower::levels::memory::load_index;

pub const THREADS: i64 = 32;
/// The most distinct coordinates that the set can hold.
pub const CAPACITY: i64 = 256;
/// The table is at most half full, so that probes are few.
pub const SLOTS: i64 = 2 * CAPACITY;

/// Marks a free slot. It is above every coordinate.
pub const EMPTY: i64 = u32::MAX as i64;
/// 2^32 over the golden ratio, which sends neighbouring coordinates far apart.
const MULTIPLIER: i64 = 0x9E37_79B1;
const LANES: u32 = 4;
const KEYS: Type = Type::Vector(Scalar::U32, LANES);

/// The slots, the list, the length of the list, and the most slots that one scatter tries.
pub fn part_types() -> Vec<Type> {
    [vec![Type::Buffer(Scalar::U32); 3], vec![Type::INDEX]].concat()
}

/// Makes an empty set, and returns its parts. A scatter that finds no slot in `max_probes` tries makes the set count
/// as overfull. With [`SLOTS`] tries, that happens only if it is.
pub fn new(builder: &mut Builder, max_probes: i64) -> Values {
    let mut parts: Values = [SLOTS, CAPACITY, 1]
        .map(|length| builder.value(GpuSharedOp { length, group_size: Some(THREADS) }, Type::Buffer(Scalar::U32)))[..]
        .into();
    // Other lanes may still be reading the previous row's set.
    builder.effect(GpuBarrierOp::new(THREADS));
    let (zero, empty) = (builder.index(0), builder.constant(EMPTY, KEYS));
    for (buffer, length) in [(parts[0], SLOTS), (parts[1], CAPACITY)] {
        let (end, (slot, _)) = (builder.index(length), builder.open_for(&[]));
        builder.store(empty, buffer, slot);
        let attributes = ForAttributes { step: LANES.into(), ..ForAttributes::with_gpu_threads(THREADS) };
        builder.close_for([zero, end], &[], attributes, &[]);
    }
    let none = builder.constant(0, Scalar::U32.into());
    builder.store(none, parts[2], zero);
    builder.effect(GpuBarrierOp::new(THREADS));
    parts.push(builder.index(max_probes));
    parts
}

pub fn scatter(builder: &mut Builder, parts: &[Value], coordinate: Value) {
    let &[slots, list, length, max_probes] = parts else { unreachable!("these are its parts") };
    let (key, empty, zero) =
        (builder.cast(coordinate, Scalar::U32), builder.constant(EMPTY, Scalar::U32.into()), builder.index(0));
    let product = builder.by_constant(Opcode::Mul, key, MULTIPLIER);
    let hash = builder.by_constant(Opcode::ShiftRight, product, (32 - SLOTS.ilog2()).into());
    let first = builder.cast(hash, Scalar::Index);
    let last = builder.add(first, max_probes);
    let (header, probed) = builder.open_while(&[first], |builder, probe| {
        let slot = builder.by_constant(Opcode::And, probe[0], SLOTS - 1);
        let found = builder.value(GpuCompareAndSwapOp::new(empty, key, slots, slot), Scalar::U32.into());
        let [is_taken, is_another] = [empty, key].map(|other| builder.compare(Predicate::NotEqual, found, other));
        let (is_a_miss, may_go_on) =
            (builder.and(is_taken, is_another), builder.compare(Predicate::Less, probe[0], last));
        (builder.and(is_a_miss, may_go_on), smallvec![probe[0], found])
    });
    let next = builder.offset(probed[0], 1);
    let found = builder.close_while(&[first], header, &[next])[1];

    let is_new = builder.compare(Predicate::NotEqual, found, key);
    builder.only_if(is_new, |builder| {
        let has_a_slot = builder.compare(Predicate::Equal, found, empty);
        let [one, too_many] = [1, CAPACITY + 1].map(|count| builder.constant(count, Scalar::U32.into()));
        let added = builder.select(has_a_slot, one, too_many);
        let before = builder.value(GpuAtomicOp::new(added, length, zero), Scalar::U32.into());
        let (has_room, end) =
            (builder.compare_with(Predicate::Less, before, CAPACITY), builder.cast(before, Scalar::Index));
        builder.only_if(has_room, |builder| builder.store(key, list, end));
    });
}

/// Waits for the scatters, and returns the number of coordinates. Any number above [`CAPACITY`] says only that the set
/// is overfull.
pub fn count(builder: &mut Builder, parts: &[Value]) -> Value {
    builder.effect(GpuBarrierOp::new(THREADS));
    let zero = builder.index(0);
    load_index(builder, parts[2], zero)
}

/// Calls `place` with each coordinate of a set that is not overfull, and the number of smaller ones.
pub fn drain(builder: &mut Builder, parts: &[Value], place: impl FnOnce(&mut Builder, Value, Value)) {
    let (range, list) = ([builder.index(0), count(builder, parts)], parts[1]);
    builder.spread(range, THREADS, |builder, position| {
        let key = builder.load(list, position);
        let (keys, [zeros, ones]) = (builder.value(SplatOp::new(key), KEYS), [0, 1].map(|n| builder.constant(n, KEYS)));
        // The last vector may reach past the end of the list, where `EMPTY` is never smaller.
        let (other, counts) = builder.open_for(&[zeros]);
        let others = builder.value(LoadOp::new(list, other), KEYS);
        let are_smaller = builder.compare(Predicate::Less, others, keys);
        let added = builder.select(are_smaller, ones, zeros);
        let next = builder.add(counts[0], added);
        let counts = builder.close_for(range, &[zeros], ForAttributes::with_step(LANES.into()), &[next])[0];
        let rank = builder.value(ReduceLanesOp::new(counts), Scalar::U32.into());
        let [coordinate, rank] = [key, rank].map(|number| builder.cast(number, Scalar::Index));
        place(builder, coordinate, rank);
    });
}
