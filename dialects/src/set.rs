//! Which coordinates a loop must visit: the `set` attribute of `sparse.coiterate`.

use crate::Attribute;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CoordinateSet {
    /// Every coordinate.
    All,
    /// Those stored in the level with this number.
    Stored(usize),
    /// Every coordinate if the flag with this number is true, else none.
    When(usize),
    Union(Vec<CoordinateSet>),
    Intersection(Vec<CoordinateSet>),
}

impl CoordinateSet {
    pub fn union(self, other: CoordinateSet) -> CoordinateSet {
        let parts = |set| if let Self::Union(parts) = set { parts } else { vec![set] };
        match (self, other) {
            (Self::All, _) | (_, Self::All) => Self::All,
            (left, right) => Self::Union([parts(left), parts(right)].concat()),
        }
    }

    pub fn intersection(self, other: CoordinateSet) -> CoordinateSet {
        let parts = |set| if let Self::Intersection(parts) = set { parts } else { vec![set] };
        match (self, other) {
            (Self::All, set) | (set, Self::All) => set,
            (left, right) => Self::Intersection([parts(left), parts(right)].concat()),
        }
    }

    /// Whether the set lies within `leaf`, whatever the data.
    pub fn is_within(&self, leaf: &CoordinateSet) -> bool {
        match self {
            Self::Union(parts) => parts.iter().all(|part| part.is_within(leaf)),
            Self::Intersection(parts) => parts.iter().any(|part| part.is_within(leaf)),
            _ => self == leaf,
        }
    }

    /// Whether the set holds all of `leaf`, whatever the data.
    pub fn covers(&self, leaf: &CoordinateSet) -> bool {
        match self {
            Self::All => true,
            Self::Union(parts) => parts.iter().any(|part| part.covers(leaf)),
            Self::Intersection(parts) => parts.iter().all(|part| part.covers(leaf)),
            _ => self == leaf,
        }
    }

    pub fn has_intersection(&self) -> bool {
        match self {
            Self::Union(parts) => parts.iter().any(Self::has_intersection),
            _ => matches!(self, Self::Intersection(_)),
        }
    }

    pub fn to_attribute(&self) -> Attribute {
        let numbered =
            |name: &str, number: usize| Attribute::Call(name.into(), vec![Attribute::Integer(number as i64)]);
        let joined =
            |name: &str, parts: &[Self]| Attribute::Call(name.into(), parts.iter().map(Self::to_attribute).collect());
        match self {
            Self::All => Attribute::word("all"),
            Self::Stored(level) => numbered("stored", *level),
            Self::When(flag) => numbered("when", *flag),
            Self::Union(parts) => joined("union", parts),
            Self::Intersection(parts) => joined("intersection", parts),
        }
    }

    /// Reads a set over this many levels and flags.
    pub fn from_attribute(attribute: &Attribute, levels: usize, flags: usize) -> Option<CoordinateSet> {
        let Attribute::Call(name, arguments) = attribute else {
            return (attribute.as_word() == Some("all")).then_some(Self::All);
        };
        let below = |number: &Attribute, limit| usize::try_from(number.as_integer()?).ok().filter(|&n| n < limit);
        let parts = || arguments.iter().map(|part| Self::from_attribute(part, levels, flags)).collect::<Option<_>>();
        match (&**name, arguments.as_slice()) {
            ("stored", [level]) => below(level, levels).map(Self::Stored),
            ("when", [flag]) => below(flag, flags).map(Self::When),
            ("union", [_, ..]) => parts().map(Self::Union),
            ("intersection", [_, ..]) => parts().map(Self::Intersection),
            _ => None,
        }
    }
}
