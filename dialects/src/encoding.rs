//! Storage formats. As in MLIR's `#sparse_tensor.encoding`, a format is a list of levels from the outside in: CSR is a
//! dense level for the rows, then a compressed level for the columns. The compiler and the runtime share this
//! description.

use std::fmt;

use smallvec::SmallVec;

use crate::{IndexWidth, Level, LevelKind, Number, Part};

/// The most dimensions, and the most levels, that a tensor may have.
pub const MAX_RANK: usize = 16;

/// The largest side of a block.
pub const MAX_BLOCK: u32 = 1 << 30;

/// A storage format. A width of `None` leaves the choice to whoever makes the tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Encoding {
    levels: SmallVec<[Level; 2]>,
    pub position_width: Option<IndexWidth>,
    pub coordinate_width: Option<IndexWidth>,
    /// The fill value, which is the value of every absent entry. Formats write it as `implicitVal`.
    pub fill: Number,
}

impl Encoding {
    /// The formats that [`Encoding::built_in`] knows.
    pub const BUILT_IN: [&str; 11] = ["dense", "csr", "csc", "dcsr", "dcsc", "coo", "csf", "bsr", "nm", "dia", "ell"];

    pub fn new(levels: impl IntoIterator<Item = Level>) -> Result<Encoding, String> {
        let encoding = Encoding::unchecked(levels);
        let levels = encoding.levels();
        if levels.len() > MAX_RANK {
            return Err(format!("{} levels are more than the limit of {MAX_RANK}", levels.len()));
        }
        (0..encoding.rank()).try_for_each(|dimension| encoding.check_parts(dimension))?;
        if levels.first().is_some_and(|level| level.kind == LevelKind::Singleton) {
            return Err("the first level cannot be a singleton, which needs a parent".into());
        }
        if levels.iter().any(|level| level.is_full() && !(level.unique && level.ordered)) {
            return Err("a dense level cannot be nonunique or nonordered".into());
        }
        for (depth, level) in levels.iter().enumerate() {
            match (level.kind, level.part) {
                (LevelKind::Structured(_), _) if depth + 1 < levels.len() => {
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

    /// Checks that a coordinate of `dimension` can be recovered from the levels' coordinates, and that no level is
    /// redundant.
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
        let least_rank = match name {
            "dense" => 0,
            "coo" | "csf" | "nm" => 1,
            _ => 2,
        };
        if rank < least_rank {
            return Err(format!("the format `{name}` needs a tensor of rank {least_rank} or more, not {rank}"));
        }
        let (row, column) = (rank.saturating_sub(2), rank.saturating_sub(1));
        let trailing: &[(usize, Part, LevelKind)] = match (name, sizes) {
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
        let trailing = trailing.iter().map(|&(dimension, part, kind)| Level { part, ..Level::new(dimension, kind) });
        Encoding::new(
            Encoding::dense(if name == "dense" { rank } else { rank - least_rank }).levels.into_iter().chain(trailing),
        )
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
        self.levels.iter().enumerate().all(|(depth, level)| *level == Level::new(depth, LevelKind::Dense))
    }

    /// The format of the same arrays, seen as a tensor that has one dimension for each level.
    pub fn level_space(&self) -> Encoding {
        let whole = |(dimension, level): (usize, &Level)| Level { dimension, part: Part::Whole, ..*level };
        Encoding { levels: self.levels.iter().enumerate().map(whole).collect(), ..*self }
    }

    /// Whether `level` stores a coordinate once for each of its children, as the rows of COO do. Every other level
    /// stores it once, because a tensor never holds the same entry twice.
    pub fn has_runs(&self, level: usize) -> bool {
        let is_over_a_singleton = self.levels.get(level + 1).is_some_and(|next| next.kind == LevelKind::Singleton);
        !self.levels[level].unique && is_over_a_singleton
    }

    /// The nearest format that can be built by appending arbitrary entries in order. Each sparse level that limits how
    /// many children a parent has, or leaves gaps between them, becomes compressed.
    pub fn appendable(&self) -> Encoding {
        let mut encoding = self.clone();
        for (depth, level) in encoding.levels.iter_mut().enumerate() {
            if !(level.is_full() || level.kind == LevelKind::Singleton && self.has_runs(depth - 1)) {
                level.kind = LevelKind::Compressed;
            }
        }
        encoding
    }

    pub fn can_be_appended_to(&self) -> bool {
        !self.is_dense() && self.appendable() == *self
    }

    /// The number of levels down to the last sparse one. Under each of its entries, the other levels hold a dense
    /// array.
    pub fn pattern_depth(&self) -> usize {
        self.levels.iter().rposition(|level| !level.is_full()).map_or(0, |last| last + 1)
    }

    /// Whether the pattern has an entry for each stored block, and the blocks are dense. A plain format has blocks of
    /// one element.
    pub fn has_dense_blocks(&self) -> bool {
        let (outer, inner) = self.levels.split_at(self.pattern_depth());
        outer.iter().all(|level| matches!(level.part, Part::Whole | Part::Quotient(_)))
            && inner.iter().all(|level| matches!(level.part, Part::Whole | Part::Remainder(_)))
    }

    /// Whether both formats have [dense blocks](Encoding::has_dense_blocks), and the same ones.
    pub fn has_the_dense_blocks_of(&self, other: &Encoding) -> bool {
        let outer_parts = |encoding: &Encoding| {
            Vec::from_iter(encoding.levels[..encoding.pattern_depth()].iter().map(|level| level.part))
        };
        self.has_dense_blocks() && other.has_dense_blocks() && outer_parts(self) == outer_parts(other)
    }

    /// The number of leading dense levels, if a tensor in this format can be laid out from a count of the entries under
    /// each dense parent. That needs one compressed level after them, and only singletons after that. Otherwise `None`.
    pub fn counted_levels(&self) -> Option<usize> {
        let parents = self.levels.iter().take_while(|level| level.is_full()).count();
        let are_singletons = self.levels.iter().skip(parents + 1).all(|level| level.kind == LevelKind::Singleton);
        (self.can_be_appended_to() && are_singletons).then_some(parents)
    }

    /// Whether the format is one or more dense levels and then one compressed level, as `csr` is.
    pub fn is_compressed_rows(&self) -> bool {
        self.is_plain() && self.depth() > 1 && self.counted_levels() == Some(self.depth() - 1)
    }

    /// The dimension of the first level, if the format stores a matrix as one unbroken list of entries in the order of
    /// that dimension, as `csr`, `csc`, `dcsr` and `coo` do. The entries that share a coordinate in it are a *row*.
    pub fn row_dimension(&self) -> Option<usize> {
        use LevelKind::{Compressed, Dense, Singleton};
        let [rows, entries] = &self.levels[..] else { return None };
        let is_a_list = matches!((rows.kind, entries.kind), (Dense | Compressed, Compressed) | (Compressed, Singleton));
        (is_a_list && self.is_plain()).then_some(rows.dimension)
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

    /// The width to give coordinates if the format fixes none, where `largest` is the largest coordinate in any level.
    pub fn default_coordinate_width(&self, largest: u64) -> IndexWidth {
        let are_in_groups =
            self.levels.iter().all(|level| matches!(level.kind, LevelKind::Dense | LevelKind::Structured(_)));
        if are_in_groups && largest <= IndexWidth::U8.largest() {
            IndexWidth::U8
        } else {
            IndexWidth::default_for(largest)
        }
    }

    /// Whether a `tile.window` can be cut out of a tensor in this format, level by level. The format must be row-major,
    /// or have only dense and compressed levels, optionally followed by dense blocks.
    pub fn has_windows(&self) -> bool {
        let levels = self.levels();
        let blocks =
            levels.iter().rev().take_while(|level| matches!(level.part, Part::Remainder(_)) && level.is_full());
        let is_simple = levels[..levels.len() - blocks.count()].iter().all(|level| {
            matches!(level.part, Part::Whole | Part::Quotient(_))
                && matches!(level.kind, LevelKind::Dense | LevelKind::Compressed)
                && level.unique
                && level.ordered
        });
        if self.is_dense() { self.is_row_major() } else { is_simple }
    }

    /// The side of a block along `dimension`, or 1 if that dimension is not blocked.
    pub fn block(&self, dimension: usize) -> u64 {
        let side = |part| if let Part::Quotient(side) = part { Some(u64::from(side)) } else { None };
        self.levels()
            .iter()
            .filter(|level| level.dimension == dimension)
            .find_map(|level| side(level.part))
            .unwrap_or(1)
    }

    /// The name of the built-in format that has these levels, such as `bsr<4, 4>`, if there is one.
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
