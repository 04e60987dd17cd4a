//! Maps sparsec's encodings to the few storage formats that cuSPARSE has.

use sparsec_dialects::{Encoding, LevelKind, Number, Part, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CusparseFormat {
    /// A dense vector, which is treated as a matrix with one column.
    Vector,
    Dense,
    Csr,
    Coo,
    /// Block CSR, with the side length of its square blocks.
    Bsr(u32),
}

/// How a matrix is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CusparseLayout {
    pub element: Scalar,
    pub format: CusparseFormat,
    /// Whether the arrays hold the matrix's transpose in `format`, as for `csc` and for column-major dense matrices.
    pub by_columns: bool,
}

impl CusparseLayout {
    /// Classifies an encoding. The error names the feature of it that cuSPARSE lacks. Level properties such as
    /// `nonunique` are ignored, since every tensor is sorted and free of duplicates.
    pub fn of(element: Scalar, encoding: &Encoding) -> Result<CusparseLayout, &'static str> {
        use {LevelKind::*, Part::*};
        let levels = encoding.levels();
        let kinds: smallvec::SmallVec<[_; 4]> = levels.iter().map(|level| (level.part, level.kind)).collect();
        let format = match kinds[..] {
            _ if encoding.fill != Number::ZERO => return Err("absent entries that are not zeros"),
            _ if encoding.rank() > 2 => return Err("more than two dimensions"),
            [(Whole, Dense)] => CusparseFormat::Vector,
            [(Whole, Dense), (Whole, Dense)] => CusparseFormat::Dense,
            [(Whole, Dense), (Whole, Compressed)] => CusparseFormat::Csr,
            [(Whole, Compressed), (Whole, Singleton)] => CusparseFormat::Coo,
            [
                (Quotient(height), Dense),
                (Quotient(width), Compressed),
                (Remainder(_), Dense),
                (Remainder(_), Dense),
            ] => match height {
                _ if height != width => return Err("blocks that are not square"),
                1 => CusparseFormat::Csr,
                _ if levels[0].dimension != levels[2].dimension => return Err("column-major blocks"),
                side => CusparseFormat::Bsr(side),
            },
            _ => return Err("a format other than dense, `csr`, `csc`, `coo` and `bsr`"),
        };
        Ok(CusparseLayout { element, format, by_columns: levels[0].dimension == 1 })
    }

    /// The layout under which the same arrays hold the transpose.
    pub fn transposed(self) -> CusparseLayout {
        CusparseLayout { by_columns: !self.by_columns, ..self }
    }

    pub fn is_dense(self) -> bool {
        matches!(self.format, CusparseFormat::Vector | CusparseFormat::Dense)
    }
}

impl CusparseFormat {
    /// The side length of a block, or 1 for a format without blocks.
    pub(super) fn side(self) -> usize {
        if let CusparseFormat::Bsr(side) = self { side as usize } else { 1 }
    }
}
