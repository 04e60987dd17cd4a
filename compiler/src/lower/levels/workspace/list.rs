//! The `list` workspace: a growing list of every term, which a drain sorts by coordinates before it combines
//! duplicates. The `hashed` workspace keeps its entries in such a list too.
//!
//! The parts are `length, capacity, values, keys...`, with one array of keys for each coordinate of an entry.

use smallvec::smallvec;
use sparsec_dialects::{AllocateOp, Builder, GrowOp, Opcode, Predicate, SortOp, Type, Value, Values, WorkspaceType};

use super::{EmitDrainBody, combine, part_types};
use crate::lower::levels::LevelLowering;
use crate::lower::levels::memory::{load_value, store_value};

// Where each part is in the list of parts.
pub const LENGTH: usize = 0;
pub const CAPACITY: usize = 1;
pub const VALUES: usize = 2;
pub const FIRST_KEYS: usize = 3;

/// How many entries the list has room for once it first grows. The hash table needs this to be a power of two.
const FIRST_CAPACITY: i64 = 256;

/// Returns the parts of an empty `list` or `hashed` workspace, whose capacity is 0.
pub fn new(builder: &mut Builder, ty: &WorkspaceType) -> Values {
    let zero = builder.index(0);
    part_types(ty)
        .into_iter()
        .map(|ty| if ty == Type::INDEX { zero } else { builder.value(AllocateOp::new(&[zero]), ty) })
        .collect()
}

/// Returns the parts with a length of 0. The arrays are kept, for the next entries.
pub fn clear(builder: &mut Builder, parts: &[Value]) -> Values {
    [&[builder.index(0)], &parts[CAPACITY..]].concat().into()
}

/// Doubles the capacity of every array in `parts`, and returns the new parts.
pub fn grow(builder: &mut Builder, parts: &[Value]) -> Values {
    let doubled = builder.add(parts[CAPACITY], parts[CAPACITY]);
    let capacity = builder.by_constant(Opcode::Max, doubled, FIRST_CAPACITY);
    let grow_array = |&array: &Value| builder.value(GrowOp::new(array, &[capacity]), builder.ty(array).clone());
    [parts[LENGTH], capacity].into_iter().chain(parts[VALUES..].iter().map(grow_array)).collect()
}

/// Appends `entry`, which has one field for each array. The list must have room for it. Returns the new length.
pub fn push(builder: &mut Builder, parts: &[Value], entry: &[Value]) -> Value {
    entry.iter().zip(&parts[VALUES..]).for_each(|(&field, &array)| store_value(builder, field, array, parts[LENGTH]));
    builder.offset(parts[LENGTH], 1)
}

/// Appends `entry`, which is `value, coordinates...`, growing the list if it is full. Returns the new parts.
pub fn scatter(builder: &mut Builder, parts: &[Value], entry: &[Value]) -> Values {
    let is_full = builder.compare(Predicate::Equal, parts[LENGTH], parts[CAPACITY]);
    let mut parts = builder.when(is_full, parts, |builder| grow(builder, parts));
    parts[LENGTH] = push(builder, &parts, entry);
    parts
}

/// Whether the entry at `position` of the list has these `coordinates`.
pub fn has_coordinates(builder: &mut Builder, parts: &[Value], position: Value, coordinates: &[Value]) -> Value {
    parts[FIRST_KEYS..].iter().zip(coordinates).fold(builder.bool(true), |all_equal, (&keys, &coordinate)| {
        let key = builder.load(keys, position);
        let is_equal = builder.compare(Predicate::Equal, key, coordinate);
        builder.and(all_equal, is_equal)
    })
}

/// Sorts the list and runs `body` on each entry, after combining any with equal coordinates. Returns the final
/// loop-carried values.
pub fn drain<'a>(
    lowering: &mut LevelLowering<'a>,
    ty: &WorkspaceType,
    parts: &[Value],
    carried: &[Value],
    body: EmitDrainBody<'_, 'a>,
) -> Values {
    let (builder, length, values, keys) = (lowering.builder(), parts[LENGTH], parts[VALUES], &parts[FIRST_KEYS..]);
    builder.effect(SortOp { count: length, values, keys });
    let (initial, no) = ([&[builder.index(0)], carried].concat(), builder.bool(false));
    let (header, current) = builder
        .open_while(&initial, |builder, state| (builder.compare(Predicate::Less, state[0], length), state.into()));
    let position = current[0];
    let coordinates: Values = keys.iter().map(|&keys| builder.load(keys, position)).collect();
    // The state of the scan over a run of duplicates: the next position, the total, and any compensation term.
    let mut run: Values = smallvec![builder.offset(position, 1), load_value(builder, values, position, ty.element)];
    if ty.reduction.is_some() {
        let is_duplicate = |builder: &mut Builder, run: &[Value]| {
            let is_in_bounds = builder.compare(Predicate::Less, run[0], length);
            builder
                .when(is_in_bounds, &[no], |builder| smallvec![has_coordinates(builder, parts, run[0], &coordinates)])
                [0]
        };
        run.extend(ty.is_compensated.then(|| builder.constant(0, ty.element.into())));
        run = builder.repeat(&run, is_duplicate, |builder, run| {
            let term = load_value(builder, values, run[0], ty.element);
            [&[builder.offset(run[0], 1)], &combine(builder, ty, &run[1..], term)[..]].concat().into()
        });
    }
    let (run_end, total) = (run[0], run[1]);
    let next = body(lowering, &[&[total], &coordinates[..]].concat(), &current[1..]);
    lowering.builder().close_while(&initial, header, &[&[run_end], &next[..]].concat())[1..].into()
}
