//! The ways to combine many terms, and the workspaces that do so for terms that come in any order.

use std::fmt;

use crate::{Attribute, Attributes, Number, NumberKind, Opcode, Scalar};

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

    /// An operation's attribute `by`, which is left out for a sum.
    pub fn of(attributes: &Attributes) -> Option<Reduction> {
        attributes.get("by").map_or(Some(Reduction::Sum), |name| Reduction::from_name(name.as_word()?))
    }

    pub fn to_attributes(self) -> Attributes {
        if self == Reduction::Sum { Attributes::NONE } else { Attributes::of("by", Attribute::word(self.name())) }
    }

    /// What combines two terms.
    pub fn opcode(self) -> Opcode {
        [Opcode::Add, Opcode::Mul, Opcode::Min, Opcode::Max, Opcode::Or, Opcode::And][self as usize]
    }

    pub fn takes(self, ty: Scalar) -> bool {
        let kinds = match self {
            Reduction::Sum | Reduction::Prod => NumberKind::Integer..=NumberKind::Complex,
            Reduction::Min | Reduction::Max => NumberKind::Integer..=NumberKind::Float,
            Reduction::Any | Reduction::All => NumberKind::Bool..=NumberKind::Bool,
        };
        ty.widened() == ty && kinds.contains(&ty.kind())
    }

    /// Whether a GPU's threads can combine values of this type in memory: a complex sum part by part.
    pub fn can_be_atomic(self, ty: Scalar) -> bool {
        self.takes(ty) && self.can_be_spread(ty) && (ty.bytes() >= 4 || self == Reduction::Any)
    }

    /// Whether threads can each reduce a share of a loop. They combine each part of a complex number, and the flag that some
    /// term was present, as they do the total.
    pub fn can_be_spread(self, ty: Scalar) -> bool {
        self != Reduction::All && (self == Reduction::Sum || ty.kind() != NumberKind::Complex)
    }

    /// The result of no terms.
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

/// How a workspace holds its entries until they are drained in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WorkspaceKind {
    /// Every term in a list, which is sorted.
    List,
    /// A list of distinct entries, which a hash table finds.
    Hashed,
    /// A value for every coordinate, under this many tiers of bitmaps that lead to those in use.
    Bitmap(u32),
    /// The same, with a byte for each bit of the top tier: quicker to set, and slower to look through.
    Bytemap(u32),
}

impl WorkspaceKind {
    pub const MAX_TIERS: u32 = 4;

    pub fn from_name(name: &str) -> Option<WorkspaceKind> {
        let dense =
            (1..=Self::MAX_TIERS).flat_map(|tiers| [WorkspaceKind::Bitmap(tiers), WorkspaceKind::Bytemap(tiers)]);
        let all = [WorkspaceKind::List, WorkspaceKind::Hashed].into_iter().chain(dense);
        all.into_iter().find(|holding| holding.to_string() == name)
    }
}

impl fmt::Display for WorkspaceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            WorkspaceKind::List => f.write_str("list"),
            WorkspaceKind::Hashed => f.write_str("hashed"),
            WorkspaceKind::Bitmap(tiers) => write!(f, "bitmap{tiers}"),
            WorkspaceKind::Bytemap(tiers) => write!(f, "bytemap{tiers}"),
        }
    }
}

/// Entries in any order, each a value and `rank` coordinates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WorkspaceType {
    pub element: Scalar,
    pub rank: u32,
    pub kind: WorkspaceKind,
    /// What combines entries with the same coordinates; `None` promises that there are none.
    pub reduction: Option<Reduction>,
    /// Whether that is a sum of floats that also keeps what each addition rounds away.
    pub is_compensated: bool,
}

impl fmt::Display for WorkspaceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}, {}", self.element, self.rank, self.kind)?;
        let name = |reduction: Reduction| if self.is_compensated { "compensated" } else { reduction.name() };
        self.reduction.map_or(Ok(()), |reduction| write!(f, ", {}", name(reduction)))
    }
}
