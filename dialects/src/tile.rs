//! The types and attributes that only the `tile` dialect uses: memory spaces, the dimensions of a grid, and affine
//! forms.

/// Which memory of a tiled machine holds a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// The high-bandwidth memory outside the cores.
    Hbm,
    /// Divided equally among the memories of all the tiles. Only an exchange can reach it.
    Spread,
    /// The memory that the tiles of one core share.
    Shared,
    /// The private memory of one tile.
    Local,
}

impl Space {
    pub fn name(self) -> &'static str {
        match self {
            Space::Hbm => "hbm",
            Space::Spread => "spread",
            Space::Shared => "shared",
            Space::Local => "local",
        }
    }

    pub fn from_name(name: &str) -> Option<Space> {
        [Space::Hbm, Space::Spread, Space::Shared, Space::Local].into_iter().find(|space| space.name() == name)
    }
}

/// One dimension of a `tile.grid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GridDimension {
    /// Whether each coordinate gets a different tile. If not, each tile steps through the coordinates in turn.
    pub is_parallel: bool,
    pub size: u64,
}

impl GridDimension {
    pub const LARGEST: u64 = 1 << 24;
}

/// An affine function of an operation's `index` operands, which the text form calls `d0`, `d1` and so on:
/// `64 * d0 + 8`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AffineForm {
    /// Each term is a weight, and the position of the variable that it multiplies.
    pub terms: Vec<(i64, usize)>,
    pub offset: i64,
}

impl AffineForm {
    /// The value of the form for these variables. On overflow it saturates, which leaves it outside any tensor.
    pub fn evaluate(&self, variables: &[i64]) -> i64 {
        let term = |&(weight, position): &(i64, usize)| weight.saturating_mul(variables[position]);
        self.terms.iter().map(term).fold(self.offset, i64::saturating_add)
    }
}
