//! Functions of complex numbers. `num-complex` has the textbook formulas, in which a part may cancel or overflow.

use std::f64::consts::LN_2;

use num_complex::Complex64;

/// Past this real part, that of a hyperbolic tangent is 1 in every digit.
const TANH_IS_FLAT: f64 = 20.0;

/// From about here, `e^x` overflows.
const EXP_OVERFLOWS: f64 = 709.0;

/// A whole exponent below this is done by multiplying, which is exact more often.
const SMALL_EXPONENT: f64 = 100.0;

/// An even power of two by which to scale `z`, so that its length neither overflows nor loses digits.
fn safe_scale(z: Complex64) -> i32 {
    match z.re.abs().max(z.im.abs()) {
        larger if larger > f64::MAX / 4.0 => -2,
        larger if larger < 4.0 * f64::MIN_POSITIVE => 64,
        _ => 0,
    }
}

pub fn sqrt(z: Complex64) -> Complex64 {
    if z.im.is_infinite() {
        return Complex64::new(f64::INFINITY, z.im);
    }
    if z == Complex64::ZERO {
        return Complex64::new(0.0, z.im);
    }
    let scale = safe_scale(z);
    let scaled = z * 2f64.powi(scale);
    let larger = ((scaled.re.abs() + scaled.norm()) / 2.0).sqrt() * 2f64.powi(-scale / 2);
    let smaller = z.im.abs() / (2.0 * larger);
    let (re, im) = if z.re < 0.0 { (smaller, larger) } else { (larger, smaller) };
    Complex64::new(re, im.copysign(z.im))
}

pub fn exp(z: Complex64) -> Complex64 {
    if z.im == 0.0 {
        return Complex64::new(z.re.exp(), z.im);
    }
    if z.re > EXP_OVERFLOWS && z.is_finite() {
        let half = (z.re / 2.0).exp();
        return Complex64::cis(z.im) * half * half;
    }
    z.exp()
}

pub fn log(z: Complex64) -> Complex64 {
    let [larger, smaller] = if z.re.abs() < z.im.abs() { [z.im, z.re] } else { [z.re, z.im] };
    let (high, low) = (larger * larger, smaller * smaller);
    let of_length = if (0.5..2.0).contains(&(high + low)) {
        // Near the unit circle, all that counts is how far the squares are from 1, and so what their rounding lost.
        let lost = larger.mul_add(larger, -high) + smaller.mul_add(smaller, -low);
        let excess = if high < 0.5 { (high - 0.5) + (low - 0.5) } else { (high - 1.0) + low };
        (excess + lost).ln_1p() / 2.0
    } else {
        let scale = safe_scale(z);
        (z * 2f64.powi(scale)).norm().ln() - f64::from(scale) * LN_2
    };
    Complex64::new(of_length, z.arg())
}

/// Kahan's formula, whose divisor does not cancel near a pole.
pub fn tanh(z: Complex64) -> Complex64 {
    if z.im == 0.0 {
        return Complex64::new(z.re.tanh(), z.im);
    }
    if z.re.is_infinite() {
        return z.re.signum().into();
    }
    if z.re.abs() > TANH_IS_FLAT && z.im.is_finite() {
        return Complex64::new(z.re.signum(), 4.0 * z.im.sin() * z.im.cos() * (-2.0 * z.re.abs()).exp());
    }
    let (tangent, sine) = (z.im.tan(), z.re.sinh());
    let secant_squared = 1.0 + tangent * tangent;
    Complex64::new(secant_squared * z.re.cosh() * sine, tangent) / (1.0 + secant_squared * sine * sine)
}

pub fn pow(base: Complex64, exponent: Complex64) -> Complex64 {
    if exponent.im == 0.0 && exponent.re.fract() == 0.0 && exponent.re.abs() < SMALL_EXPONENT {
        return base.powi(exponent.re as i32);
    }
    exp(exponent * log(base))
}
