//! Finds which entries a product has from its factors' patterns, without computing any values. The size limits, the
//! estimates and the reader of STONNE's results all need that.

use sparsec_runtime::memory::fallible;
use sparsec_runtime::{Result, Tensor};

use super::matrix::FiberMatrix;

/// Computes the union of the patterns of some rows of a matrix, and reuses its buffers from call to call.
pub struct RowUnion<'m, T> {
    matrix: &'m FiberMatrix<T>,
    /// For each column, whether the current call has met it. All are false between calls.
    is_found: Vec<bool>,
    found: Vec<u32>,
}

impl<'m, T: Copy + Default> RowUnion<'m, T> {
    pub fn new(matrix: &'m FiberMatrix<T>) -> Result<RowUnion<'m, T>> {
        let found = fallible::with_capacity(matrix.width.min(matrix.coordinates.len()))?;
        Ok(RowUnion { matrix, is_found: fallible::zeros(matrix.width)?, found })
    }

    /// The columns in which any of `rows` has an entry, unsorted.
    pub fn of(&mut self, rows: &[u32]) -> &mut [u32] {
        self.found.clear();
        for &row in rows {
            for &column in &self.matrix.coordinates[self.matrix.fiber(row as usize)] {
                if !std::mem::replace(&mut self.is_found[column as usize], true) {
                    self.found.push(column);
                }
            }
        }
        self.found.iter().for_each(|&column| self.is_found[column as usize] = false);
        &mut self.found
    }
}

/// The row coordinates and the column coordinates of the entries in the product of two `csr` matrices, in row-major
/// order.
pub fn product_coordinates(factors: [&Tensor; 2]) -> Result<[Vec<u64>; 2]> {
    let (left, right) = (FiberMatrix::pattern(factors[0])?, FiberMatrix::pattern(factors[1])?);
    let (mut union, mut rows, mut columns) = (RowUnion::new(&right)?, Vec::new(), Vec::new());
    for (row, positions) in left.stored_fibers() {
        let found = union.of(&left.coordinates[positions]);
        found.sort_unstable();
        for &mut column in found {
            fallible::push(&mut rows, row as u64)?;
            fallible::push(&mut columns, column.into())?;
        }
    }
    Ok([rows, columns])
}
