//! Works out where an expression is present, from where its operands are.
//!
//! Many analyses need this: the coordinates that a loop must visit, the run-time flag that says whether a value is
//! there, a mask, an estimate of density. They differ only in how they describe a set of points. So each implements
//! [`Presence`], and [`Expr::presence`] combines the descriptions by the rules in `fill.rs`:
//!
//! ```text
//! (a[i] + b[i]) * c[i]        both(either(a, b), c)
//! ```

use smallvec::SmallVec;
use sparsec_dialects::{CoordinateSet, Number, Reduction, Scalar};

use super::{Access, Constraint, Expr, Fill, Indexed, Loop, Operator, PresenceRule};

/// A description of the set of points at which something is present. It may be exact, a bound or an estimate.
pub trait Presence: Clone {
    fn everywhere() -> Self;
    /// The intersection of two sets.
    fn both(self, other: Self) -> Self;
    /// The union of two sets.
    fn either(self, other: Self) -> Self;

    /// Where an [`Operator::Without`] is present. `self` is where it could be, going by its operand, and `test` is
    /// where the value passes its test.
    fn with_test(self, test: Self) -> Self {
        self.both(test)
    }

    /// Where a reduction over `loops` is present, given that `self` describes its term: wherever any of the terms is.
    fn over_reduction(self, _loops: &[Loop]) -> Self {
        self
    }
}

/// A node whose presence does not follow from its operands' patterns. The caller of [`Expr::presence`] describes each.
#[derive(Clone, Copy)]
pub enum Leaf<'a> {
    /// An access that may be absent: the tensor is sparse, or a subscript may be out of range.
    Access(&'a Access),
    /// An [`Expr::Within`] or an [`Operator::Without`], which is present where its condition holds.
    Test(&'a Expr),
}

/// An upper bound on density, the fraction of points that are present, which holds however the operands' patterns
/// overlap. A reduction keeps the bound of its term, so the caller must allow for the number of terms.
#[derive(Clone, Copy)]
pub struct AtMost(pub f64);

impl PresenceRule {
    /// Returns where the operation's result is present, given where each of its `operands` is.
    pub fn presence<P: Presence>(&self, operands: &[P]) -> P {
        let all_of = |&term: &u8| {
            let members = operands.iter().enumerate().filter(|(position, _)| term >> position & 1 == 1);
            members.map(|(_, operand)| operand.clone()).reduce(P::both).unwrap_or_else(P::everywhere)
        };
        self.terms.iter().map(all_of).reduce(P::either).expect("a rule has terms")
    }
}

impl Expr {
    /// Returns where the expression is present, given a function that says where each `leaf` is.
    pub fn presence<'a, P: Presence>(&'a self, leaf: &mut impl FnMut(Leaf<'a>) -> P) -> P {
        self.analyse(leaf).2
    }

    /// Returns whether the expression may be absent, and if so its fill value.
    pub fn fill(&self) -> Fill {
        self.analyse(&mut |_| ()).1
    }

    /// Returns the element type, the fill and the presence, all from one walk over the tree.
    fn analyse<'a, P: Presence>(&'a self, leaf: &mut impl FnMut(Leaf<'a>) -> P) -> (Scalar, Fill, P) {
        let (fill, presence) = match self {
            Expr::Read(access) if !access.is_full() => {
                (Fill::Absent(access.tensor.ty.fill()), leaf(Leaf::Access(access)))
            }
            Expr::Read(_) | Expr::Coordinate(_) => (Fill::Full, P::everywhere()),
            Expr::Literal(number, _) => (Fill::Constant(*number), P::everywhere()),
            Expr::Within(_) => (Fill::ZERO, leaf(Leaf::Test(self))),
            Expr::Apply(operator, operands) => {
                let (mut last_element, mut fills, mut presences) =
                    (Scalar::Bool, [Fill::Full; 3], SmallVec::<[P; 3]>::new());
                for (operand, fill) in operands.iter().zip(&mut fills) {
                    let presence;
                    (last_element, *fill, presence) = operand.analyse(leaf);
                    presences.push(presence);
                }
                let rule = operator.rule(&fills[..operands.len()], last_element);
                let presence = rule.presence(&presences);
                let presence = if self.is_test() { presence.with_test(leaf(Leaf::Test(self))) } else { presence };
                return (operator.element(|| last_element), rule.fill, presence);
            }
            Expr::Reduce(reduction, loops, body) => {
                let (element, fill, presence) = body.analyse(leaf);
                let fill = fill.after_reduction(*reduction, element);
                return (
                    element,
                    fill,
                    if fill.is_sparse() { presence.over_reduction(loops) } else { P::everywhere() },
                );
            }
        };
        (self.element(), fill, presence)
    }

    /// Whether this node is a [`Leaf::Test`].
    pub fn is_test(&self) -> bool {
        matches!(self, Expr::Within(_) | Expr::Apply(Operator::Without(_), _))
    }

    /// Whether the expression is present everywhere, whatever the data.
    pub fn is_full(&self) -> bool {
        !self.fill().is_sparse()
    }

    /// Returns an expression with the same values that either has the fill value `fill` or is full. An expression with
    /// any other fill value is made full.
    pub fn absent_only_as(self, fill: Number) -> Expr {
        match self.fill() {
            Fill::Absent(current) if current != fill => Expr::apply(Operator::Everywhere, [self]),
            _ => self,
        }
    }

    /// Returns an expression with the same values whose fill is [`Fill::Full`]. It is never absent, and the presence
    /// rules do not treat it as a constant.
    pub fn into_full(self) -> Expr {
        if self.fill() == Fill::Full { self } else { Expr::apply(Operator::Everywhere, [self]) }
    }

    /// Whether the expression is present exactly where `access` is, whatever the data. The padding of the statement's
    /// result is ignored.
    pub fn has_pattern_of(&self, access: &Access) -> bool {
        // Set 0 stands for the pattern of `access`, and set 1 for any other pattern.
        let set = self.presence(&mut |leaf| match leaf {
            Leaf::Access(leaf_access) if leaf_access.shares_pattern_with(access) => CoordinateSet::Stored(0),
            Leaf::Test(Expr::Within(Constraint { fails_only_in_padding: true, .. })) => CoordinateSet::All,
            _ => CoordinateSet::Stored(1),
        });
        set.covers(&CoordinateSet::Stored(0)) && set.is_within(&CoordinateSet::Stored(0))
    }

    /// Whether a tensor that stores the expression could share the index arrays of `access`. Those do not show where a
    /// subscript is out of range.
    pub fn can_share_pattern_of(&self, access: &Access) -> bool {
        access.constraints().next().is_none() && self.has_pattern_of(access)
    }

    /// Whether the expression tests for the padding of its statement's result, which means nothing to another
    /// statement.
    pub fn tests_padding(&self) -> bool {
        self.any(&mut |node| matches!(node, Expr::Within(constraint) if constraint.fails_only_in_padding))
    }

    /// Whether the expression is absent wherever `access` is.
    pub fn lies_within(&self, access: &Access) -> bool {
        let set = self.presence(&mut |leaf| match leaf {
            Leaf::Access(leaf_access) if leaf_access.shares_pattern_with(access) => CoordinateSet::Stored(0),
            _ => CoordinateSet::Stored(1),
        });
        set.is_within(&CoordinateSet::Stored(0))
    }

    /// Whether the expression is present everywhere except in the padding of the statement's result. See
    /// [`Constraint::fails_only_in_padding`].
    pub fn is_full_but_for_padding(&self) -> bool {
        let set = self.presence(&mut |leaf| match leaf {
            Leaf::Test(Expr::Within(Constraint { fails_only_in_padding: true, .. })) => CoordinateSet::All,
            _ => CoordinateSet::Stored(0),
        });
        set == CoordinateSet::All
    }

    /// Returns the constraints that hold wherever the expression is present. Loops may skip the points that break one.
    pub fn required_constraints(&self) -> Vec<Constraint> {
        self.presence(&mut |leaf| match leaf {
            Leaf::Access(access) => access.constraints().collect(),
            Leaf::Test(Expr::Within(constraint)) => vec![constraint.clone()],
            Leaf::Test(_) => Vec::new(),
        })
    }

    /// Returns a `bool` expression that is true where this one is present, and absent elsewhere. It reads stored values
    /// only where an [`Operator::Without`] tests them.
    pub fn pattern(&self) -> Expr {
        let pattern = self.presence(&mut |leaf| match leaf {
            Leaf::Access(access) => Some(Expr::apply(Operator::Stored, [Expr::Read(access.clone())])),
            Leaf::Test(within @ Expr::Within(_)) => Some(within.clone()),
            Leaf::Test(test) => Some(Expr::apply(Operator::Stored, [test.clone()])),
        });
        pattern.map_or(Expr::Literal(Number::ONE, Scalar::Bool).into_full(), |pattern| pattern.substitute(&[]))
    }
}

/// Implements [`Presence`] for a type, from expressions for `everywhere`, `both` and `either`, and any further methods.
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

// No description, for callers that want only the fill value.
presence!((), (), |_a, _b| (), ());
presence!(
    /// Whether every point is present.
    bool, true, |a, b| a && b, a || b
);
presence!(
    /// The expected density, assuming that the operands' patterns are independent.
    f64, 1.0, |a, b| a * b, a + b - a * b
);
presence!(AtMost, AtMost(1.0), |a, b| AtMost(a.0.min(b.0)), AtMost((a.0 + b.0).min(1.0)));
presence!(CoordinateSet, CoordinateSet::All, |a, b| a.intersection(b), a.union(b));
presence!(
    /// The constraints that hold at every present point.
    Vec<Constraint>,
    Vec::new(),
    |a, b| [a, b].concat(),
    a.into_iter().filter(|constraint| b.contains(constraint)).collect()
);
presence!(
    /// A `bool` expression with the same pattern. `None` means present everywhere.
    Option<Expr>,
    None,
    |a, b| a.into_iter().chain(b).reduce(|a, b| if a == b { a } else { Expr::apply(Operator::AND, [a, b]) }),
    a.zip(b).map(|(a, b)| if a == b { a } else { Expr::apply(Operator::OR, [a, b]) }),
    /// `test` contains the tested operand, so it already implies that operand's pattern.
    fn with_test(self, test: Option<Expr>) -> Option<Expr> {
        test
    },
    fn over_reduction(self, loops: &[Loop]) -> Option<Expr> {
        self.map(|term| {
            let used: Vec<_> = Loop::indices(loops).into_iter().filter(|index| term.uses(index)).collect();
            Expr::reduce(Reduction::Any, &used, term)
        })
    }
);
