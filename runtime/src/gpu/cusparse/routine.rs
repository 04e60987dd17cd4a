//! Chooses the cuSPARSE function and algorithm for a product, from the tables of supported formats and types in
//! NVIDIA's reference.

use std::fmt;

use cudarc::cusparse::sys::{cusparseSpMMAlg_t as Spmm, cusparseSpMVAlg_t as Spmv};
use sparsec_dialects::Scalar::{self, BF16, C64, C128, F16, F32, F64, I8, I32};

use super::version::{CusparseVersion, MIN_VERSION};
use super::{CusparseFormat, CusparseLayout};

#[derive(Clone, Copy, Debug)]
pub(super) enum RoutineAlgorithm {
    Spmv(Spmv),
    Spmm(Spmm),
    Sddmm,
    Spgemm,
}

/// A cuSPARSE function and algorithm that can compute a product. If there is none, a constructor's error says why, as a
/// clause in which "it" means cuSPARSE.
#[derive(Clone, Copy, Debug)]
pub struct Routine {
    pub(super) algorithm: RoutineAlgorithm,
    /// The layout of the sparse matrix, as it is passed to the library.
    pub(super) sparse: CusparseLayout,
    /// The element type of the first factor.
    pub(super) factor: Scalar,
    /// The compute type: that of the sums, and of `alpha` and `beta`.
    pub compute: Scalar,
}

/// Whether every cuSPARSE function accepts this type for its operands, its sums and its result at once.
fn is_supported_everywhere(element: Scalar) -> bool {
    matches!(element, F32 | F64 | C64 | C128)
}

impl Routine {
    /// SpMV or SpMM, for `c = a @ b`.
    pub fn multiply(a: CusparseLayout, b: CusparseLayout, c: CusparseLayout) -> Result<Routine, String> {
        let is_vector = b.format == CusparseFormat::Vector;
        if a.is_dense() || !b.is_dense() || c.format != b.format {
            return Err("it makes a product of a sparse and a dense factor only as a dense result".into());
        }
        let compute = match (a.element, b.element, c.element) {
            (left, right, result) if is_supported_everywhere(left) && [right, result] == [left; 2] => left,
            (I8, I8, I32) => I32,
            (I8, I8, F32) | (F16, F16, F16 | F32) | (BF16, BF16, BF16 | F32) => F32,
            (F32, F64, F64) | (F32, C64, C64) | (F64, C128, C128) if is_vector && a.format == CusparseFormat::Csr => {
                c.element
            }
            (left, right, result) => {
                return Err(format!("it has no product of sparse {left} and dense {right} into {result}"));
            }
        };
        let is_mixed = a.element != compute;
        if a.by_columns {
            match a.format {
                CusparseFormat::Bsr(_) => return Err("it cannot sum over the rows of a `bsr` matrix".into()),
                // SpMM has no mixed-precision algorithm for a transposed matrix. SpMV would scatter into the result,
                // and so round to 16 bits after every term.
                _ if is_mixed && (!is_vector || c.element.is_half()) => {
                    return Err(format!("it sums {} entries only along the inner level of their format", a.element));
                }
                _ => {}
            }
        }
        let algorithm = match (a.format, is_vector) {
            // For BSR the default is `CUSPARSE_SPMV_BSR_ALG1`, which the bindings do not name.
            (CusparseFormat::Bsr(_), true) => RoutineAlgorithm::Spmv(Spmv::CUSPARSE_SPMV_ALG_DEFAULT),
            (CusparseFormat::Coo, true) if c.element.is_half() => RoutineAlgorithm::Spmv(Spmv::CUSPARSE_SPMV_COO_ALG2),
            (CusparseFormat::Coo, true) => RoutineAlgorithm::Spmv(Spmv::CUSPARSE_SPMV_COO_ALG1),
            (_, true) => RoutineAlgorithm::Spmv(Spmv::CUSPARSE_SPMV_CSR_ALG1),
            (CusparseFormat::Bsr(_), _) => RoutineAlgorithm::Spmm(Spmm::CUSPARSE_SPMM_BSR_ALG1),
            (CusparseFormat::Coo, _) if is_mixed => RoutineAlgorithm::Spmm(Spmm::CUSPARSE_SPMM_COO_ALG2),
            (CusparseFormat::Coo, _) if c.by_columns => RoutineAlgorithm::Spmm(Spmm::CUSPARSE_SPMM_COO_ALG1),
            (CusparseFormat::Coo, _) => RoutineAlgorithm::Spmm(Spmm::CUSPARSE_SPMM_COO_ALG4),
            _ if is_mixed => RoutineAlgorithm::Spmm(Spmm::CUSPARSE_SPMM_CSR_ALG3),
            _ if c.by_columns => RoutineAlgorithm::Spmm(Spmm::CUSPARSE_SPMM_CSR_ALG1),
            _ => RoutineAlgorithm::Spmm(Spmm::CUSPARSE_SPMM_CSR_ALG2),
        };
        Ok(Routine { algorithm, sparse: a, factor: a.element, compute })
    }

    /// SDDMM, for `a @ b` at the entries of `sample`. The result's values have the compute type.
    pub fn sddmm(a: CusparseLayout, b: CusparseLayout, sample: CusparseLayout) -> Result<Routine, String> {
        match sample.format {
            _ if [a.format, b.format] != [CusparseFormat::Dense; 2] => {
                return Err("it samples only a product of two dense matrices".into());
            }
            CusparseFormat::Csr | CusparseFormat::Bsr(2 | 4 | 8 | 16 | 32 | 64 | 128) => {}
            CusparseFormat::Bsr(side) => {
                return Err(format!("it samples blocks whose side is a power of two up to 128, not {side}"));
            }
            _ => return Err("it samples only with a `csr`, `csc` or `bsr` matrix".into()),
        }
        let compute = match (a.element, b.element) {
            (left, right) if is_supported_everywhere(left) && left == right => left,
            (BF16, BF16) if sample.format == CusparseFormat::Csr => {
                return Err("it samples a bf16 product only in blocks".into());
            }
            (F16, F16) | (BF16, BF16) => F32,
            (left, right) => return Err(format!("it has no sampled product of {left} and {right}")),
        };
        Ok(Routine {
            algorithm: RoutineAlgorithm::Sddmm,
            sparse: CusparseLayout { by_columns: false, ..sample },
            factor: a.element,
            compute,
        })
    }

    /// SpGEMM, for `c = a @ b`. Its 16-bit forms are left out, because they also sum in 16 bits.
    pub fn spgemm(a: CusparseLayout, b: CusparseLayout, c: CusparseLayout) -> Result<Routine, String> {
        if [a, b, c].iter().any(|layout| layout.format != CusparseFormat::Csr || layout.by_columns != c.by_columns) {
            return Err("it multiplies two sparse matrices only if they and the result are all `csr` or all `csc`, after any transposing".into());
        }
        match (a.element, b.element, c.element) {
            (left, right, result) if is_supported_everywhere(left) && [right, result] == [left; 2] => Ok(Routine {
                algorithm: RoutineAlgorithm::Spgemm,
                sparse: CusparseLayout { by_columns: false, ..a },
                factor: left,
                compute: left,
            }),
            (left, right, result) => {
                Err(format!("it has no product of sparse {left} and sparse {right} into {result}"))
            }
        }
    }

    /// The versions of cuSPARSE that this routine needs at least. Each comes with words, to follow the routine's name,
    /// for what needs it.
    pub(super) fn requirements(&self) -> impl Iterator<Item = (CusparseVersion, &'static str)> {
        let for_the_format = match (self.sparse.format, self.algorithm) {
            (CusparseFormat::Bsr(_), RoutineAlgorithm::Spmv(_)) => CusparseVersion([12, 6, 3]),
            (CusparseFormat::Bsr(_), RoutineAlgorithm::Spmm(_)) => CusparseVersion([12, 5, 1]),
            (CusparseFormat::Bsr(_), _) => CusparseVersion([12, 1, 0]),
            _ => MIN_VERSION,
        };
        let for_the_types = match (self.factor, self.compute) {
            // This is the library of CUDA 13.3.
            (F32, F64) => Some((CusparseVersion([12, 8, 1]), ", for an f32 matrix and f64 vectors,")),
            // Earlier versions take these types, but can give wrong results.
            (factor, compute) if factor != compute => Some((CusparseVersion([12, 6, 3]), ", for mixed precision,")),
            _ => None,
        };
        [(for_the_format, "")].into_iter().chain(for_the_types)
    }
}

/// Prints as `cusparseSpMM on transposed CSR with CUSPARSE_SPMM_CSR_ALG2`.
impl fmt::Display for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (function, algorithm) = match self.algorithm {
            RoutineAlgorithm::Spmv(algorithm) => ("cusparseSpMV", format!("{algorithm:?}")),
            RoutineAlgorithm::Spmm(algorithm) => ("cusparseSpMM", format!("{algorithm:?}")),
            RoutineAlgorithm::Sddmm => ("cusparseSDDMM", "CUSPARSE_SDDMM_ALG_DEFAULT".into()),
            RoutineAlgorithm::Spgemm => ("cusparseSpGEMM", "CUSPARSE_SPGEMM_DEFAULT".into()),
        };
        let format = match self.sparse.format {
            CusparseFormat::Coo => "COO",
            CusparseFormat::Bsr(_) => "BSR",
            _ => "CSR",
        };
        let transposed = if self.sparse.by_columns { "transposed " } else { "" };
        write!(f, "{function} on {transposed}{format} with {algorithm}")
    }
}
