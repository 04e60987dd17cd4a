//! A growing list of entries. Its parts are `length, capacity, values, keys...`.

use smallvec::smallvec;
use sparsec_dialects::{AllocateOp, Builder, GrowOp, Opcode, Predicate, SortOp, Type, Value, Values, WorkspaceType};

use super::{Visit, combine, types};
use crate::lower::levels::Lowering;
use crate::lower::levels::memory::{load_value, store_value};

const FIRST_CAPACITY: i64 = 256;

/// The parts of a workspace with no room yet.
pub fn new(builder: &mut Builder, ty: &WorkspaceType) -> Values {
    let zero = builder.index(0);
    types(ty)
        .into_iter()
        .map(|ty| if ty == Type::INDEX { zero } else { builder.value(AllocateOp::new(&[zero]), ty) })
        .collect()
}

pub fn emptied(builder: &mut Builder, parts: &[Value]) -> Values {
    [&[builder.index(0)], &parts[1..]].concat().into()
}

/// The same entries with twice the room.
pub fn grown(builder: &mut Builder, parts: &[Value]) -> Values {
    let doubled = builder.add(parts[1], parts[1]);
    let capacity = builder.by_constant(Opcode::Max, doubled, FIRST_CAPACITY);
    let grow = |&list: &Value| builder.value(GrowOp::new(list, &[capacity]), builder.ty(list).clone());
    [parts[0], capacity].into_iter().chain(parts[2..].iter().map(grow)).collect()
}

/// Adds an entry for which there is room. Returns the new length.
pub fn push(builder: &mut Builder, parts: &[Value], entry: &[Value]) -> Value {
    entry.iter().zip(&parts[2..]).for_each(|(&item, &list)| store_value(builder, item, list, parts[0]));
    builder.offset(parts[0], 1)
}

pub fn scatter(builder: &mut Builder, parts: &[Value], entry: &[Value]) -> Values {
    let is_full = builder.compare(Predicate::Equal, parts[0], parts[1]);
    let mut parts = builder.when(is_full, parts, |builder| grown(builder, parts));
    parts[0] = push(builder, &parts, entry);
    parts
}

/// Whether the entry with this number is at `coordinates`.
pub fn is_at(builder: &mut Builder, parts: &[Value], number: Value, coordinates: &[Value]) -> Value {
    parts[3..].iter().zip(coordinates).fold(builder.bool(true), |all, (&keys, &coordinate)| {
        let key = builder.load(keys, number);
        let same = builder.compare(Predicate::Equal, key, coordinate);
        builder.and(all, same)
    })
}

pub fn drain<'a>(
    lowering: &mut Lowering<'a>,
    ty: &WorkspaceType,
    parts: &[Value],
    carried: &[Value],
    visit: Visit<'_, 'a>,
) -> Values {
    let (builder, length, values) = (lowering.builder(), parts[0], parts[2]);
    builder.effect(SortOp { count: length, values, keys: &parts[3..] });
    let (initial, no) = ([&[builder.index(0)], carried].concat(), builder.bool(false));
    let (header, current) = builder
        .open_while(&initial, |builder, state| (builder.compare(Predicate::Less, state[0], length), state.into()));
    let coordinates: Values = parts[3..].iter().map(|&keys| builder.load(keys, current[0])).collect();
    let mut run: Values = smallvec![builder.offset(current[0], 1), load_value(builder, values, current[0], ty.element)];
    if ty.reduction.is_some() {
        let repeats = |builder: &mut Builder, run: &[Value]| {
            let inside = builder.compare(Predicate::Less, run[0], length);
            builder.when(inside, &[no], |builder| smallvec![is_at(builder, parts, run[0], &coordinates)])[0]
        };
        run.extend(ty.is_compensated.then(|| builder.constant(0, ty.element.into())));
        run = builder.repeat(&run, repeats, |builder, run| {
            let term = load_value(builder, values, run[0], ty.element);
            [&[builder.offset(run[0], 1)], &combine(builder, ty, &run[1..], term)[..]].concat().into()
        });
    }
    let next = visit(lowering, &[&run[1..2], &coordinates].concat(), &current[1..]);
    lowering.builder().close_while(&initial, header, &[&run[..1], &next].concat())[1..].into()
}
