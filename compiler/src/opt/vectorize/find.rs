//! Expands `loop.find` into a binary search: in registers for a vector of keys, and in memory for one key.

use sparsec_dialects::{Builder, FindOp, LoadOp, Opcode, PermuteOp, Predicate, Rewriter, Scalar, Type, Value};

use super::scattered::Scattered;
use crate::lower::levels::lower_bound;

/// Returns `found, position`.
pub fn expand_scalar(rewriter: &mut Rewriter, op: FindOp) -> [Value; 2] {
    let [buffer, begin, count, key] = rewriter.get_each([op.buffer, op.begin, op.count, op.key]);
    let builder = &mut rewriter.builder;
    let element_at = |builder: &mut Builder, position| {
        let stored = builder.load(buffer, position);
        builder.cast(stored, Scalar::U32)
    };
    let end = builder.add(begin, count);
    let last = builder.offset(end, -1);
    let position = lower_bound(builder, [begin, last], key, element_at);
    let stored = element_at(builder, position);
    [builder.compare(Predicate::Equal, stored, key), position]
}

/// Returns the mask of the keys that are found, and their positions. Each step of the search is one permutation of the
/// window and one comparison, for all the keys.
pub fn expand_vector(rewriter: &mut Rewriter, op: FindOp) -> (Value, Scattered) {
    let [buffer, begin, count, keys] = rewriter.get_each([op.buffer, op.begin, op.count, op.key]);
    let (builder, ty) = (&mut rewriter.builder, Type::Vector(Scalar::U32, op.window as u32));
    let load = LoadOp { active_lanes: Some(count), ..LoadOp::new(buffer, begin) };
    let stored = builder.value(load, ty.with_element(builder.ty(buffer).element()));
    let (window, largest) = (builder.cast(stored, Scalar::U32), builder.constant(u32::MAX.into(), ty.clone()));
    let padded = builder.arith(Opcode::Blend, &[count, window, largest]);
    let mut lanes = builder.constant(0, ty.clone());
    for step in (0..op.window.ilog2()).rev().map(|bit| 1 << bit) {
        let (probed, later) = (builder.offset(lanes, step - 1), builder.offset(lanes, step));
        let probe = builder.value(PermuteOp::new(probed, padded), ty.clone());
        let is_too_small = builder.compare(Predicate::Less, probe, keys);
        lanes = builder.select(is_too_small, later, lanes);
    }
    // A search ends in the padding only for a key above some element. The load has put zeros there, which differ from
    // it.
    let nearest = builder.value(PermuteOp::new(lanes, window), ty);
    let found = builder.compare(Predicate::Equal, nearest, keys);
    (found, Scattered { base: begin, offsets: lanes, scale: 1, window: Some(count) })
}
