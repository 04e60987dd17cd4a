//! Where a product has entries, found without computing it.

use sparsec_runtime::Tensor;
use sparsec_runtime::memory::fallible;

use super::matrix::Matrix;
use crate::simulator::Trouble;

/// Unites rows of a matrix.
pub struct Union<'m, T> {
    matrix: &'m Matrix<T>,
    /// Of each column, between calls false.
    is_found: Vec<bool>,
    found: Vec<u32>,
}

impl<'m, T: Copy + Default> Union<'m, T> {
    pub fn new(matrix: &'m Matrix<T>) -> Trouble<Union<'m, T>> {
        let found = fallible::with_capacity(matrix.width.min(matrix.coordinates.len()))?;
        Ok(Union { matrix, is_found: fallible::zeros(matrix.width)?, found })
    }

    /// The columns that any of these `rows` has, in no order.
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

/// The rows and the columns, in order, of the entries of the product of two `csr` matrices.
pub fn product_coordinates(factors: [&Tensor; 2]) -> Trouble<[Vec<u64>; 2]> {
    let (left, right) = (Matrix::pattern(factors[0])?, Matrix::pattern(factors[1])?);
    let (mut union, mut rows, mut columns) = (Union::new(&right)?, Vec::new(), Vec::new());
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
