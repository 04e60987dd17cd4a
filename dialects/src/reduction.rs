//! Reductions: the operators that combine many terms into one, with their identities and the types that they accept.

use crate::{Number, NumberKind, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Prod,
    Min,
    Max,
    Any,
    All,
}

impl Reduction {
    pub const NAMES: [&str; 6] = ["sum", "prod", "min", "max", "any", "all"];

    pub fn from_name(name: &str) -> Option<Reduction> {
        use Reduction::*;
        [Sum, Prod, Min, Max, Any, All].into_iter().find(|reduction| reduction.name() == name)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Whether the reduction can combine values of type `ty`.
    pub fn takes(self, ty: Scalar) -> bool {
        let kinds = match self {
            Reduction::Sum | Reduction::Prod => NumberKind::Integer..=NumberKind::Complex,
            Reduction::Min | Reduction::Max => NumberKind::Integer..=NumberKind::Float,
            Reduction::Any | Reduction::All => NumberKind::Bool..=NumberKind::Bool,
        };
        ty.widened() == ty && kinds.contains(&ty.kind())
    }

    /// Whether GPU threads can do this reduction on values of type `ty` with atomics. A complex sum takes one for each
    /// part.
    pub fn can_be_atomic(self, ty: Scalar) -> bool {
        self.takes(ty) && self.can_be_spread(ty) && (ty.bytes() >= 4 || self == Reduction::Any)
    }

    /// Whether GPU threads can each reduce a share of a loop, and then combine their results. They combine every
    /// loop-carried value alike. That is wrong for the separate parts of a complex product, and for the flag that
    /// records whether any term of an `all` was present.
    pub fn can_be_spread(self, ty: Scalar) -> bool {
        self != Reduction::All && (self == Reduction::Sum || ty.kind() != NumberKind::Complex)
    }

    /// The result of reducing no terms.
    pub fn identity(self, ty: Scalar) -> Number {
        match self {
            Reduction::Sum | Reduction::Any => Number::ZERO,
            Reduction::Prod | Reduction::All => Number::ONE,
            Reduction::Min if ty.is_float() => Number::float(f64::INFINITY),
            Reduction::Max if ty.is_float() => Number::float(f64::NEG_INFINITY),
            Reduction::Min => Number::integer(ty.limits()[1]),
            Reduction::Max => Number::integer(ty.limits()[0]),
        }
    }
}
