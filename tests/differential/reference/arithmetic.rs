//! The language's operations on single values, each with a bound on its rounding error. A function that returns `None`
//! means that the language allows any value.

use std::cmp::Ordering;

use super::value::{Comparison, Float, Value, epsilon, wrap_to};
use crate::model::{Element, ElementKind, Op};

/// The type that a statement, or an operand of a condition, computes in.
#[derive(Clone, Copy, Debug)]
pub struct Domain {
    pub element: Element,
    /// False if the manual also allows a wider type. An integer that overflows then has no single right value.
    pub is_certain: bool,
}

impl Domain {
    /// Converts an operand to this type.
    pub fn convert(self, value: Value) -> Value {
        match value {
            Value::Integer(value) if self.element.kind() <= ElementKind::Integer => self.integer(value),
            _ => value.float().map_or(Value::Unknown, |float| float.computed_in(self.element)),
        }
    }

    fn integer(self, value: i128) -> Value {
        let fitted = wrap_to(value, self.element);
        if fitted == value || self.is_certain { Value::Integer(fitted) } else { Value::Unknown }
    }

    /// The least and the greatest value.
    pub fn extremes(self) -> [Value; 2] {
        let (least, greatest) = self.element.limits();
        match self.element.kind() {
            ElementKind::Float => [f64::NEG_INFINITY, f64::INFINITY].map(Value::real),
            _ if self.is_certain => [least, greatest].map(Value::Integer),
            _ => [Value::Unknown; 2],
        }
    }

    /// Applies `op`. A unary operation ignores `right`.
    pub fn apply(self, op: Op, left: Value, right: Value) -> Value {
        let compare = |relation: fn(Ordering) -> bool| left.order(right).satisfies(relation);
        let logic = |decider: bool| match (left.truth(), right.truth()) {
            (left, right) if left == Some(decider) || right == Some(decider) => Some(decider),
            (left, right) => left.and(right),
        };
        let truth = match op {
            Op::Less => compare(Ordering::is_lt),
            Op::LessEqual => compare(Ordering::is_le),
            Op::Greater => compare(Ordering::is_gt),
            Op::GreaterEqual => compare(Ordering::is_ge),
            Op::Equal => left.equals(right),
            Op::NotEqual => left.equals(right).map(|equal| !equal),
            Op::And => logic(false),
            Op::Or => logic(true),
            Op::Not => left.equals(Value::ZERO),
            Op::Cast(element) => return self.convert(left.cast(element)),
            _ => return self.arithmetic(op, left, right).unwrap_or(Value::Unknown),
        };
        self.convert(Value::from_truth(truth))
    }

    fn arithmetic(self, op: Op, left: Value, right: Value) -> Option<Value> {
        if let (Value::Integer(left), Value::Integer(right)) = (left, right) {
            return self.on_integers(op, left, right);
        }
        let float = self.on_floats(op, left.float()?, right.float()?)?;
        Some(float.computed_in(self.element))
    }

    fn on_integers(self, op: Op, left: i128, right: i128) -> Option<Value> {
        Some(self.integer(match op {
            Op::Add => left + right,
            Op::Sub => left - right,
            Op::Mul => left.wrapping_mul(right),
            Op::Neg => -left,
            Op::Abs => left.abs(),
            Op::Conj => left,
            Op::Min => left.min(right),
            Op::Max => left.max(right),
            Op::Pow if right < 0 && left.abs() == 1 => left.pow((right & 1) as u32),
            Op::Pow if right < 0 => (left != 0 && self.is_certain).then_some(0)?,
            Op::Pow if self.is_certain => left.wrapping_pow(right.try_into().ok()?),
            Op::Pow => left.checked_pow(right.try_into().ok()?)?,
            _ => unreachable!("{op:?} needs floats"),
        }))
    }

    fn on_floats(self, op: Op, left: Float, right: Float) -> Option<Float> {
        let negated = |x: Float| Float { re: -x.re, im: -x.im, ..x };
        match op {
            Op::Add => Some(sum(left, right)),
            Op::Sub => Some(sum(left, negated(right))),
            Op::Mul => product(left, right),
            Op::Div => product(left, self.reciprocal(right)?),
            Op::Neg => Some(negated(left)),
            Op::Conj => Some(Float { im: -left.im, ..left }),
            Op::Min | Op::Max => Some(extreme(op, left, right)),
            Op::Abs if left.im == 0.0 => Some(Float { re: left.re.abs(), ..left }),
            Op::Abs => Some(self.approximately(left.modulus(), 0.0, left.error)),
            _ if self.element.kind() == ElementKind::Complex => self.complex_function(op, left, right),
            _ => self.real_function(op, left, right),
        }
    }

    /// The result of an inexact function, whose error is a few roundings plus the error `inherited` from its operands.
    fn approximately(self, re: f64, im: f64, inherited: f64) -> Float {
        let float = Float::exact(re, im);
        Float { error: inherited + 4.0 * epsilon(self.element) * float.scale + f64::MIN_POSITIVE, ..float }
    }

    /// Returns `None` if `x` may be zero. The sign of a zero is unspecified, so the sign of its reciprocal is too.
    fn reciprocal(self, x: Float) -> Option<Float> {
        let size = x.modulus();
        if x.im == 0.0 && x.error == 0.0 && size != 0.0 && (!x.is_finite() || size.to_bits() << 12 == 0) {
            return Some(Float::exact(1.0 / x.re, 0.0));
        }
        let inherited = x.error / (size * (size - x.error));
        (size > 2.0 * x.error).then(|| self.approximately(x.re / size / size, -x.im / size / size, inherited))
    }

    fn real_function(self, op: Op, x: Float, exponent: Float) -> Option<Float> {
        let function = |x: f64| match op {
            Op::Sqrt => x.sqrt(),
            Op::Exp => x.exp(),
            Op::Log => x.ln(),
            Op::Tanh => x.tanh(),
            _ => x.powf(exponent.re),
        };
        let may_be_zero = x.re.abs() <= x.error;
        if op == Op::Pow && (exponent.error > 0.0 || may_be_zero && (x.error > 0.0 || exponent.re < 0.0)) {
            return None;
        }
        let [low, middle, high] = [x.re - x.error, x.re, x.re + x.error].map(function);
        let is_exact = match op {
            Op::Sqrt => middle.mul_add(middle, -x.re) == 0.0,
            Op::Log => x.re == 1.0 || x.re == 0.0,
            Op::Pow => x.re == 0.0 || x.re == 1.0 || exponent.re == 0.0,
            _ => x.re == 0.0,
        };
        if (x.error == 0.0 && (is_exact || !x.is_finite())) || (low.is_nan() && high.is_nan()) {
            return Some(Float::exact(middle, 0.0));
        }
        let inherited = (low - middle).abs().max((high - middle).abs());
        (low.is_finite() && high.is_finite()).then(|| self.approximately(middle, 0.0, inherited))
    }

    fn complex_function(self, op: Op, z: Float, exponent: Float) -> Option<Float> {
        let (size, one) = (z.modulus(), Float::exact(1.0, 0.0));
        if size == 0.0 && z.error == 0.0 && matches!(op, Op::Exp | Op::Sqrt | Op::Tanh) {
            return Some(if op == Op::Exp { one } else { z });
        }
        let slack = 4.0 * epsilon(self.element);
        let exp = |z: Float| {
            let (radius, error) = (z.re.exp(), z.error + slack * z.scale);
            (error < 0.1).then(|| self.approximately(radius * z.im.cos(), radius * z.im.sin(), 2.0 * radius * error))
        };
        // On the branch cut, the result depends on the sign of a zero, which is unspecified.
        let is_off_the_cut = size > 2.0 * z.error && (z.re > 0.0 || z.im.abs() > z.error);
        let log = is_off_the_cut.then(|| self.approximately(size.ln(), z.im.atan2(z.re), 2.0 * z.error / size + slack));
        match op {
            Op::Exp => exp(z),
            Op::Log => log,
            Op::Sqrt => exp(product(log?, Float::exact(0.5, 0.0))?),
            Op::Pow => exp(product(log?, exponent)?),
            _ => {
                let grown = exp(sum(z, z))?;
                product(sum(grown, Float::exact(-1.0, 0.0)), self.reciprocal(sum(grown, one))?)
            }
        }
    }
}

fn sum(left: Float, right: Float) -> Float {
    Float {
        re: left.re + right.re,
        im: left.im + right.im,
        scale: left.scale + right.scale,
        grain: left.grain.min(right.grain),
        error: left.error + right.error,
    }
}

/// A product with a non-finite factor depends on whether the compiler distributes that factor over a sum, so it is
/// `None`. The exception is NaN times something with at least one non-zero term, which is always NaN.
fn product(left: Float, right: Float) -> Option<Float> {
    if !(left.is_finite() && right.is_finite()) {
        let spreads = |nan: Float, other: Float| nan.re.is_nan() && other.scale > 0.0;
        return (spreads(left, right) || spreads(right, left)).then_some(Float::exact(f64::NAN, 0.0));
    }
    Some(Float {
        re: left.re * right.re - left.im * right.im,
        im: left.re * right.im + left.im * right.re,
        scale: left.scale * right.scale,
        grain: left.grain + right.grain,
        error: left.error * right.scale + right.error * left.scale + left.error * right.error,
    })
}

fn extreme(op: Op, left: Float, right: Float) -> Float {
    let chosen =
        if left.re.is_nan() || (!right.re.is_nan() && (left.re < right.re) == (op == Op::Min)) { left } else { right };
    match Value::Float(left).order(Value::Float(right)) {
        Comparison::Ordered(_) | Comparison::Unordered => chosen,
        Comparison::Uncertain => Float { error: left.error.max(right.error), ..chosen },
    }
}
