//! Stores a `static` matrix in a format that suits its pattern, so that every later call runs faster.
//!
//! This is the inspector of an inspector-executor scheme. An [`Inspection`] asks the analyser about row lengths, blocks
//! and diagonals, and lists the [`Packing`]s that suit the answers. The planner picks the fastest, and
//! [`Inspection::repack`] moves the values. All the work here is linear in the entries.
//!
//! Every packing holds exactly the original's entries. Explicit zeros stay, and no zero is added that could be taken
//! for an entry, because an absent entry times infinity must stay absent.

mod blocks;
mod diagonals;
mod layout;
mod sorted_rows;

use serde::{Deserialize, Serialize};
use sparsec_dialects::{Encoding, IndexWidth, Number, Scalar};

use self::diagonals::DiagonalPacking;
use self::layout::{PackedLayout, compressed_level};
use super::blocks::{StoredBlocks, nearly_full_blocks};
use crate::tensor::buffer::indices::narrowest_coordinate_width;
use crate::tensor::rows::{RowPattern, can_list_every_row};
use crate::{Buffer, Error, LevelArrays, Result, Tensor};

/// A way to store a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Packing {
    /// `csr` with the narrowest coordinates.
    Rows,
    /// `csr` with the narrowest coordinates, and with nearby rows sorted by length, so that the processor can predict
    /// where the loop over a row ends.
    SortedRows,
    /// `bsr` in which every stored block is full, as far as it lies inside the matrix.
    Blocks { height: u32, width: u32 },
    /// `dia`.
    Diagonals { has_holes: bool },
    /// `bsr` with square blocks that have holes.
    PaddedBlocks { side: u32 },
}

impl Packing {
    /// A *hole* is an element of the matrix that lies in a stored block or diagonal but is not an entry. If there are
    /// holes then no entry is zero, so a kernel can tell a hole by its value of 0.
    pub fn has_holes(self) -> bool {
        matches!(self, Packing::Diagonals { has_holes: true } | Packing::PaddedBlocks { .. })
    }

    /// The format of the packed matrix, with its index widths left open.
    ///
    /// # Panics
    ///
    /// If a side of a block is 0 or more than `MAX_BLOCK`.
    pub fn encoding(self) -> Encoding {
        match self {
            Packing::Rows | Packing::SortedRows => Encoding::built_in("csr", 2),
            Packing::Blocks { height, width } => Encoding::sized("bsr", &[height, width], 2),
            Packing::PaddedBlocks { side } => Encoding::sized("bsr", &[side; 2], 2),
            Packing::Diagonals { .. } => Encoding::built_in("dia", 2),
        }
        .expect("these are formats for a matrix")
    }
}

/// A matrix, and the packings that suit it.
#[derive(Debug)]
pub struct Inspection {
    /// Lists every row, has at least one entry, and has columns of the narrowest width.
    pattern: RowPattern<'static>,
    /// The original's array of values, padding included.
    values: Buffer<'static>,
    candidates: Vec<PackingCandidate>,
}

/// A packing that suits the pattern, with the statistics that are needed to lay it out.
#[derive(Debug)]
enum PackingCandidate {
    Rows,
    SortedRows,
    Blocks(StoredBlocks),
    PaddedBlocks(StoredBlocks),
    Diagonals(DiagonalPacking),
}

/// A matrix in one packing.
#[derive(Clone, Debug)]
pub struct Repacked {
    pub tensor: Tensor<'static>,
    /// For `SortedRows`, a dense `u32` vector: row `p` of `tensor` is row `rows[p]` of the original.
    pub rows: Option<Tensor<'static>>,
    /// For each value of `tensor`, its position among the original's values (see [`layout`]). `None` if no value moves.
    sources: Option<Buffer<'static>>,
    original_element: Scalar,
    original_value_count: usize,
    has_holes: bool,
}

impl Inspection {
    /// Returns `None` unless the tensor is a sparse matrix whose format has no blocks or diagonals, with a fill value
    /// of 0, at least one entry, and at most a few rows for each entry. The last condition is there because most
    /// packings store something for every row.
    pub fn of(tensor: &Tensor) -> Result<Option<Inspection>> {
        let encoding = tensor.encoding();
        if encoding.fill != Number::ZERO {
            return Ok(None);
        }
        // Padding can make a matrix with too few entries seem to have enough until they are listed.
        let has_enough_entries = |pattern: &RowPattern| can_list_every_row(pattern.shape[0], pattern.entry_count());
        let Some(pattern) = RowPattern::of_plain_matrix(tensor)?.filter(has_enough_entries) else { return Ok(None) };
        let column_width = narrowest_coordinate_width(tensor.shape()[1]);
        let (pattern, values) = (pattern.into_static(column_width)?, tensor.values().to_static()?);

        let is_csr = encoding.levels() == Packing::Rows.encoding().levels();
        let narrows_columns = column_width == IndexWidth::U16 && encoding.coordinate_width > Some(IndexWidth::U16);
        let full_blocks = StoredBlocks::largest_full(&pattern);
        let padded_blocks = if full_blocks.is_none() { nearly_full_blocks(&pattern)? } else { None };
        let candidates = [
            (!is_csr || narrows_columns).then_some(PackingCandidate::Rows),
            sorted_rows::is_worthwhile(&pattern).then_some(PackingCandidate::SortedRows),
            full_blocks.map(PackingCandidate::Blocks),
            padded_blocks.map(PackingCandidate::PaddedBlocks),
            DiagonalPacking::choose(&pattern)?.map(PackingCandidate::Diagonals),
        ];
        let mut candidates = Vec::from_iter(candidates.into_iter().flatten());
        let has_holes = |candidate: &PackingCandidate| candidate.packing().has_holes();
        if candidates.iter().any(has_holes) && has_zero_entry(&pattern, &values)? {
            candidates.retain(|candidate| !has_holes(candidate));
        }
        Ok(Some(Inspection { pattern, values, candidates }))
    }

    /// Each packing that suits the pattern, with the number of values and the encoding that the packed matrix would
    /// have.
    pub fn packings(&self) -> Vec<(Packing, u64, Encoding)> {
        let pattern = &self.pattern;
        let describe = |candidate: &PackingCandidate| {
            let (value_count, coordinate_count, coordinate_width) = match candidate {
                PackingCandidate::Rows | PackingCandidate::SortedRows => (
                    pattern.entry_count(),
                    pattern.entry_count(),
                    narrowest_coordinate_width(pattern.shape[1] as usize),
                ),
                PackingCandidate::Blocks(blocks) | PackingCandidate::PaddedBlocks(blocks) => {
                    (blocks::value_count(blocks), blocks.count, blocks::coordinate_width(pattern, blocks))
                }
                PackingCandidate::Diagonals(diagonals) => {
                    (diagonals.value_count, diagonals.coordinates.len(), diagonals.coordinate_width)
                }
            };
            let mut encoding = candidate.packing().encoding();
            encoding.position_width = Some(IndexWidth::default_for(coordinate_count as u64));
            encoding.coordinate_width = Some(coordinate_width);
            (candidate.packing(), value_count as u64, encoding)
        };
        self.candidates.iter().map(describe).collect()
    }

    /// Stores the matrix in `packing`. A packing that [`Inspection::packings`] does not list is an error.
    pub fn repack(&self, packing: Packing) -> Result<Repacked> {
        let pattern = &self.pattern;
        let candidate = self.candidates.iter().find(|candidate| candidate.packing() == packing);
        let PackedLayout { arrays, sources, row_order } = match candidate {
            Some(PackingCandidate::Rows) => PackedLayout {
                arrays: compressed_level(pattern.starts(), pattern.columns.clone())?,
                sources: pattern.value_positions().cloned(),
                row_order: None,
            },
            Some(PackingCandidate::SortedRows) => sorted_rows::lay_out(pattern)?,
            Some(PackingCandidate::Blocks(blocks) | PackingCandidate::PaddedBlocks(blocks)) => {
                blocks::lay_out(pattern, blocks)?
            }
            Some(PackingCandidate::Diagonals(diagonals)) => diagonals.lay_out(pattern)?,
            None => return Err(Error::data(format!("the packing {packing:?} does not suit this matrix"))),
        };
        let encoding = packing.encoding();
        let leading_dense_levels = encoding.levels().iter().take_while(|level| level.is_full()).count();
        let mut levels = vec![LevelArrays::default(); leading_dense_levels];
        levels.push(arrays);
        let values = match &sources {
            Some(sources) => self.values.gather_or_zero(sources)?.values,
            None => self.values.clone(),
        };
        Ok(Repacked {
            tensor: Tensor::assemble(&pattern.shape.map(|size| size as usize), encoding, levels, values),
            rows: row_order,
            sources,
            original_element: self.values.scalar(),
            original_value_count: self.values.len(),
            has_holes: packing.has_holes(),
        })
    }
}

impl Repacked {
    /// The same pattern with new values, which are given in the order of the original tensor's. The index arrays are
    /// shared. Returns `None` if the packing cannot hold the values, because an entry of 0 would be taken for a hole.
    pub fn with_values(&self, values: &Buffer) -> Result<Option<Repacked>> {
        values.check_replaces(self.original_element, self.original_value_count)?;
        let values = match self.sources.as_ref().map(|sources| values.gather_or_zero(sources)).transpose()? {
            Some(gathered) if self.has_holes && gathered.has_zero => return Ok(None),
            Some(gathered) => gathered.values,
            None => values.to_static()?,
        };
        Ok(Some(Repacked { tensor: self.tensor.with_values(values)?, ..self.clone() }))
    }
}

impl PackingCandidate {
    fn packing(&self) -> Packing {
        match self {
            PackingCandidate::Rows => Packing::Rows,
            PackingCandidate::SortedRows => Packing::SortedRows,
            PackingCandidate::Blocks(blocks) => {
                Packing::Blocks { height: blocks.height as u32, width: blocks.width as u32 }
            }
            PackingCandidate::PaddedBlocks(blocks) => Packing::PaddedBlocks { side: blocks.height as u32 },
            PackingCandidate::Diagonals(diagonals) => Packing::Diagonals { has_holes: diagonals.has_holes },
        }
    }
}

/// Whether any entry is zero, given the original's array of `values`. Zeros in its padding do not count.
fn has_zero_entry(pattern: &RowPattern, values: &Buffer) -> Result<bool> {
    Ok(match pattern.value_positions() {
        Some(positions) if positions.len() < values.len() => values.gather_or_zero(positions)?.has_zero,
        _ => values.has_zero(),
    })
}
