//! Evaluates the mathematical functions that generated code calls instead of inlining, because they are long or rarely
//! used.

use num_complex::Complex64;
use sparsec_dialects::{MathFunction, Scalar};

use super::complex;

/// Evaluates `function`. Each of the `operands` holds the bits of an `i64` or an `f64`, and so do the two results. A
/// complex number takes two words, with the real part first. The second result is 0 unless the function is complex.
pub fn math(function: MathFunction, operands: &[u64]) -> [u64; 2] {
    let (first, last) = (operands[0], operands[operands.len() - 1]);
    match function.scalar() {
        Scalar::I64 => [integer_function(function, first as i64, last as i64) as u64, 0],
        _ if function.is_callable() => {
            [real_function(function, f64::from_bits(first), f64::from_bits(last)).to_bits(), 0]
        }
        _ => pair_function(function, bytemuck::cast_slice(operands)).map(f64::to_bits),
    }
}

/// Evaluates a function of two integers. Division by zero gives 0, and overflow wraps.
fn integer_function(function: MathFunction, x: i64, y: i64) -> i64 {
    use MathFunction::*;
    // Division truncates towards zero. Adjust an inexact quotient to round down (-1) or up (1) instead.
    let divide_rounding = |direction: i64| {
        let needs_adjusting = x.wrapping_rem(y) != 0 && ((x < 0) == (y < 0)) == (direction > 0);
        x.wrapping_div(y) + direction * i64::from(needs_adjusting)
    };
    match function {
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        ShiftLeft => x.wrapping_shl(y as u32),
        ShiftRight => x.wrapping_shr(y as u32),
        UnsignedShiftRight => (x as u64).wrapping_shr(y as u32) as i64,
        _ if y == 0 => 0,
        Quotient => x.wrapping_div(y),
        FloorQuotient => divide_rounding(-1),
        CeilQuotient => divide_rounding(1),
        UnsignedQuotient => (x as u64 / y as u64) as i64,
        SignedRemainder => x.wrapping_rem(y),
        UnsignedRemainder => (x as u64 % y as u64) as i64,
        _ => unreachable!("{function:?} takes floats"),
    }
}

/// Evaluates a function of one or two real numbers. A function of one ignores `y`.
fn real_function(function: MathFunction, x: f64, y: f64) -> f64 {
    use MathFunction::*;
    match function {
        Floor => x.floor(),
        Ceil => x.ceil(),
        Trunc => x.trunc(),
        Round => x.round(),
        RoundEven => x.round_ties_even(),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Asin => x.asin(),
        Acos => x.acos(),
        Atan => x.atan(),
        Sinh => x.sinh(),
        Cosh => x.cosh(),
        Asinh => libm::asinh(x),
        // `libm::acosh` wrongly returns a number instead of NaN for some large negative arguments.
        Acosh if x < 1.0 => f64::NAN,
        Acosh => libm::acosh(x),
        Atanh => libm::atanh(x),
        Erf => libm::erf(x),
        Erfc => libm::erfc(x),
        Exp2 => x.exp2(),
        Expm1 => x.exp_m1(),
        Log2 => x.log2(),
        Log10 => x.log10(),
        Log1p => x.ln_1p(),
        Cbrt => x.cbrt(),
        Atan2 => x.atan2(y),
        CopySign => x.copysign(y),
        Remainder => x % y,
        _ => unreachable!("{function:?} is not a function of reals"),
    }
}

/// Evaluates a function whose operands come in pairs: `pow` or `hypot` of two reals, or a function of complex numbers.
fn pair_function(function: MathFunction, operands: &[f64]) -> [f64; 2] {
    let z = Complex64::new(operands[0], operands[1]);
    let result = match function {
        MathFunction::Pow => z.re.powf(z.im).into(),
        MathFunction::Hypot => z.norm().into(),
        MathFunction::ComplexSqrt => complex::sqrt(z),
        MathFunction::ComplexExp => complex::exp(z),
        MathFunction::ComplexLog => complex::log(z),
        MathFunction::ComplexTanh => complex::tanh(z),
        MathFunction::ComplexPow => complex::pow(z, Complex64::new(operands[2], operands[3])),
        _ => unreachable!("{function:?} takes no pair"),
    };
    [result.re, result.im]
}
