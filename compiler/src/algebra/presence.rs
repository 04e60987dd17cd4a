//! Where an expression has an entry.
//!
//! An absent entry is a zero that annihilates: times anything, or divided by anything, it stays absent. So a product
//! is present where both factors are, a sum where either term is, and a quotient where its numerator is. Iteration
//! sets, run-time flags and density estimates all follow from this one rule, by [`Expr::presence`].

use sparsec_dialects::{CoordinateSet, Scalar};

use super::{Access, Expr, Loop, Operator, View};

/// Something that can describe where entries are.
pub trait Presence: Sized {
    fn everywhere() -> Self;
    fn both(self, other: Self) -> Self;
    fn either(self, other: Self) -> Self;
}

impl Operator {
    /// The presence of the result, from that of the operands.
    pub fn presence<P: Presence>(self, left: P, right: impl FnOnce() -> P) -> P {
        match self {
            Operator::Add | Operator::Sub => left.either(right()),
            Operator::Mul => left.both(right()),
            Operator::Div => left,
        }
    }
}

impl Access {
    /// Whether the access has an entry at every coordinate.
    pub fn is_full(&self) -> bool {
        self.is_dense() && self.view != View::Nonzero
    }
}

impl Expr {
    /// Combines what `leaf` says of each access. A sum counts as its body: it is present where any term is.
    pub fn presence<P: Presence>(&self, leaf: &mut impl FnMut(&Access) -> P) -> P {
        match self {
            Expr::Read(access) => leaf(access),
            Expr::Literal(..) | Expr::Coordinate(..) | Expr::Size(_) => P::everywhere(),
            Expr::Cast(_, operand) | Expr::Neg(operand) | Expr::Sum(_, operand) => operand.presence(leaf),
            Expr::Binary(operator, left, right) => operator.presence(left.presence(leaf), || right.presence(leaf)),
        }
    }

    /// Whether the expression is present everywhere, whatever the data.
    pub fn is_full(&self) -> bool {
        self.presence(&mut |access| access.is_full())
    }

    /// Whether the expression is present exactly where `access` is, whatever the data.
    pub fn has_pattern_of(&self, access: &Access) -> bool {
        let set = self.presence(&mut |own| match own.is_full() {
            true => CoordinateSet::All,
            false => CoordinateSet::Stored(usize::from(own != access)),
        });
        set.covers(&CoordinateSet::Stored(0)) && set.is_within(&CoordinateSet::Stored(0))
    }

    /// An expression that is positive where this one is present, and absent elsewhere. It reads no values.
    pub fn pattern(&self, element: Scalar) -> Expr {
        match self {
            _ if self.is_full() => Expr::Literal(1.0, element),
            Expr::Read(access) => {
                let view = if access.view == View::Nonzero { View::Nonzero } else { View::Stored };
                Expr::Read(Access { view, ..access.clone() }).cast(element)
            }
            Expr::Binary(Operator::Add | Operator::Sub, left, right) => {
                Expr::binary(Operator::Add, left.pattern(element), right.pattern(element))
            }
            Expr::Binary(Operator::Mul, left, right) => Expr::product(
                [left, right].into_iter().filter(|side| !side.is_full()).map(|side| side.pattern(element)),
                element,
            ),
            Expr::Sum(loops, body) => {
                let body = body.pattern(element);
                Expr::sum(&Loop::indices(loops).into_iter().filter(|index| body.uses(index)).collect::<Vec<_>>(), body)
            }
            Expr::Binary(Operator::Div, operand, _) | Expr::Cast(_, operand) | Expr::Neg(operand) => {
                operand.pattern(element)
            }
            Expr::Literal(..) | Expr::Coordinate(..) | Expr::Size(_) => unreachable!("these are full"),
        }
    }
}

/// Whether every entry is there.
impl Presence for bool {
    fn everywhere() -> bool {
        true
    }
    fn both(self, other: bool) -> bool {
        self && other
    }
    fn either(self, other: bool) -> bool {
        self || other
    }
}

/// The share of entries that are there, taking operands to be independent.
impl Presence for f64 {
    fn everywhere() -> f64 {
        1.0
    }
    fn both(self, other: f64) -> f64 {
        self * other
    }
    fn either(self, other: f64) -> f64 {
        self + other - self * other
    }
}

impl Presence for CoordinateSet {
    fn everywhere() -> CoordinateSet {
        CoordinateSet::All
    }
    fn both(self, other: CoordinateSet) -> CoordinateSet {
        self.intersection(other)
    }
    fn either(self, other: CoordinateSet) -> CoordinateSet {
        self.union(other)
    }
}
