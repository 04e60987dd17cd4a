//! Arithmetic on the bounds of a `loop.for`, for the passes that split a loop into a main loop and a remainder.

use sparsec_dialects::{AddOp, Builder, Function, Opcode, Value};

/// Returns the number of iterations of a loop, or `None` unless its bounds differ by a constant.
pub fn trip_count(function: &Function, lower: Value, upper: Value, step: i64) -> Option<i64> {
    let [(lower_base, lower), (upper_base, upper)] = [lower, upper].map(|bound| split_constant_term(function, bound));
    let length = upper.checked_sub(lower).filter(|_| lower_base == upper_base)?;
    Some((length.max(0) as u64).div_ceil(step as u64) as i64)
}

/// Builds the upper bound of the main loop, `lower + (upper - lower) / step * step`. Less than one `step` remains after
/// it.
pub fn main_loop_end(builder: &mut Builder, lower: Value, upper: Value, step: i64) -> Value {
    if let Some(length) = trip_count(builder.function(), lower, upper, 1) {
        let (base, constant) = split_constant_term(builder.function(), lower);
        return add_constant_term(builder, base, constant + length / step * step);
    }
    let length = builder.sub(upper, lower);
    let steps = builder.by_constant(Opcode::Div, length, step);
    let covered = builder.by_constant(Opcode::Mul, steps, step);
    builder.add(lower, covered)
}

/// Writes `index` as `base + constant`. The base is `None` if the index is a constant.
pub fn split_constant_term(function: &Function, index: Value) -> (Option<Value>, i64) {
    let sum =
        function.defining_op::<AddOp>(index).and_then(|add| Some((add.left, function.integer_constant(add.right)?)));
    match (function.integer_constant(index), sum) {
        (Some(constant), _) => (None, constant),
        (_, Some((base, constant))) => (Some(base), constant),
        _ => (Some(index), 0),
    }
}

/// Builds `base + constant`: the inverse of [`split_constant_term`].
pub fn add_constant_term(builder: &mut Builder, base: Option<Value>, constant: i64) -> Value {
    match (base, constant) {
        (None, _) => builder.index(constant),
        (Some(base), 0) => base,
        (Some(base), _) => builder.offset(base, constant),
    }
}
