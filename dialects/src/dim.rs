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
    /// An operator and its operands. The operators are `+`, `-`, `*`, floor `/`, and `<` and `>` for the lesser and the
    /// greater operand.
    Formula(Arc<(char, Dim, Dim)>),
}

impl Dim {
    /// `left operator right`, folded to a number if both operands are numbers and the result is a size.
    pub fn formula(operator: char, left: Dim, right: Dim) -> Dim {
        let formula = Dim::Formula(Arc::new((operator, left, right)));
        let size = formula.evaluate(&|_| None).and_then(|size| u64::try_from(size).ok());
        size.map_or(formula, Dim::Fixed)
    }

    /// `self + other`, with no term of 0.
    pub fn plus(self, other: Dim) -> Dim {
        match (self, other) {
            (Dim::Fixed(0), only) | (only, Dim::Fixed(0)) => only,
            (left, right) => Dim::formula('+', left, right),
        }
    }

    /// The product of `sizes`, with no factor of 1.
    pub fn product(sizes: impl IntoIterator<Item = Dim>) -> Dim {
        let factors = sizes.into_iter().filter(|size| *size != Dim::Fixed(1));
        factors.reduce(|left, right| Dim::formula('*', left, right)).unwrap_or(Dim::Fixed(1))
    }

    /// The lesser of two sizes.
    pub fn min(self, other: Dim) -> Dim {
        match other {
            _ if self == other => self,
            Dim::Fixed(0) => other,
            _ => Dim::formula('<', self, other),
        }
    }

    /// `max(self - other, 0)`. Taking away two numbers in turn gives the same formula as taking away their sum.
    pub fn saturating_sub(self, other: Dim) -> Dim {
        match (&self, &other) {
            (_, Dim::Fixed(0)) => self,
            (_, &Dim::Fixed(more))
                if let Some(('>', difference, Dim::Fixed(0))) = self.parts()
                    && let Some(('-', whole, Dim::Fixed(less))) = difference.parts() =>
            {
                whole.clone().saturating_sub(Dim::Fixed((less + more).min(MAX_SIZE)))
            }
            _ => Dim::formula('>', Dim::formula('-', self, other), Dim::Fixed(0)),
        }
    }

    /// The operator and the operands of a formula.
    pub fn parts(&self) -> Option<(char, &Dim, &Dim)> {
        if let Dim::Formula(formula) = self { Some((formula.0, &formula.1, &formula.2)) } else { None }
    }

    /// Whether any part is a subtraction, without which a size cannot be negative.
    pub fn has_a_difference(&self) -> bool {
        self.parts().is_some_and(|(operator, left, right)| {
            operator == '-' || left.has_a_difference() || right.has_a_difference()
        })
    }

    /// The number of operators.
    pub fn operations(&self) -> usize {
        self.parts().map_or(0, |(_, left, right)| 1 + left.operations() + right.operations())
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
            '<' => Some(left.min(right)),
            '>' => Some(left.max(right)),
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
            Dim::Formula(formula) if matches!(formula.0, '*' | '/') => 1,
            _ => 2,
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dim::Fixed(size) => write!(f, "{size}"),
            Dim::Named(name) => f.write_str(name),
            _ if let Some(('<', left, right)) = self.parts() => write!(f, "min({left}, {right})"),
            _ if let Some(('>', left, right)) = self.parts() => write!(f, "max({left}, {right})"),
            Dim::Formula(formula) => {
                let (operator, left, right) = &**formula;
                let operand =
                    |part: &Dim, least| if part.precedence() < least { format!("({part})") } else { part.to_string() };
                write!(f, "{} {operator} {}", operand(left, self.precedence()), operand(right, self.precedence() + 1))
            }
        }
    }
}

/// A condition on sizes that only a call can check: that two formulas give one size, which is not negative. If `left`
/// is a name that no argument gives a size, the rule gives it one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SizeRule {
    pub left: Dim,
    pub right: Dim,
    /// The place in the user's source, and what is wrong there if the rule is broken.
    pub fault: Arc<str>,
}
