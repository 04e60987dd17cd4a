//! Compensated addition, which keeps what each addition rounds away, so that the error of a long sum does not grow with
//! its length. It keeps the type of the terms, so unlike a wider total it works for `f64`, and leaves vectors as wide
//! as they are.

use sparsec_dialects::{Builder, NumberKind, Opcode, Predicate, Value};

/// One step of Kahan summation: adds `term`, and returns the new `[total, compensation]`. The compensation is what the
/// total has lost to rounding so far. However many steps there are, the total is off by about two roundings.
pub fn add(builder: &mut Builder, [total, compensation]: [Value; 2], term: Value) -> [Value; 2] {
    let corrected_term = builder.add(term, compensation);
    let next_total = builder.add(total, corrected_term);
    let actually_added = builder.sub(next_total, total);
    let next_compensation = builder.sub(corrected_term, actually_added);
    [next_total, zero_unless_finite(builder, next_compensation)]
}

/// Exactly what `left + right` rounds away, by Knuth's two-sum.
pub fn rounding_error(builder: &mut Builder, left: Value, right: Value) -> Value {
    let sum = builder.add(left, right);
    let right_in_sum = builder.sub(sum, left);
    let left_in_sum = builder.sub(sum, right_in_sum);
    let errors = [builder.sub(left, left_in_sum), builder.sub(right, right_in_sum)];
    let error = builder.arith(Opcode::Add, &errors);
    zero_unless_finite(builder, error)
}

/// Replaces an infinite or NaN `error` with 0. An infinite total has such an error, and adding it would make the total
/// NaN.
fn zero_unless_finite(builder: &mut Builder, error: Value) -> Value {
    let (zero, difference) = (builder.constant(0, builder.ty(error).clone()), builder.sub(error, error));
    debug_assert!(builder.ty(error).element().kind() >= NumberKind::Float);
    let is_finite = builder.compare(Predicate::Equal, difference, zero);
    builder.select(is_finite, error, zero)
}
