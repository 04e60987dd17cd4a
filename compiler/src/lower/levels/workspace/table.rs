//! A list of distinct entries, and a hash table that finds them. Its parts are the list's, any remainders, and
//! then `slots, drained`.
//!
//! There are two slots for each entry that the list has room for. A slot holds the number of an entry, counted from 1
//! over the workspace's whole life. One that is at most `drained` is free, so no slot ever has to be cleared.

use smallvec::smallvec;
use sparsec_dialects::{AllocateOp, Builder, FreeOp, Opcode, Predicate, Value, Values, WorkspaceType};

use super::{combine_at, list};

/// 2^64 over the golden ratio, which spreads neighbours far apart.
const MULTIPLIER: i64 = 0x9e37_79b9_7f4a_7c15_u64 as i64;

pub fn list<'p>(ty: &WorkspaceType, parts: &'p [Value]) -> &'p [Value] {
    &parts[..3 + ty.rank as usize]
}

pub fn emptied(builder: &mut Builder, parts: &[Value]) -> Values {
    let mut emptied = list::emptied(builder, parts);
    emptied[parts.len() - 1] = builder.add(parts[parts.len() - 1], parts[0]);
    emptied
}

/// The slot for `coordinates`, and the number in the list of their entry: negative if they have none.
fn probe(builder: &mut Builder, parts: &[Value], coordinates: &[Value]) -> [Value; 2] {
    let [.., slots, drained] = *parts else { unreachable!("a table has these parts") };
    let hash = coordinates.iter().fold(builder.index(0), |hash, &coordinate| {
        let sum = builder.add(hash, coordinate);
        let product = builder.by_constant(Opcode::Mul, sum, MULTIPLIER);
        // A product's high bits are its best.
        let high = builder.by_constant(Opcode::ShiftRight, product, 32);
        builder.add(product, high)
    });
    let (doubled, first, no) = (builder.add(parts[1], parts[1]), builder.offset(drained, 1), builder.bool(false));
    let mask = builder.offset(doubled, -1);
    let (header, current) = builder.open_while(&[hash], |builder, state| {
        let slot = builder.and(state[0], mask);
        let stored = builder.load(slots, slot);
        let (number, is_taken) = (builder.sub(stored, first), builder.compare(Predicate::Less, drained, stored));
        let is_anothers = builder.when(is_taken, &[no], |builder| {
            let is_ours = list::is_at(builder, parts, number, coordinates);
            smallvec![builder.arith(Opcode::Not, &[is_ours])]
        });
        (is_anothers[0], smallvec![slot, number])
    });
    let next = builder.offset(current[0], 1);
    let found = builder.close_while(&[hash], header, &[next]);
    [found[0], found[1]]
}

fn grown(builder: &mut Builder, ty: &WorkspaceType, parts: &[Value]) -> Values {
    let (mut grown, old_slots) = (list::grown(builder, &parts[..parts.len() - 2]), parts[parts.len() - 2]);
    builder.effect(FreeOp::new(old_slots));
    let (zero, two) = (builder.index(0), builder.index(2));
    let slots = builder.value(AllocateOp::zeroed(&[grown[1], two]), builder.ty(old_slots).clone());
    grown.extend([slots, zero]);
    builder.for_each([zero, grown[0]], &[], |builder, number, _| {
        let coordinates: Values = list(ty, &grown)[3..].iter().map(|&keys| builder.load(keys, number)).collect();
        let ([slot, _], counted) = (probe(builder, &grown, &coordinates), builder.offset(number, 1));
        builder.store(counted, slots, slot);
        smallvec![]
    });
    grown
}

pub fn scatter(builder: &mut Builder, ty: &WorkspaceType, parts: &[Value], entry: &[Value]) -> Values {
    let is_full = builder.compare(Predicate::Equal, parts[0], parts[1]);
    let mut parts = builder.when(is_full, parts, |builder| grown(builder, ty, parts));
    let [length, _, values, .., slots, drained] = parts[..] else { unreachable!("a table has these parts") };
    let [slot, number] = probe(builder, &parts, &entry[1..]);
    let is_new = builder.compare_with(Predicate::Less, number, 0);
    builder.open();
    let remainders = &parts[list(ty, &parts).len()..parts.len() - 2];
    let zeros: Values = remainders.iter().map(|_| builder.constant(0, ty.element.into())).collect();
    let longer = list::push(builder, &parts, &[entry, &zeros].concat());
    let counted = builder.add(drained, longer);
    builder.store(counted, slots, slot);
    let add = builder.close(&[longer]);
    builder.open();
    combine_at(builder, ty, &[&[values], remainders].concat(), number, entry[0]);
    let update = builder.close(&[length]);
    parts[0] = builder.branch(is_new, add, update)[0];
    parts
}
