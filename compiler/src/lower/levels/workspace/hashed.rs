//! The `hashed` workspace: a [`list`] of distinct entries, and a hash table that finds the entry which a term belongs
//! to.
//!
//! The parts are those of the list, then the compensation terms of a compensated sum, and then `slots, drained_count`.
//!
//! The table uses linear probing, and has two slots for each entry that the list has room for. It is never cleared,
//! because that would cost a whole table for each row of the result. Instead a slot holds its entry's *serial number*,
//! which counts from 1 and carries on across drains. `drained_count` is the last serial number that has been drained,
//! so a slot is free if its number is no greater.

use smallvec::smallvec;
use sparsec_dialects::{AllocateOp, Builder, FreeOp, Opcode, Predicate, Value, Values, WorkspaceType};

use super::combine_at;
use super::list::{self, CAPACITY, FIRST_KEYS, LENGTH, VALUES};

/// The multiplier of Fibonacci hashing: 2^64 divided by the golden ratio. It sends neighbouring coordinates far apart.
const MULTIPLIER: i64 = 0x9e37_79b9_7f4a_7c15_u64 as i64;

/// The leading parts, which make up the list.
pub fn list_parts<'p>(ty: &WorkspaceType, parts: &'p [Value]) -> &'p [Value] {
    &parts[..FIRST_KEYS + ty.rank as usize]
}

/// Returns the parts with no entries. Counting the entries as drained frees their slots.
pub fn clear(builder: &mut Builder, parts: &[Value]) -> Values {
    let mut cleared = list::clear(builder, parts);
    cleared[parts.len() - 1] = builder.add(parts[parts.len() - 1], parts[LENGTH]);
    cleared
}

/// Looks `coordinates` up, and returns `[slot, position]`, where `position` is that of their entry in the list. If they
/// have no entry, `position` is negative, and `slot` is the free slot for them.
fn probe(builder: &mut Builder, parts: &[Value], coordinates: &[Value]) -> [Value; 2] {
    let [.., slots, drained_count] = *parts else { unreachable!("a hashed workspace has these parts") };
    let hash = coordinates.iter().fold(builder.index(0), |hash, &coordinate| {
        let sum = builder.add(hash, coordinate);
        let product = builder.by_constant(Opcode::Mul, sum, MULTIPLIER);
        // The high bits of a product are the best mixed, so they are added into the low bits, which choose the slot.
        let high_bits = builder.by_constant(Opcode::ShiftRight, product, 32);
        builder.add(product, high_bits)
    });
    let slot_count = builder.add(parts[CAPACITY], parts[CAPACITY]);
    let (first_serial, no) = (builder.offset(drained_count, 1), builder.bool(false));
    let mask = builder.offset(slot_count, -1);
    let (header, current) = builder.open_while(&[hash], |builder, state| {
        let slot = builder.and(state[0], mask);
        let serial = builder.load(slots, slot);
        let position = builder.sub(serial, first_serial);
        let is_occupied = builder.compare(Predicate::Less, drained_count, serial);
        let is_collision = builder.when(is_occupied, &[no], |builder| {
            let is_match = list::has_coordinates(builder, parts, position, coordinates);
            smallvec![builder.arith(Opcode::Not, &[is_match])]
        });
        (is_collision[0], smallvec![slot, position])
    });
    let next_slot = builder.offset(current[0], 1);
    let results = builder.close_while(&[hash], header, &[next_slot]);
    [results[0], results[1]]
}

/// Doubles the list, and rehashes its entries into a new table, whose serial numbers start again. Returns the new
/// parts.
fn grow(builder: &mut Builder, ty: &WorkspaceType, parts: &[Value]) -> Values {
    let (mut grown, old_slots) = (list::grow(builder, &parts[..parts.len() - 2]), parts[parts.len() - 2]);
    builder.effect(FreeOp::new(old_slots));
    let (zero, two) = (builder.index(0), builder.index(2));
    let slots = builder.value(AllocateOp::zeroed(&[grown[CAPACITY], two]), builder.ty(old_slots).clone());
    grown.extend([slots, zero]);
    builder.for_each([zero, grown[LENGTH]], &[], |builder, position, _| {
        let keys = &list_parts(ty, &grown)[FIRST_KEYS..];
        let coordinates: Values = keys.iter().map(|&keys| builder.load(keys, position)).collect();
        let ([slot, _], serial) = (probe(builder, &grown, &coordinates), builder.offset(position, 1));
        builder.store(serial, slots, slot);
        smallvec![]
    });
    grown
}

/// Adds `entry`, which is `value, coordinates...`. It is combined with the entry that has the same coordinates, if
/// there is one, and is otherwise appended. Returns the new parts.
pub fn scatter(builder: &mut Builder, ty: &WorkspaceType, parts: &[Value], entry: &[Value]) -> Values {
    let is_full = builder.compare(Predicate::Equal, parts[LENGTH], parts[CAPACITY]);
    let mut parts = builder.when(is_full, parts, |builder| grow(builder, ty, parts));
    let [.., slots, drained_count] = parts[..] else { unreachable!("a hashed workspace has these parts") };
    let compensation = &parts[list_parts(ty, &parts).len()..parts.len() - 2];
    let [slot, position] = probe(builder, &parts, &entry[1..]);
    let is_new = builder.compare_with(Predicate::Less, position, 0);

    builder.open();
    let zeros: Values = compensation.iter().map(|_| builder.constant(0, ty.element.into())).collect();
    let new_length = list::push(builder, &parts, &[entry, &zeros].concat());
    let serial = builder.add(drained_count, new_length);
    builder.store(serial, slots, slot);
    let append = builder.close(&[new_length]);

    builder.open();
    combine_at(builder, ty, &[&[parts[VALUES]], compensation].concat(), position, entry[0]);
    let update = builder.close(&[parts[LENGTH]]);

    parts[LENGTH] = builder.branch(is_new, append, update)[0];
    parts
}
