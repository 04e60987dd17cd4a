//! Builds a matrix from the numbers in STONNE's result file. The file has no coordinates, so they are worked out from
//! the factors' patterns. Numbers that do not fit the product's pattern are refused, because they would otherwise land
//! silently in the wrong entries.

use std::path::Path;

use sparsec_dialects::Dataflow;
use sparsec_runtime::memory::fallible;
use sparsec_runtime::{Buffer, Entries, Error, Result, Tensor};

use super::{csr, index_arrays, wrong_count};
use crate::simulator::flexagon::product_coordinates;

/// The largest rounding error in a printed number. STONNE prints one decimal.
const PRINTED_ERROR: f64 = 0.05;

/// How far a sum in `f32` may be off, as a share of the sum of its terms' magnitudes.
const SUMMED_ERROR: f64 = 1e-3;

/// Returns the product of the `csr` `factors`, with its values taken from `numbers`. Errors name `path`, the file that
/// the numbers came from.
pub fn assemble_product(
    numbers: Vec<f32>,
    factors: &[Tensor; 2],
    dataflow: Dataflow,
    path: &Path,
) -> Result<Tensor<'static>> {
    let [rows, columns] = product_coordinates(factors.each_ref())?;
    let product =
        ProductPattern { factors, shape: [factors[0].shape()[0], factors[1].shape()[1]], rows, columns, path };
    let values = if dataflow == Dataflow::Inner {
        product.values_from_dense(numbers)?
    } else {
        product.values_from_packed(numbers)?
    };
    let ProductPattern { shape, rows, columns, .. } = product;
    Entries { shape: shape.into(), coordinates: vec![rows, columns], values: Buffer::from_vec(values) }
        .into_tensor(&csr())
}

/// The entries that the product must have, against which the result file at `path` is checked.
struct ProductPattern<'a> {
    factors: &'a [Tensor<'a>; 2],
    shape: [usize; 2],
    /// The coordinates of the product's entries, in row-major order.
    rows: Vec<u64>,
    columns: Vec<u64>,
    path: &'a Path,
}

impl ProductPattern<'_> {
    fn dense_size(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// The error for `numbers[item]`, which does not fit the pattern. `why` completes the sentence "item N is X, ...".
    fn mismatch(&self, numbers: &[f32], item: usize, why: String) -> Error {
        let (path, number) = (self.path.display(), numbers[item]);
        Error::data(format!("{path} does not fit the factors' pattern: item {} is {number}, {why}", item + 1))
    }

    /// The entries' values from the inner product's result, which has a number for every element of the dense matrix.
    /// Those outside the pattern must be 0.
    fn values_from_dense(&self, mut numbers: Vec<f32>) -> Result<Vec<f32>> {
        if numbers.len() != self.dense_size() {
            return Err(wrong_count(self.path, numbers.len(), self.dense_size()));
        }
        let (width, places) = (self.shape[1], self.rows.iter().zip(&self.columns));
        let take = |(&row, &column): (&u64, &u64)| std::mem::take(&mut numbers[row as usize * width + column as usize]);
        let values = fallible::collect(places.map(take))?;
        let Some(stray) = numbers.iter().position(|&number| number != 0.0) else { return Ok(values) };
        let (row, column) = (stray / width, stray % width);
        Err(self.mismatch(&numbers, stray, format!("but their product has no entry at ({row}, {column})")))
    }

    /// The entries' values from the result of a dataflow that merges, which lists the entries one after another. STONNE
    /// pads that list to the size of the dense matrix with uninitialised memory.
    fn values_from_packed(&self, mut numbers: Vec<f32>) -> Result<Vec<f32>> {
        let (dense_size, count) = (self.dense_size(), self.rows.len());
        if ![dense_size, count].contains(&numbers.len()) {
            let needed = format!("{dense_size}, or just the product's {count} entries");
            return Err(wrong_count(self.path, numbers.len(), needed));
        }
        // If neither the file nor its non-zeros end at the last entry, nothing confirms that the file has this layout.
        // The values are then compared with the true product.
        let non_zeros_end = numbers.iter().rposition(|&number| number != 0.0).map_or(0, |last| last + 1);
        if numbers.len() != count && non_zeros_end != count {
            for (entry, ExpectedSum { value, magnitude }) in self.expected_sums()?.into_iter().enumerate() {
                let is_near = (f64::from(numbers[entry]) - value).abs() <= PRINTED_ERROR + SUMMED_ERROR * magnitude;
                if !is_near && magnitude < f64::from(f32::MAX) {
                    let (row, column) = (self.rows[entry], self.columns[entry]);
                    let why = format!(
                        "where their product has {value:.1} at ({row}, {column}), and the non-zeros run to item \
                         {non_zeros_end}, where it has {count} entries"
                    );
                    return Err(self.mismatch(&numbers, entry, why));
                }
            }
        }
        numbers.truncate(count);
        Ok(numbers)
    }

    /// Computes the value that each entry should have.
    fn expected_sums(&self) -> Result<Vec<ExpectedSum>> {
        let mut sums = fallible::collect(self.rows.iter().map(|_| ExpectedSum::default()))?;
        let [left, right] = self.factors;
        for row in 0..self.shape[0] {
            let [first, end] = [row, row + 1].map(|row| self.rows.partition_point(|&other| other < row as u64));
            for (middle, factor) in entries_in(left, row) {
                for (column, other) in entries_in(right, middle) {
                    let sum =
                        &mut sums[first + self.columns[first..end].partition_point(|&other| other < column as u64)];
                    sum.value += factor * other;
                    sum.magnitude += (factor * other).abs();
                }
            }
        }
        Ok(sums)
    }
}

#[derive(Default)]
struct ExpectedSum {
    value: f64,
    /// The sum of the terms' magnitudes, which bounds the rounding error.
    magnitude: f64,
}

/// The column and the value of each entry in a row of a `csr` matrix of `f32`s.
fn entries_in<'t>(matrix: &'t Tensor, row: usize) -> impl Iterator<Item = (usize, f64)> + 't {
    let ([positions, columns], values) = (index_arrays(matrix), matrix.values().typed::<f32>());
    let places = positions.index(row) as usize..positions.index(row + 1) as usize;
    places.map(move |at| (columns.index(at) as usize, values[at].into()))
}
