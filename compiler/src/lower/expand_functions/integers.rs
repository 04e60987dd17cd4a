//! Expands the functions of two `i64`s, so that they need no call of the runtime. They are built from
//! the unsigned division and shifts that the IR has.

use sparsec_dialects::{Builder, MathFunction, Opcode, Predicate, Scalar, Value};

pub fn expand(builder: &mut Builder, function: MathFunction, x: Value, y: Value) -> Value {
    use MathFunction::*;
    let [zero, all_ones] = [0, -1].map(|constant| builder.constant(constant, Scalar::I64.into()));
    let amount = builder.by_constant(Opcode::And, y, 63);
    match function {
        And => builder.and(x, y),
        Or => builder.arith(Opcode::Or, &[x, y]),
        Xor => builder.xor(x, y),
        ShiftLeft => builder.arith(Opcode::ShiftLeft, &[x, amount]),
        UnsignedShiftRight => builder.arith(Opcode::ShiftRight, &[x, amount]),
        ShiftRight => {
            // A negative number is shifted with its bits inverted, which brings in ones.
            let is_negative = builder.compare(Predicate::Less, x, zero);
            let sign = builder.select(is_negative, all_ones, zero);
            let inverted = builder.xor(x, sign);
            let shifted = builder.arith(Opcode::ShiftRight, &[inverted, amount]);
            builder.xor(shifted, sign)
        }
        _ => {
            let has_divisor = builder.compare(Predicate::NotEqual, y, zero);
            let divisor = builder.select(has_divisor, y, all_ones);
            let result = divide(builder, function, x, divisor);
            builder.select(has_divisor, result, zero)
        }
    }
}

/// A quotient or a remainder, for a `y` other than 0.
fn divide(builder: &mut Builder, function: MathFunction, x: Value, y: Value) -> Value {
    use MathFunction::*;
    let is_signed = !matches!(function, UnsignedQuotient | UnsignedRemainder);
    let negate_if = |builder: &mut Builder, condition, value| {
        let negated = builder.arith(Opcode::Neg, &[value]);
        builder.select(condition, negated, value)
    };
    let signs = [x, y]
        .map(|operand| if is_signed { builder.compare_with(Predicate::Less, operand, 0) } else { builder.bool(false) });
    let magnitudes = [(x, signs[0]), (y, signs[1])].map(|(operand, sign)| {
        let magnitude = negate_if(builder, sign, operand);
        builder.cast(magnitude, Scalar::U64)
    });
    let (quotient, y_is_positive) = (builder.arith(Opcode::Div, &magnitudes), builder.arith(Opcode::Not, &signs[1..]));
    let (quotient, is_negative) =
        (builder.cast(quotient, Scalar::I64), builder.select(signs[0], y_is_positive, signs[1]));
    let quotient = negate_if(builder, is_negative, quotient);
    let product = builder.mul(quotient, y);
    let remainder = builder.sub(x, product);
    let (direction, needs_adjusting) = match function {
        SignedRemainder | UnsignedRemainder => return remainder,
        FloorQuotient => (-1, is_negative),
        CeilQuotient => (1, builder.arith(Opcode::Not, &[is_negative])),
        _ => return quotient,
    };
    let (is_inexact, adjusted) =
        (builder.compare_with(Predicate::NotEqual, remainder, 0), builder.offset(quotient, direction));
    let is_adjusted = builder.and(is_inexact, needs_adjusting);
    builder.select(is_adjusted, adjusted, quotient)
}
