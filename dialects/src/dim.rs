//! The size of a dimension as a type states it: a number, a name that each call binds, or a formula such as `N - 2`.

use std::fmt;
use std::sync::Arc;

/// The largest size of a dimension. It leaves room to add two coordinates in a signed 64-bit register.
pub const MAX_SIZE: u64 = 1 << 62;

/// The size of a dimension. Two sizes are known to be equal only if they are written alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    Fixed(u64),
    Named(Arc<str>),
    /// One of `+`, `-`, `*` and floor `/`, and its operands.
    Formula(Arc<(char, Dim, Dim)>),
}

impl Dim {
    /// `left operator right`, folded to a number if both operands are numbers and the result is a size.
    pub fn formula(operator: char, left: Dim, right: Dim) -> Dim {
        let formula = Dim::Formula(Arc::new((operator, left, right)));
        let size = formula.evaluate(&|_| None).and_then(|size| u64::try_from(size).ok());
        size.map_or(formula, Dim::Fixed)
    }

    /// The size, given those of the names. Returns `None` if a name has no size, if the formula divides by zero, or if
    /// an intermediate result is beyond 2^62.
    pub fn evaluate(&self, size_of: &impl Fn(&str) -> Option<u64>) -> Option<i64> {
        let (operator, left, right) = match self {
            Dim::Fixed(size) => return Some(*size as i64),
            Dim::Named(name) => return size_of(name).map(|size| size as i64),
            Dim::Formula(formula) => (formula.0, formula.1.evaluate(size_of)?, formula.2.evaluate(size_of)?),
        };
        let size = match operator {
            '+' => left.checked_add(right),
            '-' => left.checked_sub(right),
            '*' => left.checked_mul(right),
            _ => (left * right.signum()).checked_div_euclid(right.abs()),
        };
        size.filter(|size| size.unsigned_abs() <= MAX_SIZE)
    }

    /// The names that the size mentions, from left to right.
    pub fn names(&self) -> Vec<&Arc<str>> {
        match self {
            Dim::Fixed(_) => Vec::new(),
            Dim::Named(name) => vec![name],
            Dim::Formula(formula) => [formula.1.names(), formula.2.names()].concat(),
        }
    }

    fn precedence(&self) -> u8 {
        match self {
            Dim::Formula(formula) if matches!(formula.0, '+' | '-') => 0,
            Dim::Formula(_) => 1,
            _ => 2,
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dim::Fixed(size) => write!(f, "{size}"),
            Dim::Named(name) => f.write_str(name),
            Dim::Formula(formula) => {
                let (operator, left, right) = &**formula;
                let operand =
                    |part: &Dim, least| if part.precedence() < least { format!("({part})") } else { part.to_string() };
                write!(f, "{} {operator} {}", operand(left, self.precedence()), operand(right, self.precedence() + 1))
            }
        }
    }
}
