//! The set of coordinates that a `sparse.coiterate` visits, as unions and intersections of what its levels store. For
//! `a[i] * (b[i] + c[i])` it is `intersection(stored(0), union(stored(1), stored(2)))`.

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CoordinateSet {
    /// Every coordinate.
    All,
    /// The coordinates stored in the level at this position of the loop's list of levels.
    Stored(usize),
    /// Every coordinate if the flag at this position of the loop's flags is true, and otherwise none.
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

    /// Whether the set refers only to the first `level_count` levels and the first `flag_count` flags.
    pub fn refers_only_to(&self, level_count: usize, flag_count: usize) -> bool {
        match self {
            Self::All => true,
            Self::Stored(level) => *level < level_count,
            Self::When(flag) => *flag < flag_count,
            Self::Union(parts) | Self::Intersection(parts) => {
                parts.iter().all(|part| part.refers_only_to(level_count, flag_count))
            }
        }
    }
}
