//! Expands the rarer functions of real numbers into code that vectorises, and that a GPU can run. Each is
//! computed to within a few units in the last place, and has the special values that C gives it.

use std::cell::RefCell;
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, LOG10_E, PI};

use smallvec::smallvec;
use sparsec_dialects::{Builder, MathFunction, Opcode, Predicate, Scalar, Value};

use super::real::{Real, alternating, factorial};
use super::transcendental::extended_log;
use super::{pow_hypot, trigonometry};

/// From here on, adding 1 to a square changes nothing, and the square may overflow.
const LARGE: f64 = 1e150;
/// `exp` overflows a little beyond this, before `sinh` and `cosh` do.
const NEAR_OVERFLOW: f64 = 700.0;
/// What the constants `LOG2_E` and `LOG10_E` lack.
const LOG2_E_LOW: f64 = 2.0355273740931033e-17;
const LOG10_E_LOW: f64 = 1.098319650216765e-17;

/// `log(erfc(1 + t))` for `t` from 0 to 3, as a polynomial that is fitted by least squares. It gives `erf` to within an
/// `f32`'s rounding.
const LOG_ERFC: [f64; 8] = [
    -1.849605511e+00,
    -2.638967445e+00,
    -8.431078962e-01,
    -4.155981862e-02,
    1.003878934e-02,
    -2.004023268e-03,
    2.856014135e-04,
    -2.095360747e-05,
];

/// Builds `function` of one or two `f64`s, or of `f32`s if it [has a form for those](MathFunction::has_an_f32_form).
/// Returns `None` for a function of complex numbers.
pub fn expand(builder: &mut Builder, function: MathFunction, operands: &[Value]) -> Option<Value> {
    use MathFunction::*;
    let builder = RefCell::new(builder);
    let [x, y] = [operands[0], operands[operands.len() - 1]].map(|operand| Real::new(&builder, operand));
    let magnitude = x.abs();
    let result = match function {
        Hypot => pow_hypot::hypot(x, y),
        RoundEven => x.round_even(),
        Floor => floor(x),
        Ceil => -floor(-x),
        Trunc => floor(magnitude).copysign(x),
        Round => {
            let whole = floor(magnitude);
            (magnitude - whole).is_below(0.5).select(whole, whole + 1.0).copysign(x)
        }
        CopySign => x.copysign(y),
        Remainder => remainder(x, y),
        Sin | Cos | Tan => {
            let [sin, cos] = trigonometry::sin_cos(x);
            if function == Tan { sin / cos } else { [sin, cos][usize::from(function == Cos)] }
        }
        Asin => trigonometry::atan2(x, ((1.0 - x) * (1.0 + x)).sqrt()),
        Acos => trigonometry::atan2(((1.0 - x) * (1.0 + x)).sqrt(), x),
        Atan => trigonometry::atan2(x, x.constant(1.0)),
        Atan2 => trigonometry::atan2(x, y),
        Sinh => {
            let t = expm1(magnitude);
            magnitude.is_above(NEAR_OVERFLOW).select(half_exp(magnitude), 0.5 * (t + t / (t + 1.0))).copysign(x)
        }
        Cosh => {
            let e = magnitude.exp();
            magnitude.is_above(NEAR_OVERFLOW).select(half_exp(magnitude), 0.5 * (e + 1.0 / e))
        }
        Asinh => {
            let moderate = log1p(magnitude + x * x / (1.0 + x.mul_add(x, 1.0).sqrt()));
            magnitude.is_above(LARGE).select(magnitude.log() + LN_2, moderate).copysign(x)
        }
        Acosh => {
            let t = x - 1.0;
            let moderate = t.is_below(0.0).select(f64::NAN, log1p(t + (t * (t + 2.0)).sqrt()));
            x.is_above(LARGE).select(x.log() + LN_2, moderate)
        }
        Atanh => (0.5 * log1p(2.0 * magnitude / (1.0 - magnitude))).copysign(x),
        Erf if x.is_single() => {
            let t = magnitude.is_above(4.0).select(4.0, magnitude) - 1.0;
            let tail = t.series(LOG_ERFC.len() as u32, |power| LOG_ERFC[power as usize]).exp();
            magnitude.is_above(1.0).select((1.0 - tail).copysign(x), erf_near_zero(x))
        }
        Erf => {
            let [large] =
                magnitude.is_above(1.0).then([erf_near_zero(x)], || [(1.0 - erfc_tail(magnitude)).copysign(x)]);
            large
        }
        Erfc => {
            let tail = erfc_tail(magnitude);
            magnitude.is_below(0.5).select(1.0 - erf_near_zero(x), x.is_below(0.0).select(2.0 - tail, tail))
        }
        Exp2 => {
            // The power of two is exact. It is applied in two halves, since it may be out of range alone.
            let x = magnitude.is_above(2000.0).select(x.constant(2000.0).copysign(x), x);
            let (whole, half) = (x.round_even(), (0.5 * x).round_even());
            ((x - whole) * LN_2).exp() * power_of_two(half) * power_of_two(whole - half)
        }
        Expm1 => expm1(x),
        Log2 => scaled_log(x, [LOG2_E, LOG2_E_LOW]),
        Log10 => scaled_log(x, [LOG10_E, LOG10_E_LOW]),
        Log1p => log1p(x),
        Cbrt => {
            // One step of Newton's method restores the digits that the logarithm loses.
            let guess = (magnitude.log() / 3.0).exp();
            let root = guess + (magnitude / (guess * guess) - guess) / 3.0;
            root.equals(root).select(root.copysign(x), x)
        }
        _ => return None,
    };
    Some(result.value)
}

/// `2^n`, for a whole `n` from -1022 to 1023. Adding 2^52 leaves the biased exponent in the lowest bits.
fn power_of_two<'r, 'b>(n: Real<'r, 'b>) -> Real<'r, 'b> {
    (n + (2f64.powi(52) + 1023.0)).map(|builder, sum| {
        let bits = builder.bitcast(sum, Scalar::I64);
        let bits = builder.by_constant(Opcode::ShiftLeft, bits, 52);
        builder.bitcast(bits, Scalar::F64)
    })
}

fn floor<'r, 'b>(x: Real<'r, 'b>) -> Real<'r, 'b> {
    let nearest = x.round_even();
    x.is_below(nearest).select(nearest - 1.0, nearest)
}

/// C's `fmod`, by long division in base 2, every step of which is exact.
fn remainder<'r, 'b>(x: Real<'r, 'b>, y: Real<'r, 'b>) -> Real<'r, 'b> {
    let is_defined = |dividend: Real<'r, 'b>| y.abs().is_above(0.0).select(dividend, f64::NAN);
    // With a NaN for an undefined result, neither loop runs.
    let (dividend, divisor) = (is_defined(x.abs().is_below(f64::INFINITY).select(x.abs(), f64::NAN)), y.abs().value);
    let rest = dividend.map(|builder, dividend| {
        let half = builder.float(0.5, Scalar::F64);
        let can_double = |builder: &mut Builder, state: &[Value]| {
            let doubled = builder.add(state[0], state[0]);
            builder.compare(Predicate::LessOrEqual, doubled, dividend)
        };
        let largest =
            builder.repeat(&[divisor], can_double, |builder, state| smallvec![builder.add(state[0], state[0])]);
        let is_too_large =
            |builder: &mut Builder, state: &[Value]| builder.compare(Predicate::LessOrEqual, divisor, state[0]);
        builder.repeat(&[dividend, largest[0]], is_too_large, |builder, state| {
            let (fits, less) =
                (builder.compare(Predicate::LessOrEqual, state[1], state[0]), builder.sub(state[0], state[1]));
            smallvec![builder.select(fits, less, state[0]), builder.arith(Opcode::Mul, &[state[1], half])]
        })[0]
    });
    rest.copysign(x)
}

fn expm1<'r, 'b>(x: Real<'r, 'b>) -> Real<'r, 'b> {
    x.abs()
        .is_below(0.5)
        .select(x * x.series(if x.is_single() { 8 } else { 15 }, |power| 1.0 / factorial(power + 1)), x.exp() - 1.0)
}

/// `exp(x) / 2`, for an `x` at which `exp` itself may overflow.
fn half_exp<'r, 'b>(x: Real<'r, 'b>) -> Real<'r, 'b> {
    let root = (0.5 * x).exp();
    0.5 * root * root
}

/// The ratio `x / (sum - 1)` undoes the rounding of the sum (Kahan).
fn log1p<'r, 'b>(x: Real<'r, 'b>) -> Real<'r, 'b> {
    let sum = 1.0 + x;
    let log = sum.log();
    sum.equals(1.0).select(x, x.is_below(f64::INFINITY).select(log * (x / (sum - 1.0)), log))
}

/// `log(x)` times the sum of the two `factors`. The extra bits make it exact at the powers of the base.
fn scaled_log<'r, 'b>(x: Real<'r, 'b>, factors: [f64; 2]) -> Real<'r, 'b> {
    let (plain, mut low) = (x.log(), x);
    let high = x.map(|builder, x| {
        let parts = extended_log(builder, x);
        low.value = parts[1];
        parts[0]
    });
    let scaled = high.mul_add(factors[0], low.mul_add(factors[0], high * factors[1]));
    plain.abs().is_below(f64::INFINITY).select(scaled, plain)
}

/// The Taylor series of `erf`, for magnitudes up to 1.
fn erf_near_zero<'r, 'b>(x: Real<'r, 'b>) -> Real<'r, 'b> {
    x * (x * x).series(if x.is_single() { 10 } else { 19 }, |n| {
        FRAC_2_SQRT_PI * alternating(n) / (factorial(n) * f64::from(2 * n + 1))
    })
}

/// `erfc` from 0.5 on, by the trapezoidal rule with a correction for the integrand's pole (Matta and Reichel, 1971).
fn erfc_tail<'r, 'b>(x: Real<'r, 'b>) -> Real<'r, 'b> {
    const STEP: f64 = 0.5;
    // The result is 0 from about 27 on.
    let x = x.is_above(30.0).select(30.0, x);
    let [square, square_error] = x.exact_product(x);
    let nodes = (1..=12).rev().map(|n| (STEP * f64::from(n)).powi(2));
    let sum = nodes.fold(x.constant(0.0), |sum, node| sum + (-node).exp() / (square + node)) + 0.5 / square;
    let pole = x.is_below(PI / STEP).select(2.0 / (1.0 - (2.0 * PI / STEP * x).exp()), 0.0);
    2.0 * STEP / PI * x * sum * (1.0 - square_error) * (-square).exp() + pole
}
