//! Numbers that carry a bound on how far a correct compiler's result may differ from them.
//!
//! The compiler may reorder sums and distribute products. The generated inputs are small dyadic numbers, so most
//! results are exact in any order, and must then match exactly. [`Float`] tracks enough to tell when that is so.

use std::cmp::Ordering;

use crate::model::{Element, ElementKind};

/// Values beyond this might overflow in some order of evaluation.
const LARGEST: f64 = 1e30;
/// An absolute error that covers whatever underflow may lose.
const SMALLEST: f64 = 1e-36;

#[derive(Clone, Copy, Debug)]
pub struct Float {
    pub re: f64,
    pub im: f64,
    /// A bound on the magnitude of every intermediate value, however the computation is reordered or distributed.
    pub scale: f64,
    /// Every intermediate value is a multiple of two to this power.
    pub grain: i32,
    /// A bound on the absolute error. It is 0 if every plan must give the same number.
    pub error: f64,
}

#[derive(Clone, Copy, Debug)]
pub enum Value {
    /// An integer, or a `bool` as 0 or 1.
    Integer(i128),
    Float(Float),
    /// The language allows any value.
    Unknown,
}

pub enum Comparison {
    Ordered(Ordering),
    /// One of the values is NaN.
    Unordered,
    /// Rounding decides, or one of the values is unknown.
    Uncertain,
}

impl Comparison {
    /// Whether the values are ordered in a way that `relation` accepts, or `None` if that is uncertain.
    pub fn satisfies(self, relation: fn(Ordering) -> bool) -> Option<bool> {
        match self {
            Comparison::Ordered(order) => Some(relation(order)),
            Comparison::Unordered => Some(false),
            Comparison::Uncertain => None,
        }
    }
}

/// The exponent of the lowest set bit of `value`, or a large number for a value that constrains nothing.
fn grain(value: f64) -> i32 {
    if value == 0.0 || !value.is_finite() {
        return 200;
    }
    let bits = value.to_bits();
    (bits >> 52 & 0x7ff) as i32 - 1075 + (bits | 1 << 52).trailing_zeros() as i32
}

/// A generous bound on the relative error of one operation, both the compiler's and this evaluator's.
pub fn epsilon(element: Element) -> f64 {
    2f64.powi(2 - element.precision())
}

impl Float {
    pub fn exact(re: f64, im: f64) -> Float {
        let scale = if re.is_finite() { re.abs() + im.abs() } else { 0.0 };
        Float { re, im, scale, grain: grain(re).min(grain(im)), error: 0.0 }
    }

    pub fn is_finite(self) -> bool {
        self.re.is_finite() && self.im.is_finite()
    }

    pub fn modulus(self) -> f64 {
        self.re.hypot(self.im)
    }

    /// Adds the error of computing in `element`, unless that holds every intermediate value exactly.
    pub fn computed_in(mut self, element: Element) -> Value {
        if self.scale > LARGEST || self.error.is_nan() || (!self.is_finite() && element.kind() == ElementKind::Complex)
        {
            return Value::Unknown;
        }
        if !self.is_finite() {
            return Value::real(self.re);
        }
        self.grain = self.grain.clamp(-200, 200);
        if self.error > 0.0 || self.grain < -100 || self.scale > 2f64.powi(self.grain + element.precision()) {
            self.error += self.scale * epsilon(element) + SMALLEST;
        }
        Value::Float(self)
    }

    fn rounded_to(self, element: Element) -> Value {
        let (largest, least_exponent) = if element == Element::F16 { (65504.0, -24) } else { (LARGEST, -120) };
        let round = |part: f64| {
            let exponent = (part.to_bits() >> 52 & 0x7ff) as i32 - 1022 - element.precision();
            let unit = 2f64.powi(exponent.max(least_exponent));
            (part / unit).round_ties_even() * unit
        };
        let (re, im) = (round(self.re), round(self.im));
        if !self.is_finite() {
            self.computed_in(element)
        } else if self.modulus() + self.error > largest {
            Value::Unknown
        } else if self.error > 0.0 {
            let rounding = (self.modulus() + self.error) * epsilon(element) / 2.0 + 2f64.powi(least_exponent);
            Value::Float(Float { error: self.error + rounding, ..self })
        } else {
            Value::Float(if (re, im) == (self.re, self.im) { self } else { Float::exact(re, im) })
        }
    }
}

/// Wraps `value` into the range of the integer type `element`.
pub fn wrap_to(value: i128, element: Element) -> i128 {
    let (least, greatest) = element.limits();
    (value.wrapping_sub(least) & (greatest - least)) + least
}

impl Value {
    pub const ZERO: Value = Value::Integer(0);
    pub const ONE: Value = Value::Integer(1);

    pub fn real(value: f64) -> Value {
        Value::Float(Float::exact(value, 0.0))
    }

    pub fn of(element: Element, re: f64, im: f64) -> Value {
        if element.kind() <= ElementKind::Integer {
            Value::Integer(re as i128)
        } else {
            Value::Float(Float::exact(re, im))
        }
    }

    pub fn from_truth(truth: Option<bool>) -> Value {
        truth.map_or(Value::Unknown, |truth| Value::Integer(truth.into()))
    }

    pub fn float(self) -> Option<Float> {
        match self {
            Value::Integer(value) => Some(Float::exact(value as f64, 0.0)),
            Value::Float(float) => Some(float),
            Value::Unknown => None,
        }
    }

    /// Whether the value is non-zero, or `None` if rounding decides.
    pub fn truth(self) -> Option<bool> {
        self.equals(Value::ZERO).map(|is_zero| !is_zero)
    }

    /// The value, if it is `inf` or `-inf`.
    pub fn infinity(self) -> Option<f64> {
        Some(self.float()?.re).filter(|re| re.is_infinite())
    }

    /// Whether the values are equal, or `None` if rounding decides.
    pub fn equals(self, other: Value) -> Option<bool> {
        self.order(other).satisfies(Ordering::is_eq)
    }

    /// Compares the values, allowing for their error bounds.
    pub fn order(self, other: Value) -> Comparison {
        if let (Value::Integer(left), Value::Integer(right)) = (self, other) {
            return Comparison::Ordered(left.cmp(&right));
        }
        let (Some(left), Some(right)) = (self.float(), other.float()) else { return Comparison::Uncertain };
        let error = left.error + right.error;
        let is_too_close = error > 0.0 && (left.re - right.re).hypot(left.im - right.im) <= error;
        if is_too_close {
            return Comparison::Uncertain;
        }
        (left.re, left.im).partial_cmp(&(right.re, right.im)).map_or(Comparison::Unordered, Comparison::Ordered)
    }

    /// The value after a cast to `element`, or after a store in a tensor of that type.
    pub fn cast(self, element: Element) -> Value {
        match (self, element.kind()) {
            (Value::Unknown, _) => self,
            (_, ElementKind::Bool) => Value::from_truth(self.truth()),
            (Value::Integer(value), ElementKind::Integer) => Value::Integer(wrap_to(value, element)),
            (Value::Float(float), ElementKind::Integer) => {
                let [low, high] = [float.re - float.error, float.re + float.error].map(|end| end as i64);
                // The manual does not say whether `u64` clamps to its own range.
                let is_open = element == Element::U64 && (low < 0 || high == i64::MAX);
                if low != high || is_open { Value::Unknown } else { Value::Integer(wrap_to(low.into(), element)) }
            }
            (Value::Integer(value), _) => Float::exact(value as f64, 0.0).rounded_to(element),
            (Value::Float(float), ElementKind::Float) => Float { im: 0.0, ..float }.rounded_to(element),
            (Value::Float(float), ElementKind::Complex) => float.rounded_to(element),
        }
    }

    /// Widens the error bound of a reduction's value, since its `terms` may be combined in any order.
    pub fn in_any_order(self, terms: usize, element: Element) -> Value {
        match self {
            Value::Float(float) if float.error > 0.0 => Value::Float(Float {
                error: float.error + terms as f64 * float.scale * epsilon(element) / 4.0,
                ..float
            }),
            _ => self,
        }
    }

    /// Whether `found` is a correct outcome.
    pub fn allows(self, found: Value) -> bool {
        match (self, found) {
            (Value::Unknown, _) => true,
            (Value::Float(expected), Value::Float(found)) if expected.re.is_nan() => found.re.is_nan(),
            _ => self.equals(found) != Some(false),
        }
    }
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Value::Integer(value) => write!(f, "{value}"),
            Value::Unknown => f.write_str("anything"),
            Value::Float(Float { re, im, error, .. }) => {
                if im == 0.0 { write!(f, "{re}") } else { write!(f, "{re}{im:+}j") }?;
                if error > 0.0 { write!(f, " within {error:.1e}") } else { Ok(()) }
            }
        }
    }
}
