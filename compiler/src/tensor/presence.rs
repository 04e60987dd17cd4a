//! Where an expression has an entry.
//!
//! Iteration sets, run-time flags, masks and density estimates all follow from the rules in `fill`, by
//! [`Expr::presence`].

use smallvec::SmallVec;
use sparsec_dialects::{CoordinateSet, Number, Reduction, Scalar};

use super::{Access, Constraint, Expr, Fill, Indexed, Loop, Operator, Rule};

/// Something that can describe where entries are.
pub trait Presence: Clone {
    fn everywhere() -> Self;
    fn both(self, other: Self) -> Self;
    fn either(self, other: Self) -> Self;

    /// Where a `Without` is present, given where it could be.
    fn tested(self, test: Self) -> Self {
        self.both(test)
    }

    /// Where any term of a reduction over `loops` is present.
    fn reduced(self, _loops: &[Loop]) -> Self {
        self
    }
}

/// What presence depends on in the end.
#[derive(Clone, Copy)]
pub enum Leaf<'a> {
    /// An access that is not full.
    Access(&'a Access),
    /// A `Within` or a `Without`, which is present where its condition holds.
    Test(&'a Expr),
}

/// A bound on the share of entries that are there, however the operands' patterns lie. A reduction leaves it as it is.
#[derive(Clone, Copy)]
pub struct AtMost(pub f64);

impl Rule {
    pub fn presence<P: Presence>(&self, operands: &[P]) -> P {
        let all_of = |&term: &u8| {
            let members = operands.iter().enumerate().filter(|(number, _)| term >> number & 1 == 1);
            members.map(|(_, operand)| operand.clone()).reduce(P::both).unwrap_or_else(P::everywhere)
        };
        self.terms.iter().map(all_of).reduce(P::either).expect("a rule has terms")
    }
}

impl Expr {
    /// Combines what `leaf` says of each leaf.
    pub fn presence<'a, P: Presence>(&'a self, leaf: &mut impl FnMut(Leaf<'a>) -> P) -> P {
        self.analyse(leaf).2
    }

    pub fn fill(&self) -> Fill {
        self.analyse(&mut |_| ()).1
    }

    fn analyse<'a, P: Presence>(&'a self, leaf: &mut impl FnMut(Leaf<'a>) -> P) -> (Scalar, Fill, P) {
        let (fill, presence) = match self {
            Expr::Read(access) if !access.is_full() => {
                (Fill::Absent(access.tensor.ty.fill()), leaf(Leaf::Access(access)))
            }
            Expr::Read(_) | Expr::Coordinate(_) => (Fill::Full, P::everywhere()),
            Expr::Literal(number, _) => (Fill::Constant(*number), P::everywhere()),
            Expr::Within(_) => (Fill::ZERO, leaf(Leaf::Test(self))),
            Expr::Apply(operator, operands) => {
                let (mut last, mut fills, mut parts) = (Scalar::Bool, [Fill::Full; 3], SmallVec::<[P; 3]>::new());
                for (operand, fill) in operands.iter().zip(&mut fills) {
                    let part;
                    (last, *fill, part) = operand.analyse(leaf);
                    parts.push(part);
                }
                let rule = operator.rule(&fills[..operands.len()], last);
                let presence = rule.presence(&parts);
                let presence = if self.is_test() { presence.tested(leaf(Leaf::Test(self))) } else { presence };
                return (operator.element(|| last), rule.fill, presence);
            }
            Expr::Reduce(reduction, loops, body) => {
                let (element, fill, presence) = body.analyse(leaf);
                let fill = fill.reduced(*reduction, element);
                return (element, fill, if fill.is_sparse() { presence.reduced(loops) } else { P::everywhere() });
            }
        };
        (self.element(), fill, presence)
    }

    pub fn is_test(&self) -> bool {
        matches!(self, Expr::Within(_) | Expr::Apply(Operator::Without(_), _))
    }

    /// Whether the expression is present everywhere, whatever the data.
    pub fn is_full(&self) -> bool {
        !self.fill().is_sparse()
    }

    /// The same values, absent only as `fill`. If it would stand for something else there, it is made full.
    pub fn absent_only_as(self, fill: Number) -> Expr {
        match self.fill() {
            Fill::Absent(own) if own != fill => Expr::apply(Operator::Everywhere, [self]),
            _ => self,
        }
    }

    /// The same values, never absent and not taken for a constant.
    pub fn made_full(self) -> Expr {
        if self.fill() == Fill::Full { self } else { Expr::apply(Operator::Everywhere, [self]) }
    }

    /// Whether the expression is present exactly where `access` is, whatever the data, but for padding.
    pub fn has_pattern_of(&self, access: &Access) -> bool {
        let set = self.presence(&mut |leaf| match leaf {
            Leaf::Access(own) if own == access => CoordinateSet::Stored(0),
            Leaf::Test(Expr::Within(Constraint { pads: true, .. })) => CoordinateSet::All,
            _ => CoordinateSet::Stored(1),
        });
        set.covers(&CoordinateSet::Stored(0)) && set.is_within(&CoordinateSet::Stored(0))
    }

    /// Whether the expression is absent only in padding.
    pub fn is_full_but_for_padding(&self) -> bool {
        let set = self.presence(&mut |leaf| match leaf {
            Leaf::Test(Expr::Within(Constraint { pads: true, .. })) => CoordinateSet::All,
            _ => CoordinateSet::Stored(0),
        });
        set == CoordinateSet::All
    }

    /// The constraints that hold wherever the expression is present.
    pub fn required(&self) -> Vec<Constraint> {
        self.presence(&mut |leaf| match leaf {
            Leaf::Access(access) => access.constraints().collect(),
            Leaf::Test(Expr::Within(constraint)) => vec![constraint.clone()],
            Leaf::Test(_) => Vec::new(),
        })
    }

    /// An expression that is true where this one is present, and absent elsewhere. It reads values only to test them.
    pub fn pattern(&self) -> Expr {
        let pattern = self.presence(&mut |leaf| match leaf {
            Leaf::Access(access) => Some(Expr::apply(Operator::Stored, [Expr::Read(access.clone())])),
            Leaf::Test(within @ Expr::Within(_)) => Some(within.clone()),
            Leaf::Test(test) => Some(Expr::apply(Operator::Stored, [test.clone()])),
        });
        pattern.map_or(Expr::Literal(Number::ONE, Scalar::Bool).made_full(), |pattern| pattern.substitute(&[]))
    }
}

macro_rules! presence {
    ($(#[$doc:meta])* $ty:ty, $everywhere:expr, |$a:ident, $b:ident| $both:expr, $either:expr $(, $more:item)*) => {
        $(#[$doc])*
        impl Presence for $ty {
            fn everywhere() -> $ty {
                $everywhere
            }
            fn both(self, $b: $ty) -> $ty {
                let $a = self;
                $both
            }
            fn either(self, $b: $ty) -> $ty {
                let $a = self;
                $either
            }
            $($more)*
        }
    };
}

presence!((), (), |_a, _b| (), ());
presence!(
    /// Whether every entry is there.
    bool, true, |a, b| a && b, a || b
);
presence!(
    /// The share of entries that are there, taking operands to be independent.
    f64, 1.0, |a, b| a * b, a + b - a * b
);
presence!(AtMost, AtMost(1.0), |a, b| AtMost(a.0.min(b.0)), AtMost((a.0 + b.0).min(1.0)));
presence!(CoordinateSet, CoordinateSet::All, |a, b| a.intersection(b), a.union(b));
presence!(
    /// What holds at every entry.
    Vec<Constraint>, Vec::new(), |a, b| [a, b].concat(), a.into_iter().filter(|own| b.contains(own)).collect()
);
presence!(
    /// An expression with the same pattern; `None` is everywhere.
    Option<Expr>,
    None,
    |a, b| a.into_iter().chain(b).reduce(|a, b| if a == b { a } else { Expr::apply(Operator::AND, [a, b]) }),
    a.zip(b).map(|(a, b)| if a == b { a } else { Expr::apply(Operator::OR, [a, b]) }),
    /// The test holds its operand, whose pattern need not be repeated.
    fn tested(self, test: Option<Expr>) -> Option<Expr> {
        test
    },
    fn reduced(self, loops: &[Loop]) -> Option<Expr> {
        self.map(|term| {
            let used: Vec<_> = Loop::indices(loops).into_iter().filter(|index| term.uses(index)).collect();
            Expr::reduce(Reduction::Any, &used, term)
        })
    }
);
