//! Additions that keep what they round away.

use sparsec_dialects::{Builder, NumberKind, Opcode, Predicate, Value};

/// Kahan's step. From a total and what it has lost so far, the same two with `term` added. However many steps there
/// are, the total is off by about two roundings.
pub fn add(builder: &mut Builder, [total, lost]: [Value; 2], term: Value) -> [Value; 2] {
    let wanted = builder.add(term, lost);
    let next = builder.add(total, wanted);
    let added = builder.sub(next, total);
    let lost = builder.sub(wanted, added);
    [next, if_finite(builder, lost)]
}

/// Exactly what `left + right` rounds away, by Knuth's two-sum.
pub fn rounding_error(builder: &mut Builder, left: Value, right: Value) -> Value {
    let sum = builder.add(left, right);
    let of_right = builder.sub(sum, left);
    let of_left = builder.sub(sum, of_right);
    let errors = [builder.sub(left, of_left), builder.sub(right, of_right)];
    let error = builder.arith(Opcode::Add, &errors);
    if_finite(builder, error)
}

/// The error of an infinite total counts as 0, or it would turn that total into NaN.
fn if_finite(builder: &mut Builder, error: Value) -> Value {
    let (zero, difference) = (builder.constant(0, builder.ty(error).clone()), builder.sub(error, error));
    debug_assert!(builder.ty(error).element().kind() >= NumberKind::Float);
    let is_finite = builder.compare(Predicate::Equal, difference, zero);
    builder.select(is_finite, error, zero)
}
