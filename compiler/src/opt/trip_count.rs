//! How far a `loop.for` runs.

use sparsec_dialects::{Builder, Function, Opcode, Value};

/// How many times a loop runs, if its bounds are constants.
pub fn trip_count(function: &Function, low: Value, high: Value, step: i64) -> Option<i64> {
    let length = function.integer_constant(high)?.checked_sub(function.integer_constant(low)?)?;
    Some((length.max(0) as u64).div_ceil(step as u64) as i64)
}

/// Where the whole steps from `low` to `high` end.
pub fn whole_steps_end(builder: &mut Builder, low: Value, high: Value, step: i64) -> Value {
    if let Some(length) = trip_count(builder.function(), low, high, 1) {
        let low = builder.function().integer_constant(low).expect("the bounds are constants");
        return builder.index(low + length / step * step);
    }
    let length = builder.sub(high, low);
    let steps = builder.by_constant(Opcode::Div, length, step);
    let covered = builder.by_constant(Opcode::Mul, steps, step);
    builder.add(low, covered)
}
