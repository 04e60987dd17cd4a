//! How a tensor is stored: one level for each dimension, in some order.
//!
//! The words are MLIR's. A *dimension* is an axis of the tensor and a *level* is a layer of its storage. A
//! *coordinate* says where an entry lies along a dimension, and a *position* says where it lies in a level's arrays.

use std::fmt;

use smallvec::SmallVec;

use crate::IndexWidth;

/// The most dimensions that a tensor may have.
pub const MAX_RANK: usize = 16;

/// The largest size of a dimension. It leaves room to add two coordinates in a signed 64-bit register.
pub const MAX_SIZE: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LevelKind {
    /// Every coordinate `c` is stored, under parent `p` at position `p * size + c`.
    Dense,
    /// The children of parent `p` are at `positions[p]..positions[p + 1]`, each with a stored coordinate.
    Compressed,
    /// Parent `p` has one child, at position `p`, with a stored coordinate.
    Singleton,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Level {
    pub dimension: usize,
    pub kind: LevelKind,
    /// False where siblings may repeat a coordinate.
    pub unique: bool,
    /// False where siblings need not be sorted.
    pub ordered: bool,
}

impl Level {
    pub fn new(dimension: usize, kind: LevelKind) -> Level {
        Level { dimension, kind, unique: true, ordered: true }
    }

    /// Whether every coordinate is stored, so that a position follows from arithmetic alone.
    pub fn is_full(&self) -> bool {
        self.kind == LevelKind::Dense
    }

    pub fn has_positions(&self) -> bool {
        self.kind == LevelKind::Compressed
    }

    pub fn has_coordinates(&self) -> bool {
        self.kind != LevelKind::Dense
    }
}

/// A storage format. A width of `None` leaves the choice to whoever makes the tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Encoding {
    levels: SmallVec<[Level; 2]>,
    pub position_width: Option<IndexWidth>,
    pub coordinate_width: Option<IndexWidth>,
}

impl Encoding {
    /// The formats that [`Encoding::built_in`] knows.
    pub const BUILT_IN: [&str; 7] = ["dense", "csr", "csc", "dcsr", "dcsc", "coo", "csf"];

    pub fn new(levels: impl IntoIterator<Item = Level>) -> Result<Encoding, String> {
        let encoding = Encoding::unchecked(levels);
        let rank = encoding.rank();
        if rank > MAX_RANK {
            return Err(format!("{rank} levels are more than the limit of {MAX_RANK}"));
        }
        if (0..rank).any(|dimension| encoding.levels.iter().all(|level| level.dimension != dimension)) {
            return Err("each dimension needs exactly one level".into());
        }
        if encoding.levels.first().is_some_and(|level| level.kind == LevelKind::Singleton) {
            return Err("the first level cannot be a singleton, which needs a parent".into());
        }
        if encoding.levels.iter().any(|level| level.is_full() && !(level.unique && level.ordered)) {
            return Err("a dense level cannot be nonunique or nonordered".into());
        }
        Ok(encoding)
    }

    fn unchecked(levels: impl IntoIterator<Item = Level>) -> Encoding {
        Encoding { levels: levels.into_iter().collect(), position_width: None, coordinate_width: None }
    }

    /// Dense and row-major.
    pub fn dense(rank: usize) -> Encoding {
        Encoding::unchecked((0..rank).map(|dimension| Level::new(dimension, LevelKind::Dense)))
    }

    /// The built-in format `name` at this rank. The matrix formats treat leading dimensions as dense batches.
    pub fn built_in(name: &str, rank: usize) -> Result<Encoding, String> {
        use LevelKind::*;
        let at_least = |least: usize| match rank >= least {
            true => Ok(()),
            false => Err(format!("the format `{name}` needs a tensor of rank {least} or more, not {rank}")),
        };
        let matrix = |outer_kind, by_columns: bool| {
            at_least(2)?;
            let (outer, inner) = if by_columns { (rank - 1, rank - 2) } else { (rank - 2, rank - 1) };
            let batches = (0..rank - 2).map(|dimension| Level::new(dimension, Dense));
            Encoding::new(batches.chain([Level::new(outer, outer_kind), Level::new(inner, Compressed)]))
        };
        match name {
            "dense" => Encoding::new(Encoding::dense(rank).levels),
            "csr" => matrix(Dense, false),
            "csc" => matrix(Dense, true),
            "dcsr" => matrix(Compressed, false),
            "dcsc" => matrix(Compressed, true),
            "csf" => at_least(1).and_then(|()| Encoding::new((0..rank).map(|d| Level::new(d, Compressed)))),
            "coo" => at_least(1).and_then(|()| {
                Encoding::new((0..rank).map(|d| Level {
                    unique: d + 1 == rank,
                    ..Level::new(d, if d == 0 { Compressed } else { Singleton })
                }))
            }),
            _ => Err(format!("unknown format `{name}`")),
        }
    }

    pub fn levels(&self) -> &[Level] {
        &self.levels
    }

    pub fn rank(&self) -> usize {
        self.levels.len()
    }

    /// Whether every level is dense, in whatever order.
    pub fn is_dense(&self) -> bool {
        self.levels.iter().all(Level::is_full)
    }

    pub fn is_row_major(&self) -> bool {
        self.levels.iter().enumerate().all(|(number, level)| level.is_full() && level.dimension == number)
    }

    /// Whether `level` stores a coordinate once for each of its children, as the rows of COO do. Every other level
    /// stores it once, because a tensor never holds the same entry twice.
    pub fn has_runs(&self, level: usize) -> bool {
        !self.levels[level].unique && self.levels.get(level + 1).is_some_and(|next| next.kind == LevelKind::Singleton)
    }

    /// Whether any sorted entries can be appended: there is a sparse level, and no singleton limits a parent to one
    /// child.
    pub fn can_be_appended_to(&self) -> bool {
        let limits = |level: usize| self.levels[level].kind == LevelKind::Singleton && !self.has_runs(level - 1);
        !self.is_dense() && !(1..self.rank()).any(limits)
    }

    /// The same levels, with the choice of widths left open.
    pub fn without_widths(&self) -> Encoding {
        Encoding::unchecked(self.levels.iter().copied())
    }

    /// The built-in name of these levels, whatever the widths.
    pub fn name(&self) -> Option<&'static str> {
        let matches = |name| Encoding::built_in(name, self.rank()).is_ok_and(|other| other.levels == self.levels);
        Self::BUILT_IN.into_iter().find(|&name| matches(name))
    }

    fn write_map(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dimensions: Vec<String> = (0..self.rank()).map(|dimension| format!("d{dimension}")).collect();
        write!(f, "map = ({}) -> (", dimensions.join(", "))?;
        for (number, level) in self.levels.iter().enumerate() {
            let kind = match level.kind {
                LevelKind::Dense => "dense",
                LevelKind::Compressed => "compressed",
                LevelKind::Singleton => "singleton",
            };
            let properties = match (level.unique, level.ordered) {
                (true, true) => "",
                (false, true) => "(nonunique)",
                (true, false) => "(nonordered)",
                (false, false) => "(nonunique, nonordered)",
            };
            write!(f, "{}d{} : {kind}{properties}", if number > 0 { ", " } else { "" }, level.dimension)?;
        }
        f.write_str(")")
    }
}

/// Prints `csr`, `{ map = csr, crdWidth = 16 }` or, for levels that have no name, MLIR's form.
impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) if self.position_width.or(self.coordinate_width).is_none() => return f.write_str(name),
            Some(name) => write!(f, "{{ map = {name}")?,
            None => {
                f.write_str("{ ")?;
                self.write_map(f)?;
            }
        }
        for (key, width) in [("posWidth", self.position_width), ("crdWidth", self.coordinate_width)] {
            if let Some(width) = width {
                write!(f, ", {key} = {}", width.bits())?;
            }
        }
        f.write_str(" }")
    }
}
