//! Levels: the layers from which a storage format is composed.
//!
//! The words are MLIR's. A *dimension* is an axis of the tensor and a *level* is a layer of its storage. A
//! *coordinate* says where an entry lies along either, and a *position* says where it lies in a level's arrays.

use std::fmt;

use crate::Dim;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LevelKind {
    /// Every coordinate `c` is stored, under parent `p` at position `p * size + c`.
    Dense,
    /// The children of parent `p` are at `positions[p]..positions[p + 1]`, each with a stored coordinate.
    Compressed,
    /// Parent `p` has one child, at position `p`, with a stored coordinate.
    Singleton,
    /// The children of parent `p` are at `positions[2 * p]..positions[2 * p + 1]`. One more position ends the array,
    /// and is the level's length. Positions never decrease, and the gaps between the ranges hold padding.
    Loose,
    /// A loose level in which the ranges start at equal intervals, as the rows of ELL do.
    Padded,
    /// Parent `p` has this many children `n`, from position `p * n`, each with a stored coordinate.
    Structured(u32),
}

/// What a level stores of its dimension's coordinate `c`.
///
/// With any part but `Whole`, some of a level's coordinates may lie outside the tensor, as those of a block that
/// overhangs its edge do. What is stored there is *padding*, and does not count as an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Whole,
    /// `c floordiv block`
    Quotient(u32),
    /// `c mod block`
    Remainder(u32),
    /// A diagonal: `c2 - c + size`, where `c2` is the coordinate in the dimension given here, and `size` is the size of
    /// the level's dimension, which keeps the result positive.
    Diagonal(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Level {
    pub dimension: usize,
    pub part: Part,
    pub kind: LevelKind,
    /// False where siblings may repeat a coordinate.
    pub unique: bool,
    /// False where siblings need not be sorted.
    pub ordered: bool,
}

impl Level {
    pub fn new(dimension: usize, kind: LevelKind) -> Level {
        Level { dimension, part: Part::Whole, kind, unique: true, ordered: true }
    }

    /// Whether every coordinate is stored, so that a position follows from arithmetic alone.
    pub fn is_full(&self) -> bool {
        self.kind == LevelKind::Dense
    }

    /// Whether there may be padding between one parent's children and the next parent's.
    pub fn has_gaps(&self) -> bool {
        matches!(self.kind, LevelKind::Loose | LevelKind::Padded)
    }

    pub fn has_positions(&self) -> bool {
        self.kind == LevelKind::Compressed || self.has_gaps()
    }

    pub fn has_coordinates(&self) -> bool {
        self.kind != LevelKind::Dense
    }

    /// The length of the level's positions array if the level above has `parents` positions, or `None` if it has no
    /// such array.
    pub fn position_count(&self, parents: usize) -> Option<usize> {
        self.has_positions().then(|| if self.has_gaps() { 2 * parents } else { parents } + 1)
    }

    /// How many children each parent has, in a tensor of this shape. `None` means that it varies, as the positions say.
    pub fn children(&self, shape: &[usize]) -> Option<usize> {
        match self.kind {
            LevelKind::Dense => Some(self.size(shape)),
            LevelKind::Structured(kept) => Some(kept as usize),
            LevelKind::Singleton => Some(1),
            LevelKind::Compressed | LevelKind::Loose | LevelKind::Padded => None,
        }
    }

    /// How many coordinates the level has, in a tensor of this shape.
    pub fn size(&self, shape: &[usize]) -> usize {
        let dimension_size = shape[self.dimension];
        match self.part {
            Part::Whole => dimension_size,
            Part::Quotient(block) => dimension_size.div_ceil(block as usize),
            Part::Remainder(block) => block as usize,
            Part::Diagonal(other) => dimension_size + shape[other],
        }
    }

    /// How many coordinates the level has, as a formula in the sizes of a type.
    pub fn dim(&self, shape: &[Dim]) -> Dim {
        let dimension_size = shape[self.dimension].clone();
        match self.part {
            Part::Whole | Part::Quotient(1) => dimension_size,
            Part::Quotient(block) => Dim::formula(
                '/',
                Dim::formula('+', dimension_size, Dim::Fixed(u64::from(block) - 1)),
                Dim::Fixed(block.into()),
            ),
            Part::Remainder(block) => Dim::Fixed(block.into()),
            Part::Diagonal(other) => Dim::formula('+', dimension_size, shape[other].clone()),
        }
    }
}

/// Prints as in a format's map: `d1 floordiv 4 : compressed(nonunique)`.
impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dimension = self.dimension;
        match self.part {
            Part::Whole => write!(f, "d{dimension} : "),
            Part::Quotient(block) => write!(f, "d{dimension} floordiv {block} : "),
            Part::Remainder(block) => write!(f, "d{dimension} mod {block} : "),
            Part::Diagonal(other) => write!(f, "d{other} - d{dimension} : "),
        }?;
        match (self.kind, self.part) {
            (LevelKind::Dense, _) => f.write_str("dense"),
            (LevelKind::Compressed, _) => f.write_str("compressed"),
            (LevelKind::Singleton, _) => f.write_str("singleton"),
            (LevelKind::Loose, _) => f.write_str("loose_compressed"),
            (LevelKind::Padded, _) => f.write_str("padded"),
            (LevelKind::Structured(kept), Part::Remainder(group)) => write!(f, "structured[{kept}, {group}]"),
            (LevelKind::Structured(kept), _) => write!(f, "structured[{kept}]"),
        }?;
        f.write_str(match (self.unique, self.ordered) {
            (true, true) => "",
            (false, true) => "(nonunique)",
            (true, false) => "(nonordered)",
            (false, false) => "(nonunique, nonordered)",
        })
    }
}
