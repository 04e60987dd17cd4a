//! Inspects the pattern of a matrix once, and stores it in a format that suits that pattern.
//!
//! Every packing holds exactly the original's entries. Explicit zeros stay, and no zero is added that could be taken
//! for an entry, because an absent entry times infinity must stay absent. Which packing is fastest is the planner's
//! business. All work here is linear in the entries.

mod blocks;
mod diagonals;
mod pattern;
mod sorted_rows;
mod sources;

use serde::{Deserialize, Serialize};
use sparsec_dialects::{Encoding, IndexWidth, Number, Scalar};

use self::blocks::Blocks;
use self::diagonals::Diagonals;
use self::pattern::Pattern;
use crate::tensor::indices;
use crate::{Buffer, Error, LevelArrays, Result, Tensor};

/// A way to store a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Packing {
    /// `csr` with the narrowest coordinates.
    Rows,
    /// As `Rows`, with neighbouring rows put in order of length, so that the ends of their loops can be predicted.
    SortedRows,
    /// `bsr` in which every stored block is full, as far as it lies inside the matrix.
    Blocks { height: u32, width: u32 },
    /// `dia`. A *hole* is a place inside the matrix, on a stored diagonal, that is no entry. Where there are holes,
    /// they are exactly the zeros.
    Diagonals { has_holes: bool },
}

impl Packing {
    /// The format, with its widths left open.
    ///
    /// # Panics
    ///
    /// If a side of a block is 0 or more than `MAX_BLOCK`.
    pub fn encoding(self) -> Encoding {
        match self {
            Packing::Rows | Packing::SortedRows => Encoding::built_in("csr", 2),
            Packing::Blocks { height, width } => Encoding::sized("bsr", &[height, width], 2),
            Packing::Diagonals { .. } => Encoding::built_in("dia", 2),
        }
        .expect("these are formats for a matrix")
    }
}

/// A matrix, and the packings that suit it.
#[derive(Debug)]
pub struct Inspection {
    pattern: Pattern,
    values: Buffer<'static>,
    offers: Vec<Offer>,
}

/// A packing that suits the pattern, with what inspection found out about it.
#[derive(Debug)]
enum Offer {
    Rows,
    SortedRows,
    Blocks(Blocks),
    Diagonals(Diagonals),
}

/// A matrix in one packing.
#[derive(Clone, Debug)]
pub struct Repacked {
    pub tensor: Tensor<'static>,
    /// For `SortedRows`, a dense `u32` vector: row `p` of `tensor` is row `rows[p]` of the original.
    pub rows: Option<Tensor<'static>>,
    /// See [`sources`]. `None` where no value moves.
    sources: Option<Buffer<'static>>,
    /// The type and length of the original's values.
    original: (Scalar, usize),
    has_holes: bool,
}

/// What a packing makes of a pattern.
struct Layout {
    /// The arrays of its one compressed level.
    arrays: LevelArrays<'static>,
    /// See [`sources`]. `None` where no value moves.
    sources: Option<Buffer<'static>>,
    rows: Option<Tensor<'static>>,
}

impl Inspection {
    /// `None` unless the tensor is a sparse matrix with no blocks or diagonals, a fill of 0, at least one entry, and at
    /// most a few rows for each entry.
    pub fn of(tensor: &Tensor) -> Result<Option<Inspection>> {
        let encoding = tensor.encoding();
        if encoding.rank() != 2 || encoding.is_dense() || !encoding.is_plain() || encoding.fill != Number::ZERO {
            return Ok(None);
        }
        let Some(pattern) = Pattern::of(tensor)? else { return Ok(None) };
        let values = tensor.values().to_static()?;

        let is_csr = encoding.levels() == Packing::Rows.encoding().levels();
        let narrows =
            narrowest(pattern.shape[1]) == IndexWidth::U16 && encoding.coordinate_width > Some(IndexWidth::U16);
        let diagonals = match Diagonals::find(&pattern)? {
            Some(diagonals) if diagonals.has_holes && pattern.has_zero_among(&values)? => None,
            found => found,
        };
        let offers = [
            (!is_csr || narrows).then_some(Offer::Rows),
            sorted_rows::suits(&pattern).then_some(Offer::SortedRows),
            Blocks::find(&pattern).map(Offer::Blocks),
            diagonals.map(Offer::Diagonals),
        ];
        Ok(Some(Inspection { pattern, values, offers: offers.into_iter().flatten().collect() }))
    }

    /// Each packing that suits the pattern, with the length of its values and the encoding of its tensor.
    pub fn packings(&self) -> Vec<(Packing, u64, Encoding)> {
        let entries = self.pattern.entries();
        let describe = |offer: &Offer| {
            let (length, children, coordinate_width) = match offer {
                Offer::Rows | Offer::SortedRows => (entries, entries, narrowest(self.pattern.shape[1])),
                Offer::Blocks(blocks) => (blocks.length(), blocks.count, blocks.coordinate_width),
                Offer::Diagonals(diagonals) => (diagonals.length, diagonals.keys.len(), diagonals.coordinate_width),
            };
            let mut encoding = offer.packing().encoding();
            encoding.position_width = Some(IndexWidth::default_for(children as u64));
            encoding.coordinate_width = Some(coordinate_width);
            (offer.packing(), length as u64, encoding)
        };
        self.offers.iter().map(describe).collect()
    }

    /// A packing that [`Inspection::packings`] does not list is an error.
    pub fn repack(&self, packing: Packing) -> Result<Repacked> {
        let pattern = &self.pattern;
        let Layout { arrays, sources, rows } = match self.offers.iter().find(|offer| offer.packing() == packing) {
            Some(Offer::Rows) => Layout {
                arrays: compressed(&pattern.starts, pattern.columns.clone())?,
                sources: pattern.places.clone(),
                rows: None,
            },
            Some(Offer::SortedRows) => sorted_rows::lay_out(pattern)?,
            Some(Offer::Blocks(blocks)) => blocks.lay_out(pattern)?,
            Some(Offer::Diagonals(diagonals)) => diagonals.lay_out(pattern)?,
            None => return Err(Error::data(format!("the packing {packing:?} does not suit this matrix"))),
        };
        let encoding = packing.encoding();
        let mut levels = vec![LevelArrays::default(); encoding.levels().iter().take_while(|own| own.is_full()).count()];
        levels.push(arrays);
        let values = match &sources {
            Some(sources) => sources::fetch(&self.values, sources)?.values,
            None => self.values.clone(),
        };
        Ok(Repacked {
            tensor: Tensor::assemble(&pattern.shape, encoding, levels, values),
            rows,
            sources,
            original: (self.values.scalar(), self.values.len()),
            has_holes: packing == Packing::Diagonals { has_holes: true },
        })
    }
}

impl Repacked {
    /// The same pattern with new values, which are given in the order of the original tensor's. The index arrays are
    /// shared. `None` if the packing cannot hold them, because an entry of 0 would be taken for a hole.
    pub fn with_values(&self, values: &Buffer) -> Result<Option<Repacked>> {
        values.check_replaces(self.original.0, self.original.1)?;
        let values = match self.sources.as_ref().map(|sources| sources::fetch(values, sources)).transpose()? {
            Some(fetched) if self.has_holes && fetched.has_zero => return Ok(None),
            Some(fetched) => fetched.values,
            None => values.to_static()?,
        };
        Ok(Some(Repacked { tensor: self.tensor.with_values(values)?, ..self.clone() }))
    }
}

impl Offer {
    fn packing(&self) -> Packing {
        match self {
            Offer::Rows => Packing::Rows,
            Offer::SortedRows => Packing::SortedRows,
            Offer::Blocks(blocks) => Packing::Blocks { height: blocks.height as u32, width: blocks.width as u32 },
            Offer::Diagonals(diagonals) => Packing::Diagonals { has_holes: diagonals.has_holes },
        }
    }
}

/// The width for the coordinates of a level of this size, which is not 0.
fn narrowest(size: usize) -> IndexWidth {
    let largest = size as u64 - 1;
    if largest <= IndexWidth::U16.largest() { IndexWidth::U16 } else { IndexWidth::default_for(largest) }
}

fn compressed(positions: &[usize], coordinates: Buffer<'static>) -> Result<LevelArrays<'static>> {
    let width = IndexWidth::default_for(coordinates.len() as u64);
    let positions = indices::store(positions.iter().map(|&position| position as u64), width)?;
    Ok(LevelArrays { positions: Some(positions), coordinates: Some(coordinates) })
}
