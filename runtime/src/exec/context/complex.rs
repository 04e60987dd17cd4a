//! Elementary functions of complex numbers. `num-complex` uses the textbook formulas, in which the real or the
//! imaginary part can lose its digits to cancellation, or overflow although the result is in range. These versions
//! avoid both.

use std::f64::consts::LN_2;

use num_complex::Complex64;

/// If the real part of `z` is larger than this in magnitude, the real part of `tanh(z)` rounds to 1 or -1.
const TANH_IS_FLAT: f64 = 20.0;

/// `e^x` overflows an `f64` for `x` a little above this.
const EXP_OVERFLOWS: f64 = 709.0;

/// An integer exponent below this in magnitude is computed by repeated multiplication, which is exact more often.
const SMALL_EXPONENT: f64 = 100.0;

/// An exponent `e` such that the modulus of `z * 2^e` neither overflows nor loses digits to underflow. It is even, so
/// that `sqrt` can undo the scaling exactly.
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
    let (larger_squared, smaller_squared) = (larger * larger, smaller * smaller);
    let log_modulus = if (0.5..2.0).contains(&(larger_squared + smaller_squared)) {
        // Near the unit circle the result is close to 0, and depends on `|z|^2 - 1`. That subtraction cancels, so the
        // rounding errors of the squares are recovered with fused multiply-adds, and added back.
        let rounding_error = larger.mul_add(larger, -larger_squared) + smaller.mul_add(smaller, -smaller_squared);
        let excess = if larger_squared < 0.5 {
            (larger_squared - 0.5) + (smaller_squared - 0.5)
        } else {
            (larger_squared - 1.0) + smaller_squared
        };
        (excess + rounding_error).ln_1p() / 2.0
    } else {
        let scale = safe_scale(z);
        (z * 2f64.powi(scale)).norm().ln() - f64::from(scale) * LN_2
    };
    Complex64::new(log_modulus, z.arg())
}

/// Computes `tanh` by Kahan's formula, whose denominator does not suffer cancellation near a pole.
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
