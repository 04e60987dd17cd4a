//! Expands `exp`, `log` and `tanh` with no branches and no tables, so that they vectorise. Range reduction splits off a
//! power of two, and a truncated series covers the small range that remains.
//!
//! ```text
//! exp x          2^n * (1 + r + r^2 / 2 + ...)              where x = n ln 2 + r
//! log x          n ln 2 + 2 * (s + s^3 / 3 + ...)           where x = 2^n m and s = (m - 1) / (m + 1)
//! ```

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use sparsec_dialects::{Builder, Opcode, Predicate, Scalar, Value};

/// The leading bits of `ln 2`: so few that their product with any float's exponent is exact.
const LN_2_HIGH: f64 = 355.0 / 512.0;
/// `ln 2 - LN_2_HIGH`. The last term is the part of `ln 2` that the `f64` constant `LN_2` lacks.
const LN_2_LOW: f64 = (LN_2 - LN_2_HIGH) + 2.3190468138462996e-17;

/// A builder of arithmetic in one float type, with the parameters of that type.
struct FloatBuilder<'b> {
    builder: &'b mut Builder,
    float: Scalar,
    /// The signed integer type of the same width as `float`.
    integer: Scalar,
    fraction_bits: i64,
    /// The bias of the exponent field.
    bias: i64,
    /// How many terms the series for `exp` needs over its reduced range.
    exp_terms: u32,
    /// How many terms the series for `log` needs over its reduced range.
    log_terms: u32,
}

impl<'b> FloatBuilder<'b> {
    /// Makes a builder for the type of `value`.
    fn for_type_of(builder: &'b mut Builder, value: Value) -> FloatBuilder<'b> {
        match builder.ty(value).element() {
            float @ Scalar::F32 => FloatBuilder {
                builder,
                float,
                integer: Scalar::I32,
                fraction_bits: 23,
                bias: 127,
                exp_terms: 8,
                log_terms: 5,
            },
            float => FloatBuilder {
                builder,
                float,
                integer: Scalar::I64,
                fraction_bits: 52,
                bias: 1023,
                exp_terms: 14,
                log_terms: 11,
            },
        }
    }

    fn constant(&mut self, value: f64) -> Value {
        self.builder.float(value, self.float)
    }

    fn with_constant(&mut self, opcode: Opcode, value: Value, constant: f64) -> Value {
        let constant = self.constant(constant);
        self.builder.arith(opcode, &[value, constant])
    }

    /// Builds `value * factor + addend`.
    fn multiply_add(&mut self, value: Value, factor: f64, addend: Value) -> Value {
        let product = self.with_constant(Opcode::Mul, value, factor);
        self.builder.add(product, addend)
    }

    fn bits_of(&self, value: f64) -> i64 {
        if self.float == Scalar::F32 { (value as f32).to_bits().into() } else { value.to_bits() as i64 }
    }

    /// Builds `left < right ? chosen : otherwise`. A NaN selects `otherwise`.
    fn if_less(&mut self, [left, right]: [Value; 2], chosen: Value, otherwise: Value) -> Value {
        let is_less = self.builder.compare(Predicate::Less, left, right);
        self.builder.select(is_less, chosen, otherwise)
    }

    /// Evaluates a polynomial at `x` by Horner's rule. The constant coefficient comes first.
    fn polynomial(&mut self, x: Value, coefficients: Vec<f64>) -> Value {
        let (&last, lower_coefficients) = coefficients.split_last().expect("a series has terms");
        lower_coefficients.iter().rev().fold(self.constant(last), |total, &coefficient| {
            let product = self.builder.mul(total, x);
            self.with_constant(Opcode::Add, product, coefficient)
        })
    }

    /// Range reduction for `exp`: writes `x = n ln 2 + r` with `|r|` as small as possible, and returns the integer `n`
    /// and the float `e^r - 1`.
    fn reduce_for_exp(&mut self, x: Value) -> (Value, Value) {
        // A float of this size has no fractional bits. So adding it rounds `x / ln 2` to an integer, and leaves that
        // integer in the lowest bits of the sum.
        let large = 1.5 * 2f64.powi(self.fraction_bits as i32);
        let addend = self.constant(large);
        let rounded = self.multiply_add(x, LOG2_E, addend);
        let (n, bits) = (self.with_constant(Opcode::Sub, rounded, large), self.builder.bitcast(rounded, self.integer));
        let r = self.multiply_add(n, -LN_2_HIGH, x);
        let r = self.multiply_add(n, -LN_2_LOW, r);
        let series = self
            .polynomial(r, (1..=self.exp_terms).map(|term| 1.0 / (1..=term).map(f64::from).product::<f64>()).collect());
        (self.builder.offset(bits, -self.bits_of(large)), self.builder.mul(r, series))
    }

    fn power_of_two(&mut self, biased_exponent: Value) -> Value {
        let bits = self.builder.by_constant(Opcode::ShiftLeft, biased_exponent, self.fraction_bits);
        self.builder.bitcast(bits, self.float)
    }
}

pub fn exp(builder: &mut Builder, x: Value) -> Value {
    let mut floats = FloatBuilder::for_type_of(builder, x);
    let limit = (floats.bias + floats.fraction_bits + 4) as f64 * LN_2;
    let [least, greatest] = [-limit, limit].map(|end| floats.constant(end));
    let clamped = floats.if_less([x, least], least, x);
    let clamped = floats.if_less([greatest, x], greatest, clamped);
    let (n, exp_r_minus_one) = floats.reduce_for_exp(clamped);
    // 2^n may be out of range although the result is not, so it is applied as two factors of about 2^(n / 2).
    let exponent_sum = floats.builder.offset(n, 2 * floats.bias);
    let first = floats.builder.by_constant(Opcode::ShiftRight, exponent_sum, 1);
    [first, floats.builder.sub(exponent_sum, first)].into_iter().fold(
        floats.with_constant(Opcode::Add, exp_r_minus_one, 1.0),
        |product, exponent| {
            let factor = floats.power_of_two(exponent);
            floats.builder.mul(product, factor)
        },
    )
}

/// Builds `tanh |x|` as `t / (t + 2)` with `t = e^(2|x|) - 1`, and then restores the sign. This form stays accurate
/// near zero.
pub fn tanh(builder: &mut Builder, x: Value) -> Value {
    let mut floats = FloatBuilder::for_type_of(builder, x);
    let (magnitude, saturation, zero) =
        (floats.builder.arith(Opcode::Abs, &[x]), floats.constant(20.0), floats.constant(0.0));
    let magnitude = floats.if_less([saturation, magnitude], saturation, magnitude);
    let doubled = floats.builder.add(magnitude, magnitude);
    let (n, exp_r_minus_one) = floats.reduce_for_exp(doubled);
    let exponent = floats.builder.offset(n, floats.bias);
    let scale = floats.power_of_two(exponent);
    let terms = [floats.builder.mul(scale, exp_r_minus_one), floats.with_constant(Opcode::Sub, scale, 1.0)];
    let t = floats.builder.arith(Opcode::Add, &terms);
    let divisor = floats.with_constant(Opcode::Add, t, 2.0);
    let quotient = floats.builder.arith(Opcode::Div, &[t, divisor]);
    let negated = floats.builder.arith(Opcode::Neg, &[quotient]);
    // A zero is its own result, and keeps its sign.
    let unless_negative = floats.if_less([zero, x], quotient, x);
    floats.if_less([x, zero], negated, unless_negative)
}

/// Builds `n ln 2 + ln m`, where `x = 2^n m` with `m` near 1. `ln m` is `2 atanh s` for `s = (m - 1) / (m + 1)`, whose
/// series converges quickly.
pub fn log(builder: &mut Builder, x: Value) -> Value {
    let mut floats = FloatBuilder::for_type_of(builder, x);
    let [m, n] = reduce_for_log(&mut floats, x);
    let fraction = [floats.with_constant(Opcode::Sub, m, 1.0), floats.with_constant(Opcode::Add, m, 1.0)];
    let s = floats.builder.arith(Opcode::Div, &fraction);
    let square = floats.builder.mul(s, s);
    let series = floats.polynomial(square, (0..floats.log_terms).map(|term| 2.0 / f64::from(2 * term + 1)).collect());
    let log_m = floats.builder.mul(s, series);
    let sum = floats.multiply_add(n, LN_2_LOW, log_m);
    let sum = floats.multiply_add(n, LN_2_HIGH, sum);

    let [zero, infinity, minus_infinity, nan] =
        [0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN].map(|value| floats.constant(value));
    let not_positive = floats.if_less([x, zero], nan, minus_infinity);
    let finite = floats.if_less([zero, x], sum, not_positive);
    floats.if_less([x, infinity], finite, x)
}

/// Range reduction for `log`: returns the floats `[m, n]`, where `x = 2^n m` and `m` is between `sqrt(1/2)` and
/// `sqrt(2)`.
fn reduce_for_log(floats: &mut FloatBuilder, x: Value) -> [Value; 2] {
    let (fraction_bits, bias) = (floats.fraction_bits, floats.bias);
    let (boost, least_normal) = (2f64.powi(fraction_bits as i32), floats.constant(2f64.powi(1 - bias as i32)));
    // A subnormal `x` is first scaled up to a normal number.
    let boosted = floats.with_constant(Opcode::Mul, x, boost);
    let normal = floats.if_less([x, least_normal], boosted, x);
    let (bits, low_end) = (floats.builder.bitcast(normal, floats.integer), floats.bits_of(FRAC_1_SQRT_2));
    let shifted = floats.builder.offset(bits, floats.bits_of(1.0) - low_end);
    let fraction = floats.builder.by_constant(Opcode::And, shifted, (1 << fraction_bits) - 1);
    let m = floats.builder.offset(fraction, low_end);
    let m = floats.builder.bitcast(m, floats.float);

    // The last place of `boost` is worth 1. So putting the exponent field in its fraction gives the float `boost +
    // exponent`, with no conversion from an integer.
    let exponent = floats.builder.by_constant(Opcode::ShiftRight, shifted, fraction_bits);
    let exponent = floats.builder.by_constant(Opcode::Or, exponent, floats.bits_of(boost));
    let exponent = floats.builder.bitcast(exponent, floats.float);
    let [if_boosted, if_normal] = [fraction_bits, 0].map(|extra| floats.constant(boost + (bias + extra) as f64));
    let excess = floats.if_less([x, least_normal], if_boosted, if_normal);
    [m, floats.builder.sub(exponent, excess)]
}

/// Builds the logarithm of a positive, finite `f64` as an unevaluated sum `[high, low]`, which is about six bits more
/// accurate than a single `f64`.
pub fn extended_log(builder: &mut Builder, x: Value) -> [Value; 2] {
    let mut floats = FloatBuilder::for_type_of(builder, x);
    let [m, n] = reduce_for_log(&mut floats, x);
    let [below, above] = [floats.with_constant(Opcode::Sub, m, 1.0), floats.with_constant(Opcode::Add, m, 1.0)];
    let rounded = floats.with_constant(Opcode::Sub, above, 1.0);
    let (above_error, s) = (floats.builder.sub(m, rounded), floats.builder.arith(Opcode::Div, &[below, above]));
    let minus_s = floats.builder.arith(Opcode::Neg, &[s]);
    let remainder = [above, above_error]
        .into_iter()
        .fold(below, |residual, part| floats.builder.arith(Opcode::Fma, &[minus_s, part, residual]));
    let (s_low, square) = (floats.builder.arith(Opcode::Div, &[remainder, above]), floats.builder.mul(s, s));
    let series = floats.polynomial(square, (1..=floats.log_terms).map(|term| 2.0 / f64::from(2 * term + 1)).collect());
    let cube = floats.builder.mul(square, s);
    let [square_low, cube_low] = [(s, square), (square, cube)].map(|(factor, product)| {
        let negated = floats.builder.arith(Opcode::Neg, &[product]);
        floats.builder.arith(Opcode::Fma, &[factor, s, negated])
    });
    let cube_low = floats.builder.arith(Opcode::Fma, &[square_low, s, cube_low]);
    let s_low = floats.builder.arith(Opcode::Fma, &[square, s_low, s_low]);
    let twice_low = floats.builder.add(s_low, s_low);
    let small_terms = floats.multiply_add(cube_low, 2.0 / 3.0, twice_low);
    let small_terms = floats.builder.arith(Opcode::Fma, &[cube, series, small_terms]);
    let small_terms = floats.multiply_add(n, LN_2_LOW, small_terms);

    let n_ln_2 = floats.with_constant(Opcode::Mul, n, LN_2_HIGH);
    let twice = builder.add(s, s);
    let [high, low] = fast_two_sum(builder, n_ln_2, twice);
    let low = builder.add(low, small_terms);
    fast_two_sum(builder, high, low)
}

/// Returns the rounded sum and its rounding error, by Dekker's fast two-sum.
fn fast_two_sum(builder: &mut Builder, larger: Value, smaller: Value) -> [Value; 2] {
    let sum = builder.add(larger, smaller);
    let added = builder.sub(sum, larger);
    [sum, builder.sub(smaller, added)]
}
