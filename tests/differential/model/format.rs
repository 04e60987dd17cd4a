//! Storage formats as lists of levels, and how they are written in source text.

use super::Id;
use super::source::comma_separated;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LevelKind {
    Dense,
    Batch,
    Compressed,
    Loose,
    Padded,
    Singleton,
    /// The last level of an N:M format. It stores this many coordinates, N, of each group.
    Structured(usize),
}

/// How a level's coordinate is computed from the coordinate along the level's axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Whole,
    Quotient(usize),
    Remainder(usize),
    /// The coordinate along this other axis, minus the coordinate along the level's axis.
    Diagonal(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Level {
    pub axis: usize,
    pub part: Part,
    pub kind: LevelKind,
    pub properties: Vec<&'static str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Format {
    /// The name of the built-in format that has these levels, such as `csr` or `bsr<2, 4>`.
    pub name: Option<String>,
    pub levels: Vec<Level>,
    pub position_bits: Option<u32>,
    pub coordinate_bits: Option<u32>,
    pub fill_value: f64,
}

impl Level {
    pub fn new(axis: usize, part: Part, kind: LevelKind) -> Level {
        Level { axis, part, kind, properties: Vec::new() }
    }

    pub fn is_dense(&self) -> bool {
        matches!(self.kind, LevelKind::Dense | LevelKind::Batch)
    }

    pub fn has_positions(&self) -> bool {
        matches!(self.kind, LevelKind::Compressed | LevelKind::Loose | LevelKind::Padded)
    }

    pub fn kind_name(&self) -> &'static str {
        match self.kind {
            LevelKind::Dense => "dense",
            LevelKind::Batch => "batch",
            LevelKind::Compressed => "compressed",
            LevelKind::Loose => "loose_compressed",
            LevelKind::Padded => "padded",
            LevelKind::Singleton => "singleton",
            LevelKind::Structured(_) => "structured",
        }
    }

    fn text(&self) -> String {
        let axis = self.axis;
        let coordinate = match self.part {
            Part::Whole => format!("d{axis}"),
            Part::Quotient(block) => format!("d{axis} floordiv {block}"),
            Part::Remainder(block) => format!("d{axis} mod {block}"),
            Part::Diagonal(other) => format!("d{other} - d{axis}"),
        };
        let details = match (self.kind, self.part) {
            (LevelKind::Structured(kept), Part::Remainder(group)) => format!("[{kept}, {group}]"),
            _ if self.properties.is_empty() => String::new(),
            _ => format!("({})", self.properties.join(", ")),
        };
        format!("{coordinate} : {}{details}", self.kind_name())
    }
}

impl Format {
    pub fn dense(rank: usize) -> Format {
        Format::built_in("dense", [0, 0], rank)
    }

    /// The built-in format called `name`. The two sizes are the block shape of `bsr`, or the N and M of `nm`. Other
    /// formats ignore them.
    pub fn built_in(name: &str, [first, second]: [usize; 2], rank: usize) -> Format {
        use {LevelKind::*, Part::*};
        let (row, column) = (rank.saturating_sub(2), rank.saturating_sub(1));
        let named_levels = match name {
            "dense" => vec![],
            "csr" => vec![(row, Whole, Dense), (column, Whole, Compressed)],
            "csc" => vec![(column, Whole, Dense), (row, Whole, Compressed)],
            "dcsr" => vec![(row, Whole, Compressed), (column, Whole, Compressed)],
            "dcsc" => vec![(column, Whole, Compressed), (row, Whole, Compressed)],
            "csf" => (0..rank).map(|axis| (axis, Whole, Compressed)).collect(),
            "coo" => (0..rank).map(|axis| (axis, Whole, if axis == 0 { Compressed } else { Singleton })).collect(),
            "dia" => vec![(row, Diagonal(column), Compressed), (column, Whole, Dense)],
            "ell" => vec![(row, Whole, Dense), (column, Whole, Padded)],
            "nm" => vec![(column, Quotient(second), Dense), (column, Remainder(second), Structured(first))],
            "bsr" => vec![
                (row, Quotient(first), Dense),
                (column, Quotient(second), Compressed),
                (row, Remainder(first), Dense),
                (column, Remainder(second), Dense),
            ],
            _ => unreachable!("{name} is not built in"),
        };
        let batches =
            (0..named_levels.iter().map(|level| level.0).min().unwrap_or(rank)).map(|axis| (axis, Whole, Dense));
        let levels = batches.chain(named_levels).map(|(axis, part, kind)| Level::new(axis, part, kind)).collect();
        let name = if matches!(name, "bsr" | "nm") { format!("{name}<{first}, {second}>") } else { name.into() };
        Format { name: Some(name), levels, ..Format::default() }
    }

    pub fn is_dense(&self) -> bool {
        self.levels.iter().all(Level::is_dense)
    }

    /// The N of an N:M format, or `None` for any other format.
    pub fn kept_per_group(&self) -> Option<usize> {
        if let LevelKind::Structured(kept_per_group) = self.levels.last()?.kind { Some(kept_per_group) } else { None }
    }

    /// The built-in name, unless the format also sets an index width or a fill value.
    pub fn short_text(&self) -> Option<&str> {
        let is_bare = self.position_bits.is_none() && self.coordinate_bits.is_none() && self.fill_value == 0.0;
        self.name.as_deref().filter(|_| is_bare)
    }

    pub fn text(&self) -> String {
        if let Some(name) = self.short_text() {
            return name.into();
        }
        let rank: Id = self.levels.iter().map(|level| level.axis + 1).max().unwrap_or(0);
        let axes = comma_separated((0..rank).map(|axis| format!("d{axis}")));
        let map = self
            .name
            .clone()
            .unwrap_or(format!("({axes}) -> ({})", comma_separated(self.levels.iter().map(Level::text))));
        let settings = [
            Some(format!("map = {map}")),
            self.position_bits.map(|bits| format!("posWidth = {bits}")),
            self.coordinate_bits.map(|bits| format!("crdWidth = {bits}")),
            (self.fill_value != 0.0).then(|| format!("implicitVal = {}", self.fill_value)),
        ];
        format!("{{ {} }}", comma_separated(settings.into_iter().flatten()))
    }
}
