//! What a tensor's pattern is like: the `structure` of a matrix, and the `formats` that could hold it.

mod formats;
pub mod repack;
mod structure;

use sparsec_dialects::Encoding;

pub use self::structure::{Structure, Symmetry};
use crate::tensor::rows::Rows;
use crate::{Result, Tensor};

pub struct Survey {
    /// The stored entries, or a dense tensor's non-zeros.
    pub entries: usize,
    /// Only a matrix has one.
    pub structure: Option<Structure>,
    /// Each format that can hold the entries, with its bytes.
    pub formats: Vec<(Encoding, f64)>,
    /// The one that is likely to be fastest, and why.
    pub suggestion: (Encoding, String),
}

impl Survey {
    /// `None` for a scalar, a tensor with no elements, or one with too many rows to number.
    pub fn of(tensor: &Tensor) -> Result<Option<Survey>> {
        let shape = tensor.shape();
        let height: f64 = shape.iter().rev().skip(1).map(|&size| size as f64).product();
        if shape.is_empty() || shape.contains(&0) || height >= sparsec_dialects::MAX_SIZE as f64 {
            return Ok(None);
        }
        let rows = Rows::of(tensor)?;
        let structure = (shape.len() == 2).then(|| Structure::of(&rows)).transpose()?;
        let formats = formats::sizes(&rows, shape, structure.as_ref());
        let suggestion = formats::suggest(&rows, shape, structure.as_ref());
        Ok(Some(Survey { entries: rows.values.len(), structure, formats, suggestion }))
    }
}
