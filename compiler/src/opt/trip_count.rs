//! Arithmetic on the bounds of a `loop.for`, for the passes that split a loop into a main loop and a remainder.

use sparsec_dialects::{Builder, Function, Opcode, Value};

/// Returns the number of iterations of a loop, or `None` unless its bounds are constants.
pub fn trip_count(function: &Function, lower: Value, upper: Value, step: i64) -> Option<i64> {
    let length = function.integer_constant(upper)?.checked_sub(function.integer_constant(lower)?)?;
    Some((length.max(0) as u64).div_ceil(step as u64) as i64)
}

/// Builds the upper bound of the main loop, `lower + (upper - lower) / step * step`. Less than one `step` remains after
/// it.
pub fn main_loop_end(builder: &mut Builder, lower: Value, upper: Value, step: i64) -> Value {
    if let Some(length) = trip_count(builder.function(), lower, upper, 1) {
        let lower = builder.function().integer_constant(lower).expect("the bounds are constants");
        return builder.index(lower + length / step * step);
    }
    let length = builder.sub(upper, lower);
    let steps = builder.by_constant(Opcode::Div, length, step);
    let covered = builder.by_constant(Opcode::Mul, steps, step);
    builder.add(lower, covered)
}
