//! Storage formats, and their text.

use super::Id;
use super::source::joined;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LevelKind {
    Dense,
    Batch,
    Compressed,
    Loose,
    Padded,
    Singleton,
    /// Keeps this many coordinates of a `Remainder`.
    Structured(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Whole,
    Quotient(usize),
    Remainder(usize),
    /// The coordinate along this other axis, less the level's own.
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
    /// The built-in format that has these levels, with its sizes.
    pub name: Option<String>,
    pub levels: Vec<Level>,
    pub position_bits: Option<u32>,
    pub coordinate_bits: Option<u32>,
    pub implicit: f64,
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

    /// Only `bsr` and `nm` use the sizes.
    pub fn built_in(name: &str, [first, second]: [usize; 2], rank: usize) -> Format {
        use {LevelKind::*, Part::*};
        let (row, column) = (rank.saturating_sub(2), rank.saturating_sub(1));
        let own = match name {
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
        let batches = (0..own.iter().map(|level| level.0).min().unwrap_or(rank)).map(|axis| (axis, Whole, Dense));
        let levels = batches.chain(own).map(|(axis, part, kind)| Level::new(axis, part, kind)).collect();
        let name = if matches!(name, "bsr" | "nm") { format!("{name}<{first}, {second}>") } else { name.into() };
        Format { name: Some(name), levels, ..Format::default() }
    }

    pub fn is_dense(&self) -> bool {
        self.levels.iter().all(Level::is_dense)
    }

    /// How many entries a structured level keeps of each group.
    pub fn kept(&self) -> Option<usize> {
        if let LevelKind::Structured(kept) = self.levels.last()?.kind { Some(kept) } else { None }
    }

    /// The built-in name, if that says everything.
    pub fn short_text(&self) -> Option<&str> {
        let is_bare = self.position_bits.is_none() && self.coordinate_bits.is_none() && self.implicit == 0.0;
        self.name.as_deref().filter(|_| is_bare)
    }

    pub fn text(&self) -> String {
        if let Some(name) = self.short_text() {
            return name.into();
        }
        let rank: Id = self.levels.iter().map(|level| level.axis + 1).max().unwrap_or(0);
        let axes = joined((0..rank).map(|axis| format!("d{axis}")));
        let map = self.name.clone().unwrap_or(format!("({axes}) -> ({})", joined(self.levels.iter().map(Level::text))));
        let settings = [
            Some(format!("map = {map}")),
            self.position_bits.map(|bits| format!("posWidth = {bits}")),
            self.coordinate_bits.map(|bits| format!("crdWidth = {bits}")),
            (self.implicit != 0.0).then(|| format!("implicitVal = {}", self.implicit)),
        ];
        format!("{{ {} }}", joined(settings.into_iter().flatten()))
    }
}
