//! The sizes of dimensions.

use std::fmt;
use std::sync::Arc;

use crate::MAX_SIZE;

/// The size of a dimension. Two sizes are known to be equal only if they are written alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    Fixed(u64),
    Named(Arc<str>),
    /// One of `+`, `-`, `*` and floor `/`, and its operands.
    Formula(Arc<(char, Dim, Dim)>),
}

impl Dim {
    /// The operators of a formula, and their names in attributes.
    pub const OPERATORS: [(char, &str); 4] = [('+', "add"), ('-', "sub"), ('*', "mul"), ('/', "div")];

    pub fn formula(operator: char, left: Dim, right: Dim) -> Dim {
        let formula = Dim::Formula(Arc::new((operator, left, right)));
        let size = formula.evaluate(&|_| None).and_then(|size| u64::try_from(size).ok());
        size.map_or(formula, Dim::Fixed)
    }

    /// `None` where a name has no size, or the formula divides by zero or takes a step beyond 2^62.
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

    /// The names that it holds, in order.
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
