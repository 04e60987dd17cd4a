//! The functions that are too long, or too rare, to be written out in generated code.

use num_complex::Complex64;
use sparsec_dialects::MathFunction;

/// Past this real part, a hyperbolic tangent is 1 in every digit, and its formula would overflow.
const TANH_IS_FLAT: f64 = 20.0;

/// A whole exponent below this is done by multiplying, which is exact more often.
const SMALL_EXPONENT: f64 = 100.0;

/// `operands` must be as many as `function` takes. A real result comes first.
pub fn math(function: MathFunction, operands: &[f64]) -> [f64; 2] {
    let z = Complex64::new(operands[0], operands[1]);
    let result = match function {
        MathFunction::Pow => z.re.powf(z.im).into(),
        MathFunction::Hypot => z.norm().into(),
        MathFunction::ComplexSqrt => z.sqrt(),
        MathFunction::ComplexExp => z.exp(),
        MathFunction::ComplexLog => z.ln(),
        MathFunction::ComplexTanh if z.re.abs() > TANH_IS_FLAT => z.re.signum().into(),
        MathFunction::ComplexTanh => z.tanh(),
        MathFunction::ComplexPow => match Complex64::new(operands[2], operands[3]) {
            whole if whole.im == 0.0 && whole.re.fract() == 0.0 && whole.re.abs() < SMALL_EXPONENT => {
                z.powi(whole.re as i32)
            }
            exponent => z.powc(exponent),
        },
    };
    [result.re, result.im]
}
