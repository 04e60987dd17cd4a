//! `exp`, `log` and `tanh` with no branches and no tables: a power of two is split off, and a series gives the rest.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use sparsec_dialects::{Builder, Opcode, Predicate, Scalar, Value};

/// `ln 2` in two parts. The first has so few bits that its product with any exponent is exact.
const LN_2_HIGH: f64 = 355.0 / 512.0;
const LN_2_LOW: f64 = (LN_2 - LN_2_HIGH) + 2.3190468138462996e-17;

/// Arithmetic in one float type.
struct Floats<'b> {
    builder: &'b mut Builder,
    float: Scalar,
    integer: Scalar,
    fraction_bits: i64,
    bias: i64,
    /// How many terms each series needs over its reduced range.
    exp_terms: u32,
    log_terms: u32,
}

impl<'b> Floats<'b> {
    fn like(builder: &'b mut Builder, value: Value) -> Floats<'b> {
        match builder.ty(value).element() {
            float @ Scalar::F32 => Floats {
                builder,
                float,
                integer: Scalar::I32,
                fraction_bits: 23,
                bias: 127,
                exp_terms: 8,
                log_terms: 5,
            },
            float => Floats {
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

    fn with(&mut self, opcode: Opcode, value: Value, constant: f64) -> Value {
        let constant = self.constant(constant);
        self.builder.arith(opcode, &[value, constant])
    }

    /// `value * factor + addend`
    fn scaled_onto(&mut self, value: Value, factor: f64, addend: Value) -> Value {
        let product = self.with(Opcode::Mul, value, factor);
        self.builder.add(product, addend)
    }

    fn bits_of(&self, value: f64) -> i64 {
        if self.float == Scalar::F32 { (value as f32).to_bits().into() } else { value.to_bits() as i64 }
    }

    /// `chosen` where `left < right`, else `otherwise`, as for NaN.
    fn if_less(&mut self, [left, right]: [Value; 2], chosen: Value, otherwise: Value) -> Value {
        let is_less = self.builder.compare(Predicate::Less, left, right);
        self.builder.select(is_less, chosen, otherwise)
    }

    /// The polynomial with these coefficients, lowest first.
    fn polynomial(&mut self, x: Value, coefficients: Vec<f64>) -> Value {
        let (&last, rest) = coefficients.split_last().expect("a series has terms");
        rest.iter().rev().fold(self.constant(last), |total, &coefficient| {
            let product = self.builder.mul(total, x);
            self.with(Opcode::Add, product, coefficient)
        })
    }

    /// The integer `n` and the float `e^r - 1`, where `x = n ln 2 + r` and `r` is as small as it can be.
    fn reduce(&mut self, x: Value) -> (Value, Value) {
        // Floats this large have no fraction, so a sum with one rounds, and ends in the bits of the integer.
        let large = 1.5 * 2f64.powi(self.fraction_bits as i32);
        let addend = self.constant(large);
        let rounded = self.scaled_onto(x, LOG2_E, addend);
        let (n, bits) = (self.with(Opcode::Sub, rounded, large), self.builder.bitcast(rounded, self.integer));
        let r = self.scaled_onto(n, -LN_2_HIGH, x);
        let r = self.scaled_onto(n, -LN_2_LOW, r);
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
    let mut floats = Floats::like(builder, x);
    let limit = (floats.bias + floats.fraction_bits + 4) as f64 * LN_2;
    let [least, greatest] = [-limit, limit].map(|end| floats.constant(end));
    let clamped = floats.if_less([x, least], least, x);
    let clamped = floats.if_less([greatest, x], greatest, clamped);
    let (n, rest) = floats.reduce(clamped);
    // 2^n may not be a float, but each of two factors is.
    let both = floats.builder.offset(n, 2 * floats.bias);
    let first = floats.builder.by_constant(Opcode::ShiftRight, both, 1);
    [first, floats.builder.sub(both, first)].into_iter().fold(
        floats.with(Opcode::Add, rest, 1.0),
        |product, exponent| {
            let factor = floats.power_of_two(exponent);
            floats.builder.mul(product, factor)
        },
    )
}

/// `t / (t + 2)` with `t = e^2|x| - 1`, which keeps its digits near zero.
pub fn tanh(builder: &mut Builder, x: Value) -> Value {
    let mut floats = Floats::like(builder, x);
    let (size, flat_from, zero) =
        (floats.builder.arith(Opcode::Abs, &[x]), floats.constant(20.0), floats.constant(0.0));
    let size = floats.if_less([flat_from, size], flat_from, size);
    let doubled = floats.builder.add(size, size);
    let (n, rest) = floats.reduce(doubled);
    let exponent = floats.builder.offset(n, floats.bias);
    let scale = floats.power_of_two(exponent);
    let terms = [floats.builder.mul(scale, rest), floats.with(Opcode::Sub, scale, 1.0)];
    let t = floats.builder.arith(Opcode::Add, &terms);
    let divisor = floats.with(Opcode::Add, t, 2.0);
    let quotient = floats.builder.arith(Opcode::Div, &[t, divisor]);
    let negated = floats.builder.arith(Opcode::Neg, &[quotient]);
    floats.if_less([x, zero], negated, quotient)
}

/// With `x = 2^n m` and `m` near 1, `ln m` is twice the inverse hyperbolic tangent of `s = (m - 1) / (m + 1)`.
pub fn log(builder: &mut Builder, x: Value) -> Value {
    let mut floats = Floats::like(builder, x);
    let [m, n] = split(&mut floats, x);
    let ends = [floats.with(Opcode::Sub, m, 1.0), floats.with(Opcode::Add, m, 1.0)];
    let s = floats.builder.arith(Opcode::Div, &ends);
    let square = floats.builder.mul(s, s);
    let series = floats.polynomial(square, (0..floats.log_terms).map(|term| 2.0 / f64::from(2 * term + 1)).collect());
    let of_m = floats.builder.mul(s, series);
    let sum = floats.scaled_onto(n, LN_2_LOW, of_m);
    let sum = floats.scaled_onto(n, LN_2_HIGH, sum);

    let [zero, infinity, minus_infinity, nan] =
        [0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN].map(|value| floats.constant(value));
    let not_positive = floats.if_less([x, zero], nan, minus_infinity);
    let finite = floats.if_less([zero, x], sum, not_positive);
    floats.if_less([x, infinity], finite, x)
}

/// The floats `m` and `n`, where `x = m 2^n` and `m` is as near 1 as it can be.
fn split(floats: &mut Floats, x: Value) -> [Value; 2] {
    let (fraction_bits, bias) = (floats.fraction_bits, floats.bias);
    let (boost, least_normal) = (2f64.powi(fraction_bits as i32), floats.constant(2f64.powi(1 - bias as i32)));
    let boosted = floats.with(Opcode::Mul, x, boost);
    let normal = floats.if_less([x, least_normal], boosted, x);
    let (bits, low_end) = (floats.builder.bitcast(normal, floats.integer), floats.bits_of(FRAC_1_SQRT_2));
    let shifted = floats.builder.offset(bits, floats.bits_of(1.0) - low_end);
    let fraction = floats.builder.by_constant(Opcode::And, shifted, (1 << fraction_bits) - 1);
    let m = floats.builder.offset(fraction, low_end);
    let m = floats.builder.bitcast(m, floats.float);

    // Under the exponent of `boost`, a fraction's bits count in ones.
    let exponent = floats.builder.by_constant(Opcode::ShiftRight, shifted, fraction_bits);
    let exponent = floats.builder.by_constant(Opcode::Or, exponent, floats.bits_of(boost));
    let exponent = floats.builder.bitcast(exponent, floats.float);
    let [if_boosted, if_normal] = [fraction_bits, 0].map(|extra| floats.constant(boost + (bias + extra) as f64));
    let excess = floats.if_less([x, least_normal], if_boosted, if_normal);
    [m, floats.builder.sub(exponent, excess)]
}

/// The logarithm of a positive, finite `f64`, as a sum of two that has about six more bits than one.
pub fn long_log(builder: &mut Builder, x: Value) -> [Value; 2] {
    let mut floats = Floats::like(builder, x);
    let [m, n] = split(&mut floats, x);
    let [below, above] = [floats.with(Opcode::Sub, m, 1.0), floats.with(Opcode::Add, m, 1.0)];
    let rounded = floats.with(Opcode::Sub, above, 1.0);
    let (lost, s) = (floats.builder.sub(m, rounded), floats.builder.arith(Opcode::Div, &[below, above]));
    let minus_s = floats.builder.arith(Opcode::Neg, &[s]);
    let remainder =
        [above, lost].into_iter().fold(below, |rest, part| floats.builder.arith(Opcode::Fma, &[minus_s, part, rest]));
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
    let rest = floats.scaled_onto(cube_low, 2.0 / 3.0, twice_low);
    let rest = floats.builder.arith(Opcode::Fma, &[cube, series, rest]);
    let rest = floats.scaled_onto(n, LN_2_LOW, rest);

    let whole = floats.with(Opcode::Mul, n, LN_2_HIGH);
    let twice = builder.add(s, s);
    let [high, low] = exact_sum(builder, whole, twice);
    let low = builder.add(low, rest);
    exact_sum(builder, high, low)
}

/// The rounded sum, and what the rounding lost.
fn exact_sum(builder: &mut Builder, larger: Value, smaller: Value) -> [Value; 2] {
    let sum = builder.add(larger, smaller);
    let taken = builder.sub(sum, larger);
    [sum, builder.sub(smaller, taken)]
}
