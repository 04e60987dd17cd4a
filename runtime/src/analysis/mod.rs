//! Statistics of a tensor's pattern: the one analyser behind `sparsec info` and the packing of `static` operands.
//!
//! Every question is asked of one row-by-row view, [`RowPattern`](crate::tensor::rows::RowPattern), and has a file:
//! `row_lengths`, `blocks`, `diagonals` and `symmetry`. Each question is a separate function, so a caller pays only for
//! what it asks. There are two callers:
//!
//! - [`PatternStatistics`] asks for a whole summary (`structure`), then sizes each format and suggests one (`formats`).
//! - [`repack`] asks only what decides whether a packing suits a matrix, and stops as soon as the answer is no.
//!
//! To add a statistic, write a function of the view in the file for its subject, and give [`MatrixStructure`] a field for it
//! if it belongs in the summary. Its time and memory must follow the entries, since a dimension may be as large as
//! `MAX_SIZE`.

mod blocks;
mod diagonals;
mod formats;
pub mod repack;
mod row_lengths;
mod structure;
mod symmetry;

use sparsec_dialects::{Encoding, MAX_SIZE};

pub use self::structure::MatrixStructure;
pub use self::symmetry::SymmetryKind;
use crate::tensor::rows::RowEntries;
use crate::{Result, Tensor};

/// A summary of a tensor's pattern, and of the formats that could store it.
pub struct PatternStatistics {
    /// The number of stored entries, or of a dense tensor's non-zeros.
    pub entries: usize,
    /// `None` unless the tensor is a matrix.
    pub structure: Option<MatrixStructure>,
    /// Each built-in format that can hold the entries, with the bytes that the tensor would take in it.
    pub formats: Vec<(Encoding, f64)>,
    /// The format that is likely to be fastest, and the reason for it in words.
    pub suggestion: (Encoding, String),
}

impl PatternStatistics {
    /// Returns `None` for a scalar, a tensor with no elements, or one whose leading dimensions multiply to `MAX_SIZE`
    /// rows or more.
    pub fn of(tensor: &Tensor) -> Result<Option<PatternStatistics>> {
        let shape = tensor.shape();
        let row_count: f64 = shape.iter().rev().skip(1).map(|&size| size as f64).product();
        if shape.is_empty() || shape.contains(&0) || row_count >= MAX_SIZE as f64 {
            return Ok(None);
        }
        let rows = RowEntries::of(tensor)?;
        let structure = (shape.len() == 2).then(|| MatrixStructure::of(&rows)).transpose()?;
        let formats = formats::bytes_in_each(&rows, shape, structure.as_ref());
        let suggestion = formats::suggest(&rows, shape, structure.as_ref());
        Ok(Some(PatternStatistics { entries: rows.entry_count(), structure, formats, suggestion }))
    }
}
