//! Expands `pow` and `hypot` of `f64`s, so that they need no call of the runtime.
//!
//! ```text
//! pow x, y            repeated squaring if y is a small integer, and otherwise exp(y * log |x|)
//! hypot x, y          sqrt((s * x)^2 + (s * y)^2) / s, where s is a power of two
//! ```

use smallvec::smallvec;
use sparsec_dialects::{Builder, Opcode, Predicate, Scalar, Value};

use super::real::Real;
use super::transcendental::{exp, extended_log, log};

/// An integer exponent up to this magnitude uses repeated squaring, which is exact whenever the power is representable.
const SMALL_EXPONENT: f64 = 64.0;

/// Every `f64` of at least this magnitude is an even integer.
const EVEN_FROM: f64 = (1u64 << 53) as f64;

fn compare_to(builder: &mut Builder, predicate: Predicate, value: Value, constant: f64) -> Value {
    let constant = builder.float(constant, Scalar::F64);
    builder.compare(predicate, value, constant)
}

/// Builds `condition ? constant : value`.
fn replace_if(builder: &mut Builder, condition: Value, constant: f64, value: Value) -> Value {
    let constant = builder.float(constant, Scalar::F64);
    builder.select(condition, constant, value)
}

/// Builds `sqrt(x * x + y * y)`. Operands whose squares could overflow or underflow are scaled by a power of two, which
/// rounds nothing, so that the length of `3, 4` is exactly 5.
pub fn hypot<'r, 'b>(x: Real<'r, 'b>, y: Real<'r, 'b>) -> Real<'r, 'b> {
    let (x, y, [edge, step]) = (x.abs(), y.abs(), [500, 600].map(|exponent| 2f64.powi(exponent)));
    let larger = x.is_below(y).select(y, x);
    let [scale, inverse] = [step, 1.0 / step]
        .map(|step| larger.is_above(edge).select(1.0 / step, larger.is_below(1.0 / edge).select(step, 1.0)));
    let (scaled_x, scaled_y) = (x * scale, y * scale);
    let length = scaled_x.mul_add(scaled_x, scaled_y * scaled_y).sqrt() * inverse;
    x.equals(f64::INFINITY).select(x, y.equals(f64::INFINITY).select(y, length))
}

/// Builds `exp(exponent * log(magnitude))`. That product may be in the hundreds, and `exp` turns its absolute error
/// into a relative one, so it is computed with more bits than an `f64` has.
fn pow_by_logarithm(builder: &mut Builder, magnitude: Value, exponent: Value) -> Value {
    let ([high, low], plain_log) = (extended_log(builder, magnitude), log(builder, magnitude));
    let log_magnitude = builder.arith(Opcode::Abs, &[plain_log]);
    let is_finite = compare_to(builder, Predicate::Less, log_magnitude, f64::INFINITY);
    let high = builder.select(is_finite, high, plain_log);
    // The rounding error of `scaled` is recovered below. So it is an `fma` with zero: a plain product might be fused
    // into a later sum, and never rounded.
    let zero = builder.float(0.0, Scalar::F64);
    let scaled = builder.arith(Opcode::Fma, &[high, exponent, zero]);
    let negated = builder.arith(Opcode::Neg, &[scaled]);
    let error = [high, low].into_iter().fold(negated, |sum, part| builder.arith(Opcode::Fma, &[part, exponent, sum]));
    let power = exp(builder, scaled);
    let bounds = [
        compare_to(builder, Predicate::Less, power, f64::INFINITY),
        compare_to(builder, Predicate::NotEqual, power, 0.0),
    ];
    let (corrected, is_in_range) =
        (builder.arith(Opcode::Fma, &[power, error, power]), builder.and(bounds[0], bounds[1]));
    builder.select(is_in_range, corrected, power)
}

/// Builds `base` raised to `exponent`, with the special cases of C's `pow`. If the result is only `needed_as` an `f32`,
/// the logarithm is accurate enough for every exponent, so there is no loop.
pub fn pow(builder: &mut Builder, base: Value, exponent: Value, needed_as: Scalar) -> Value {
    let [magnitude, exponent_magnitude] = [base, exponent].map(|operand| builder.arith(Opcode::Abs, &[operand]));
    let (integer_exponent, one) = (builder.cast(exponent_magnitude, Scalar::I64), builder.float(1.0, Scalar::F64));
    let (rounded, may_be_odd_or_fractional) = (
        builder.cast(integer_exponent, Scalar::F64),
        compare_to(builder, Predicate::Less, exponent_magnitude, EVEN_FROM),
    );
    let (is_integer, is_short) = (
        builder.compare(Predicate::Equal, rounded, exponent_magnitude),
        compare_to(builder, Predicate::LessOrEqual, exponent_magnitude, SMALL_EXPONENT),
    );
    let is_odd = |builder: &mut Builder, bits: Value| {
        let lowest = builder.by_constant(Opcode::And, bits, 1);
        builder.compare_with(Predicate::Equal, lowest, 1)
    };

    let (general, is_small) = (pow_by_logarithm(builder, magnitude, exponent), builder.and(is_integer, is_short));
    // `exp(0 * log(0))` would be NaN.
    let has_zero_exponent = compare_to(builder, Predicate::Equal, exponent, 0.0);
    let general = replace_if(builder, has_zero_exponent, 1.0, general);
    let is_small = if needed_as == Scalar::F64 { is_small } else { builder.bool(false) };
    let power = builder.when(is_small, &[general], |builder| {
        let has_bits = |builder: &mut Builder, state: &[Value]| builder.compare_with(Predicate::NotEqual, state[2], 0);
        let product = builder.repeat(&[one, magnitude, integer_exponent], has_bits, |builder, state| {
            let (is_factor, product) = (is_odd(builder, state[2]), builder.mul(state[0], state[1]));
            smallvec![
                builder.select(is_factor, product, state[0]),
                builder.mul(state[1], state[1]),
                builder.by_constant(Opcode::ShiftRight, state[2], 1)
            ]
        })[0];
        let (inverse, is_inverted) =
            (builder.arith(Opcode::Div, &[one, product]), compare_to(builder, Predicate::Less, exponent, 0.0));
        smallvec![builder.select(is_inverted, inverse, product)]
    })[0];
    // 1 to any power, even NaN, is 1. So is -1 to an infinite power.
    let unit_conditions = [
        compare_to(builder, Predicate::Equal, magnitude, 1.0),
        compare_to(builder, Predicate::Equal, exponent_magnitude, f64::INFINITY),
    ];
    let (is_unit_to_infinity, is_one) =
        (builder.and(unit_conditions[0], unit_conditions[1]), compare_to(builder, Predicate::Equal, base, 1.0));
    let is_one = builder.arith(Opcode::Or, &[is_unit_to_infinity, is_one]);
    let power = replace_if(builder, is_one, 1.0, power);

    // The power is negative if the base has its sign bit set and the exponent is an odd integer.
    let (bits, negated) = (builder.bitcast(base, Scalar::I64), builder.arith(Opcode::Neg, &[power]));
    let negation_conditions =
        [builder.compare_with(Predicate::Less, bits, 0), is_odd(builder, integer_exponent), is_integer];
    let is_negated =
        negation_conditions.into_iter().fold(may_be_odd_or_fractional, |all, condition| builder.and(all, condition));
    let power = builder.select(is_negated, negated, power);
    // A finite negative base has no real power with a fractional exponent.
    let nan_conditions = [
        compare_to(builder, Predicate::Less, base, 0.0),
        compare_to(builder, Predicate::Less, magnitude, f64::INFINITY),
        builder.arith(Opcode::Not, &[is_integer]),
    ];
    let is_complex =
        nan_conditions.into_iter().fold(may_be_odd_or_fractional, |all, condition| builder.and(all, condition));
    replace_if(builder, is_complex, f64::NAN, power)
}
