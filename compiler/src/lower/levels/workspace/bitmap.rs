//! The `bitmap` and `bytemap` workspaces: a dense array with a value for every point, and bits that mark the values in
//! use.
//!
//! The bits form a tree of *tiers*. Tier 0 has a bit for each value, and each higher tier has a bit for each nonzero
//! word of the tier below. A drain follows the set bits down from the top tier. So it meets the entries in order, with
//! no sorting, and resets only the values that were touched. In a [`bytemap`] the top tier has a byte for each bit.

use sparsec_dialects::{AllocateOp, Builder, ForAttributes, Opcode, Predicate, Type, Value, Values, WorkspaceType};

use super::{EmitDrainBody, bytemap, combine_at, part_types};
use crate::lower::levels::LevelLowering;
use crate::lower::levels::memory::{allocate_filled, load_value, store_value};

/// A word of a tier has 2^6 = 64 bits.
const LOG2_WORD_BITS: i64 = 6;

/// The parts of the workspace, or their types, in order.
struct BitmapParts<'p, T> {
    /// The array of values and, for a compensated sum, the array of compensation terms.
    values: &'p [T],
    /// From the lowest tier to the top.
    tiers: &'p [T],
    /// The size of each level that the workspace covers.
    sizes: &'p [T],
}

impl<'p, T> BitmapParts<'p, T> {
    fn new(ty: &WorkspaceType, parts: &'p [T]) -> Self {
        let (values, tiers_and_sizes) = parts.split_at(1 + usize::from(ty.is_compensated));
        let (tiers, sizes) = tiers_and_sizes.split_at(tiers_and_sizes.len() - ty.rank as usize);
        BitmapParts { values, tiers, sizes }
    }
}

fn is_bytemap(builder: &Builder, tier: Value) -> bool {
    builder.ty(tier) == &bytemap::TYPE
}

/// The number of words in the tier at this `height`, where the lowest is 0.
fn word_count(builder: &mut Builder, sizes: &[Value], height: usize) -> Value {
    let points = sizes[1..].iter().fold(sizes[0], |points, &size| builder.mul(points, size));
    let full_words = builder.by_constant(Opcode::ShiftRight, points, LOG2_WORD_BITS * (height as i64 + 1));
    builder.offset(full_words, 1)
}

/// Allocates an empty workspace, and returns its parts.
pub fn new(builder: &mut Builder, ty: &WorkspaceType, sizes: &[Value]) -> Values {
    let (types, identity) = (part_types(ty), ty.reduction.map(|reduction| reduction.identity(ty.element)));
    let BitmapParts { values, tiers, .. } = BitmapParts::new(ty, &types);
    // The values are allocated first, because that fails the call if the product of the sizes overflows.
    let values: Values = values
        .iter()
        .map(|_| allocate_filled(builder, sizes, ty.element, identity, ForAttributes::default()))
        .collect();
    let allocate_tier = |(height, ty): (usize, &Type)| {
        let words = word_count(builder, sizes, height);
        match *ty == bytemap::TYPE {
            true => bytemap::new(builder, words),
            false => builder.value(AllocateOp::zeroed(&[words]), ty.clone()),
        }
    };
    values.into_iter().chain(tiers.iter().enumerate().map(allocate_tier)).chain(sizes.iter().copied()).collect()
}

/// Adds `entry`, which is `value, coordinates...`, and marks it in every tier. Returns the parts, which never change.
pub fn scatter(builder: &mut Builder, ty: &WorkspaceType, parts: &[Value], entry: &[Value]) -> Values {
    let BitmapParts { values, tiers, sizes } = BitmapParts::new(ty, parts);
    let (value, coordinates) = (entry[0], &entry[1..]);
    let mut index = coordinates[1..].iter().zip(&sizes[1..]).fold(coordinates[0], |outer, (&coordinate, &size)| {
        let first = builder.mul(outer, size);
        builder.add(first, coordinate)
    });
    combine_at(builder, ty, values, index, value);
    for &tier in tiers {
        if is_bytemap(builder, tier) {
            bytemap::set(builder, tier, index);
            break;
        }
        let (one, bit) = (builder.index(1), builder.by_constant(Opcode::And, index, (1 << LOG2_WORD_BITS) - 1));
        index = builder.by_constant(Opcode::ShiftRight, index, LOG2_WORD_BITS);
        let (word, mask) = (builder.load(tier, index), builder.arith(Opcode::ShiftLeft, &[one, bit]));
        let marked = builder.arith(Opcode::Or, &[word, mask]);
        builder.store(marked, tier, index);
    }
    parts.into()
}

/// Runs `body` on each entry in order, and leaves the workspace empty. Returns the final loop-carried values.
pub fn drain<'a>(
    lowering: &mut LevelLowering<'a>,
    ty: &WorkspaceType,
    parts: &[Value],
    carried: &[Value],
    body: EmitDrainBody<'_, 'a>,
) -> Values {
    let (builder, BitmapParts { tiers, sizes, .. }) = (lowering.builder(), BitmapParts::new(ty, parts));
    let range = [builder.index(0), word_count(builder, sizes, tiers.len() - 1)];
    let (word_index, current) = builder.open_for(carried);
    let next = drain_subtree(lowering, ty, parts, tiers, word_index, &current, body);
    lowering.builder().close_for(range, carried, ForAttributes::default(), &next)
}

/// Drains the entries under the word at `index` in the last of `tiers`. If `tiers` is empty, `index` is that of one
/// value.
fn drain_subtree<'a>(
    lowering: &mut LevelLowering<'a>,
    ty: &WorkspaceType,
    parts: &[Value],
    tiers: &[Value],
    index: Value,
    carried: &[Value],
    body: EmitDrainBody<'_, 'a>,
) -> Values {
    let builder = lowering.builder();
    let Some((&tier, lower_tiers)) = tiers.split_last() else {
        let entry = take_entry(builder, ty, parts, index);
        return body(lowering, &entry, carried);
    };
    let zero = builder.index(0);
    let word = if is_bytemap(builder, tier) {
        bytemap::load_as_word(builder, tier, index)
    } else {
        let word = builder.load(tier, index);
        builder.store(zero, tier, index);
        word
    };
    // The loop carries the bits that it has not visited yet, and takes the lowest in each iteration.
    let initial = [&[word], carried].concat();
    let first_child = builder.by_constant(Opcode::ShiftLeft, index, LOG2_WORD_BITS);
    let (header, current) = builder
        .open_while(&initial, |builder, state| (builder.compare(Predicate::NotEqual, state[0], zero), state.into()));
    let (lowest, less_one) = (builder.arith(Opcode::TrailingZeros, &current[..1]), builder.offset(current[0], -1));
    let (child, higher_bits) = (builder.add(first_child, lowest), builder.and(current[0], less_one));
    if is_bytemap(builder, tier) {
        bytemap::clear(builder, tier, child);
    }
    let next = drain_subtree(lowering, ty, parts, lower_tiers, child, &current[1..], body);
    lowering.builder().close_while(&initial, header, &[&[higher_bits], &next[..]].concat())[1..].into()
}

/// Returns `value, coordinates...` for the value at `index`, and resets that value to the reduction's identity.
fn take_entry(builder: &mut Builder, ty: &WorkspaceType, parts: &[Value], mut index: Value) -> Values {
    let BitmapParts { values, sizes, .. } = BitmapParts::new(ty, parts);
    let value = load_value(builder, values[0], index, ty.element);
    if let Some(reduction) = ty.reduction {
        let identity = builder.number(reduction.identity(ty.element), ty.element.into());
        values.iter().for_each(|&array| store_value(builder, identity, array, index));
    }
    // Division recovers the coordinates from the last to the first, so the entry is built backwards.
    let mut entry = Values::new();
    for &size in sizes[1..].iter().rev() {
        let [outer, coordinate] = builder.div_rem(index, size);
        entry.push(coordinate);
        index = outer;
    }
    entry.extend([index, value]);
    entry.reverse();
    entry
}
