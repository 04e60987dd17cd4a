//! `pow` and `hypot` of `f64`s, for a GPU, whose code cannot call the runtime's.

use smallvec::smallvec;
use sparsec_dialects::{Builder, Opcode, Predicate, Scalar, Value};

use super::transcendental::{exp, log, long_log};

/// A whole exponent up to this is done by multiplying, which is exact wherever the power is.
const SMALL_EXPONENT: f64 = 64.0;

/// Every number from here on is even.
const EVEN_FROM: f64 = (1u64 << 53) as f64;

fn test(builder: &mut Builder, predicate: Predicate, value: Value, constant: f64) -> Value {
    let constant = builder.float(constant, Scalar::F64);
    builder.compare(predicate, value, constant)
}

fn unless(builder: &mut Builder, condition: Value, constant: f64, value: Value) -> Value {
    let constant = builder.float(constant, Scalar::F64);
    builder.select(condition, constant, value)
}

/// The smaller is scaled by the larger, so that neither square overflows.
pub fn hypot(builder: &mut Builder, x: Value, y: Value) -> Value {
    let sizes = [x, y].map(|own| builder.arith(Opcode::Abs, &[own]));
    let [smaller, larger] = [Opcode::Min, Opcode::Max].map(|opcode| builder.arith(opcode, &sizes));
    let (ratio, one) = (builder.arith(Opcode::Div, &[smaller, larger]), builder.float(1.0, Scalar::F64));
    let square = builder.arith(Opcode::Fma, &[ratio, ratio, one]);
    let root = builder.arith(Opcode::Sqrt, &[square]);
    let (length, is_zero) = (builder.mul(larger, root), test(builder, Predicate::Equal, larger, 0.0));
    let infinite = sizes.map(|size| test(builder, Predicate::Equal, size, f64::INFINITY));
    let (length, is_infinite) = (unless(builder, is_zero, 0.0, length), builder.arith(Opcode::Or, &infinite));
    unless(builder, is_infinite, f64::INFINITY, length)
}

/// `exp(exponent * log(size))`. That product may be in the hundreds, so it needs more bits than the result.
fn by_logarithm(builder: &mut Builder, size: Value, exponent: Value) -> Value {
    let ([high, low], plain) = (long_log(builder, size), log(builder, size));
    let magnitude = builder.arith(Opcode::Abs, &[plain]);
    let is_finite = test(builder, Predicate::Less, magnitude, f64::INFINITY);
    let high = builder.select(is_finite, high, plain);
    // Unlike a product, this is never fused into a later sum.
    let zero = builder.float(0.0, Scalar::F64);
    let scaled = builder.arith(Opcode::Fma, &[high, exponent, zero]);
    let negated = builder.arith(Opcode::Neg, &[scaled]);
    let lost = [high, low].into_iter().fold(negated, |sum, part| builder.arith(Opcode::Fma, &[part, exponent, sum]));
    let power = exp(builder, scaled);
    let bounds = [test(builder, Predicate::Less, power, f64::INFINITY), test(builder, Predicate::NotEqual, power, 0.0)];
    let (corrected, is_in_range) =
        (builder.arith(Opcode::Fma, &[power, lost, power]), builder.and(bounds[0], bounds[1]));
    builder.select(is_in_range, corrected, power)
}

/// It has C's special cases.
pub fn pow(builder: &mut Builder, base: Value, exponent: Value) -> Value {
    let [size, times] = [base, exponent].map(|own| builder.arith(Opcode::Abs, &[own]));
    let (whole, one) = (builder.cast(times, Scalar::I64), builder.float(1.0, Scalar::F64));
    let (rounded, is_modest) = (builder.cast(whole, Scalar::F64), test(builder, Predicate::Less, times, EVEN_FROM));
    let (is_whole, is_short) = (
        builder.compare(Predicate::Equal, rounded, times),
        test(builder, Predicate::LessOrEqual, times, SMALL_EXPONENT),
    );
    let is_set = |builder: &mut Builder, bits: Value| {
        let lowest = builder.by_constant(Opcode::And, bits, 1);
        builder.compare_with(Predicate::Equal, lowest, 1)
    };

    let (general, is_small) = (by_logarithm(builder, size, exponent), builder.and(is_whole, is_short));
    let power = builder.when(is_small, &[general], |builder| {
        let has_bits = |builder: &mut Builder, state: &[Value]| builder.compare_with(Predicate::NotEqual, state[2], 0);
        let product = builder.repeat(&[one, size, whole], has_bits, |builder, state| {
            let (takes, product) = (is_set(builder, state[2]), builder.mul(state[0], state[1]));
            smallvec![
                builder.select(takes, product, state[0]),
                builder.mul(state[1], state[1]),
                builder.by_constant(Opcode::ShiftRight, state[2], 1)
            ]
        })[0];
        let (inverse, is_inverted) =
            (builder.arith(Opcode::Div, &[one, product]), test(builder, Predicate::Less, exponent, 0.0));
        smallvec![builder.select(is_inverted, inverse, product)]
    })[0];
    let are_trivial =
        [test(builder, Predicate::Equal, size, 1.0), test(builder, Predicate::Equal, times, f64::INFINITY)];
    let (is_flat, is_one) = (builder.and(are_trivial[0], are_trivial[1]), test(builder, Predicate::Equal, base, 1.0));
    let is_one = builder.arith(Opcode::Or, &[is_flat, is_one]);
    let power = unless(builder, is_one, 1.0, power);

    let (bits, negated) = (builder.bitcast(base, Scalar::I64), builder.arith(Opcode::Neg, &[power]));
    let signs = [builder.compare_with(Predicate::Less, bits, 0), is_set(builder, whole), is_whole];
    let is_negated = signs.into_iter().fold(is_modest, |all, own| builder.and(all, own));
    let power = builder.select(is_negated, negated, power);
    let faults = [
        test(builder, Predicate::Less, base, 0.0),
        test(builder, Predicate::Less, size, f64::INFINITY),
        builder.arith(Opcode::Not, &[is_whole]),
    ];
    let is_complex = faults.into_iter().fold(is_modest, |all, own| builder.and(all, own));
    unless(builder, is_complex, f64::NAN, power)
}
