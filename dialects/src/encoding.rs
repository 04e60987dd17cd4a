//! How a tensor is stored: a list of levels, from the outside in.

use std::fmt;

use smallvec::SmallVec;

use crate::{IndexWidth, Level, LevelKind, Number, Part};

/// The most dimensions, and the most levels, that a tensor may have.
pub const MAX_RANK: usize = 16;

/// The largest size of a dimension. It leaves room to add two coordinates in a signed 64-bit register.
pub const MAX_SIZE: u64 = 1 << 62;

/// The largest side of a block.
pub const MAX_BLOCK: u32 = 1 << 30;

/// A storage format. A width of `None` leaves the choice to whoever makes the tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Encoding {
    levels: SmallVec<[Level; 2]>,
    pub position_width: Option<IndexWidth>,
    pub coordinate_width: Option<IndexWidth>,
    /// What an absent entry stands for: the format's `implicitVal`.
    pub fill: Number,
}

impl Encoding {
    /// The formats that [`Encoding::built_in`] knows.
    pub const BUILT_IN: [&str; 11] = ["dense", "csr", "csc", "dcsr", "dcsc", "coo", "csf", "bsr", "nm", "dia", "ell"];

    pub fn new(levels: impl IntoIterator<Item = Level>) -> Result<Encoding, String> {
        let encoding = Encoding::unchecked(levels);
        let (levels, depth) = (encoding.levels(), encoding.depth());
        if depth > MAX_RANK {
            return Err(format!("{depth} levels are more than the limit of {MAX_RANK}"));
        }
        (0..encoding.rank()).try_for_each(|dimension| encoding.check_parts(dimension))?;
        if levels.first().is_some_and(|level| level.kind == LevelKind::Singleton) {
            return Err("the first level cannot be a singleton, which needs a parent".into());
        }
        if levels.iter().any(|level| level.is_full() && !(level.unique && level.ordered)) {
            return Err("a dense level cannot be nonunique or nonordered".into());
        }
        for (number, level) in levels.iter().enumerate() {
            match (level.kind, level.part) {
                (LevelKind::Structured(_), _) if number + 1 < depth => {
                    return Err("a structured level must be the last".into());
                }
                (LevelKind::Structured(kept), Part::Remainder(group)) if !(1..=group).contains(&kept) => {
                    return Err(format!("a group of {group} cannot keep {kept} entries"));
                }
                _ => {}
            }
        }
        Ok(encoding)
    }

    /// Checks that the levels tell a coordinate of `dimension` exactly.
    fn check_parts(&self, dimension: usize) -> Result<(), String> {
        let parts = |dimension| -> Vec<Part> {
            self.levels.iter().filter(|level| level.dimension == dimension).map(|level| level.part).collect()
        };
        match parts(dimension)[..] {
            [Part::Whole] => Ok(()),
            [Part::Diagonal(other)] if parts(other) == [Part::Whole] => Ok(()),
            [Part::Quotient(block), Part::Remainder(same)] | [Part::Remainder(same), Part::Quotient(block)]
                if block == same =>
            {
                (1..=MAX_BLOCK)
                    .contains(&block)
                    .then_some(())
                    .ok_or(format!("the size of a block must be from 1 to 2^30, not {block}"))
            }
            _ => Err("each dimension needs exactly one level, or a `floordiv` and a `mod` of one size".into()),
        }
    }

    fn unchecked(levels: impl IntoIterator<Item = Level>) -> Encoding {
        Encoding {
            levels: levels.into_iter().collect(),
            position_width: None,
            coordinate_width: None,
            fill: Number::ZERO,
        }
    }

    /// Dense and row-major.
    pub fn dense(rank: usize) -> Encoding {
        Encoding::unchecked((0..rank).map(|dimension| Level::new(dimension, LevelKind::Dense)))
    }

    /// The built-in format `name`, which takes no sizes, at this rank.
    pub fn built_in(name: &str, rank: usize) -> Result<Encoding, String> {
        Encoding::sized(name, &[], rank)
    }

    /// The built-in format `name<sizes>` at this rank. The matrix formats treat leading dimensions as dense batches.
    pub fn sized(name: &str, sizes: &[u32], rank: usize) -> Result<Encoding, String> {
        use {LevelKind::*, Part::*};
        let least = match name {
            "dense" => 0,
            "coo" | "csf" | "nm" => 1,
            _ => 2,
        };
        if rank < least {
            return Err(format!("the format `{name}` needs a tensor of rank {least} or more, not {rank}"));
        }
        let (row, column) = (rank.saturating_sub(2), rank.saturating_sub(1));
        let own: &[(usize, Part, LevelKind)] = match (name, sizes) {
            ("dense", []) => &[],
            ("csr", []) => &[(row, Whole, Dense), (column, Whole, Compressed)],
            ("csc", []) => &[(column, Whole, Dense), (row, Whole, Compressed)],
            ("dcsr", []) => &[(row, Whole, Compressed), (column, Whole, Compressed)],
            ("dcsc", []) => &[(column, Whole, Compressed), (row, Whole, Compressed)],
            ("dia", []) => &[(row, Diagonal(column), Compressed), (column, Whole, Dense)],
            ("ell", []) => &[(row, Whole, Dense), (column, Whole, Padded)],
            ("bsr", &[height, width]) => &[
                (row, Quotient(height), Dense),
                (column, Quotient(width), Compressed),
                (row, Remainder(height), Dense),
                (column, Remainder(width), Dense),
            ],
            ("nm", &[kept, group]) => &[(column, Quotient(group), Dense), (column, Remainder(group), Structured(kept))],
            ("csf", []) => return Encoding::new((0..rank).map(|dimension| Level::new(dimension, Compressed))),
            ("coo", []) => {
                let kind = |dimension| if dimension == 0 { Compressed } else { Singleton };
                return Encoding::new((0..rank).map(|d| Level { unique: d == column, ..Level::new(d, kind(d)) }));
            }
            ("bsr", _) => return Err("the format `bsr` needs the size of a block, as in `bsr<4, 4>`".into()),
            ("nm", _) => return Err("the format `nm` needs two sizes, as in `nm<2, 4>`".into()),
            _ if Self::BUILT_IN.contains(&name) => return Err(format!("the format `{name}` takes no sizes")),
            _ => return Err(format!("unknown format `{name}`")),
        };
        let own = own.iter().map(|&(dimension, part, kind)| Level { part, ..Level::new(dimension, kind) });
        Encoding::new(Encoding::dense(if name == "dense" { rank } else { rank - least }).levels.into_iter().chain(own))
    }

    pub fn levels(&self) -> &[Level] {
        &self.levels
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.levels.iter().map(|level| level.dimension + 1).max().unwrap_or(0)
    }

    /// The number of levels.
    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    /// Whether every level is dense, in whatever order and blocks.
    pub fn is_dense(&self) -> bool {
        self.levels.iter().all(Level::is_full)
    }

    /// Whether each level stores a whole dimension.
    pub fn is_plain(&self) -> bool {
        self.levels.iter().all(|level| level.part == Part::Whole)
    }

    pub fn is_row_major(&self) -> bool {
        self.levels.iter().enumerate().all(|(number, level)| *level == Level::new(number, LevelKind::Dense))
    }

    /// The same arrays, seen as a tensor with a dimension for each level.
    pub fn level_space(&self) -> Encoding {
        let own = |(dimension, level): (usize, &Level)| Level { dimension, part: Part::Whole, ..*level };
        Encoding { levels: self.levels.iter().enumerate().map(own).collect(), ..*self }
    }

    /// Whether `level` stores a coordinate once for each of its children, as the rows of COO do. Every other level
    /// stores it once, because a tensor never holds the same entry twice.
    pub fn has_runs(&self, level: usize) -> bool {
        let is_over_a_singleton = self.levels.get(level + 1).is_some_and(|next| next.kind == LevelKind::Singleton);
        !self.levels[level].unique && is_over_a_singleton
    }

    /// The nearest format to which any sorted entries can be appended: each sparse level that limits its children, or
    /// spaces them out, becomes compressed.
    pub fn appendable(&self) -> Encoding {
        let mut encoding = self.clone();
        for (number, level) in encoding.levels.iter_mut().enumerate() {
            if !(level.is_full() || level.kind == LevelKind::Singleton && self.has_runs(number - 1)) {
                level.kind = LevelKind::Compressed;
            }
        }
        encoding
    }

    pub fn can_be_appended_to(&self) -> bool {
        !self.is_dense() && self.appendable() == *self
    }

    /// How many dense levels come first, if all the others have one position for each entry. Such a tensor can be laid
    /// out from a count of the entries under each parent.
    pub fn counted_levels(&self) -> Option<usize> {
        let parents = self.levels.iter().take_while(|level| level.is_full()).count();
        let are_singletons = self.levels.iter().skip(parents + 1).all(|level| level.kind == LevelKind::Singleton);
        (self.can_be_appended_to() && are_singletons).then_some(parents)
    }

    /// The same format, with the choice of widths left open.
    pub fn without_widths(&self) -> Encoding {
        Encoding { position_width: None, coordinate_width: None, ..self.clone() }
    }

    /// The same format, with 64 bits for each width that is open, as a `loop` function takes it.
    pub fn with_settled_widths(&self) -> Encoding {
        let settled = |width: Option<IndexWidth>| width.or(Some(IndexWidth::U64));
        Encoding {
            position_width: settled(self.position_width),
            coordinate_width: settled(self.coordinate_width),
            ..self.clone()
        }
    }

    /// The width that coordinates have where the format fixes none and no level has one above `largest`.
    pub fn default_coordinate_width(&self, largest: u64) -> IndexWidth {
        let are_in_groups =
            self.levels.iter().all(|level| matches!(level.kind, LevelKind::Dense | LevelKind::Structured(_)));
        if are_in_groups && largest <= IndexWidth::U8.largest() {
            IndexWidth::U8
        } else {
            IndexWidth::default_for(largest)
        }
    }

    /// The built-in name of these levels, with its sizes.
    pub fn name(&self) -> Option<String> {
        let size = |level: &Level| match (level.kind, level.part) {
            (LevelKind::Structured(kept), Part::Remainder(group)) => vec![kept, group],
            (_, Part::Remainder(block)) => vec![block],
            _ => Vec::new(),
        };
        let sizes: Vec<u32> = self.levels.iter().flat_map(size).collect();
        let matches = |name| Encoding::sized(name, &sizes, self.rank()).is_ok_and(|other| other.levels == self.levels);
        let name = Self::BUILT_IN.into_iter().find(|&name| matches(name))?;
        Some(if let [first, second] = sizes[..] { format!("{name}<{first}, {second}>") } else { name.into() })
    }
}

/// Prints `csr`, `{ map = csr, crdWidth = 16 }` or, for levels that have no name, MLIR's form.
impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) if *self == Encoding::unchecked(self.levels.clone()) => return f.write_str(&name),
            Some(name) => write!(f, "{{ map = {name}")?,
            None => {
                let dimensions: Vec<String> = (0..self.rank()).map(|dimension| format!("d{dimension}")).collect();
                let levels: Vec<String> = self.levels.iter().map(Level::to_string).collect();
                write!(f, "{{ map = ({}) -> ({})", dimensions.join(", "), levels.join(", "))?;
            }
        }
        for (key, width) in [("posWidth", self.position_width), ("crdWidth", self.coordinate_width)] {
            if let Some(width) = width {
                write!(f, ", {key} = {}", width.bits())?;
            }
        }
        if self.fill != Number::ZERO {
            write!(f, ", implicitVal = {}", self.fill)?;
        }
        f.write_str(" }")
    }
}
