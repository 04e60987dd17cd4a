//! A value for every coordinate, with a bit for each that is in use. Its parts are `values, tiers..., sizes...`, with
//! any remainders after the values.
//!
//! Each tier has a bit for each word of the one before it that is not zero. A drain follows the bits down, so it meets
//! the entries in order with no sorting, and resets only what was touched. A bytemap's top tier is [`flags`].

use sparsec_dialects::{AllocateOp, Builder, ForAttributes, Opcode, Predicate, Type, Value, Values, WorkspaceType};

use super::{Visit, combine_at, flags};
use crate::lower::levels::Lowering;
use crate::lower::levels::memory::{allocate_filled, load_value, store_value};

const WORD_BITS: i64 = 6;

/// The values with any remainders, the tiers, and the sizes.
fn split<'p, T>(ty: &WorkspaceType, parts: &'p [T]) -> (&'p [T], &'p [T], &'p [T]) {
    let (values, rest) = parts.split_at(1 + usize::from(ty.is_compensated));
    let (tiers, sizes) = rest.split_at(rest.len() - ty.rank as usize);
    (values, tiers, sizes)
}

fn is_flags(builder: &Builder, tier: Value) -> bool {
    builder.ty(tier) == &flags::TYPE
}

/// The number of words in the tier with this number.
fn words(builder: &mut Builder, sizes: &[Value], tier: usize) -> Value {
    let points = sizes[1..].iter().fold(sizes[0], |points, &size| builder.mul(points, size));
    let whole = builder.by_constant(Opcode::ShiftRight, points, WORD_BITS * (tier as i64 + 1));
    builder.offset(whole, 1)
}

pub fn new(builder: &mut Builder, ty: &WorkspaceType, sizes: &[Value]) -> Values {
    let (types, identity) = (super::types(ty), ty.reduction.map(|reduction| reduction.identity(ty.element)));
    let (values, tiers, _) = split(ty, &types);
    // This comes first, and fails the call if the product of the sizes overflows.
    let values: Values = values
        .iter()
        .map(|_| allocate_filled(builder, sizes, ty.element, identity, ForAttributes::default()))
        .collect();
    let tier = |(number, ty): (usize, &Type)| {
        let words = words(builder, sizes, number);
        match *ty == flags::TYPE {
            true => flags::new(builder, words),
            false => builder.value(AllocateOp::zeroed(&[words]), ty.clone()),
        }
    };
    values.into_iter().chain(tiers.iter().enumerate().map(tier)).chain(sizes.iter().copied()).collect()
}

pub fn scatter(builder: &mut Builder, ty: &WorkspaceType, parts: &[Value], entry: &[Value]) -> Values {
    let (values, tiers, sizes) = split(ty, parts);
    let mut at = entry[2..].iter().zip(&sizes[1..]).fold(entry[1], |outer, (&coordinate, &size)| {
        let first = builder.mul(outer, size);
        builder.add(first, coordinate)
    });
    combine_at(builder, ty, values, at, entry[0]);
    for &tier in tiers {
        if is_flags(builder, tier) {
            flags::set(builder, tier, at, true);
            break;
        }
        let (one, place) = (builder.index(1), builder.by_constant(Opcode::And, at, (1 << WORD_BITS) - 1));
        at = builder.by_constant(Opcode::ShiftRight, at, WORD_BITS);
        let bits = [builder.load(tier, at), builder.arith(Opcode::ShiftLeft, &[one, place])];
        let word = builder.arith(Opcode::Or, &bits);
        builder.store(word, tier, at);
    }
    parts.into()
}

pub fn drain<'a>(
    lowering: &mut Lowering<'a>,
    ty: &WorkspaceType,
    parts: &[Value],
    carried: &[Value],
    visit: Visit<'_, 'a>,
) -> Values {
    let (builder, (_, tiers, sizes)) = (lowering.builder(), split(ty, parts));
    let range = [builder.index(0), words(builder, sizes, tiers.len() - 1)];
    let (at, current) = builder.open_for(carried);
    let next = descend(lowering, ty, parts, tiers, at, &current, visit);
    lowering.builder().close_for(range, carried, ForAttributes::default(), &next)
}

/// Visits the entries under the word `at` of the last of `tiers`, or with none left, the entry `at`.
fn descend<'a>(
    lowering: &mut Lowering<'a>,
    ty: &WorkspaceType,
    parts: &[Value],
    tiers: &[Value],
    at: Value,
    carried: &[Value],
    visit: Visit<'_, 'a>,
) -> Values {
    let builder = lowering.builder();
    let Some((&tier, below)) = tiers.split_last() else {
        let entry = take(builder, ty, parts, at);
        return visit(lowering, &entry, carried);
    };
    let zero = builder.index(0);
    let word = if is_flags(builder, tier) {
        flags::word(builder, tier, at)
    } else {
        let word = builder.load(tier, at);
        builder.store(zero, tier, at);
        word
    };
    let initial = [&[word], carried].concat();
    let first = builder.by_constant(Opcode::ShiftLeft, at, WORD_BITS);
    let (header, current) = builder
        .open_while(&initial, |builder, state| (builder.compare(Predicate::NotEqual, state[0], zero), state.into()));
    let (lowest, less_one) = (builder.arith(Opcode::TrailingZeros, &current[..1]), builder.offset(current[0], -1));
    let (child, rest) = (builder.add(first, lowest), builder.and(current[0], less_one));
    if is_flags(builder, tier) {
        flags::set(builder, tier, child, false);
    }
    let next = descend(lowering, ty, parts, below, child, &current[1..], visit);
    lowering.builder().close_while(&initial, header, &[&[rest], &next[..]].concat())[1..].into()
}

/// The value and the coordinates of the entry `at`, whose place is made ready for the next.
fn take(builder: &mut Builder, ty: &WorkspaceType, parts: &[Value], mut at: Value) -> Values {
    let (values, _, sizes) = split(ty, parts);
    let value = load_value(builder, values[0], at, ty.element);
    if let Some(reduction) = ty.reduction {
        let identity = builder.number(reduction.identity(ty.element), ty.element.into());
        values.iter().for_each(|&array| store_value(builder, identity, array, at));
    }
    let mut entry = Values::new();
    for &size in sizes[1..].iter().rev() {
        let divisor = builder.by_constant(Opcode::Max, size, 1);
        let outer = builder.arith(Opcode::Div, &[at, divisor]);
        let first = builder.mul(outer, divisor);
        entry.push(builder.sub(std::mem::replace(&mut at, outer), first));
    }
    entry.extend([at, value]);
    entry.reverse();
    entry
}
