//! From the numbers in STONNE's result file to a matrix. They have no coordinates, so those come from the factors' patterns,
//! and numbers that do not fit that pattern are refused.

use std::path::Path;

use sparsec_dialects::Dataflow;
use sparsec_runtime::memory::fallible;
use sparsec_runtime::{Buffer, Entries, Error, Result, Tensor};

use super::read::miscounted;
use super::{arrays, order};
use crate::simulator::flexagon::product_coordinates;

/// STONNE prints one decimal.
const PRINTED_ERROR: f64 = 0.05;

/// How far a sum in `f32` may be off, as a share of the sum of its terms' magnitudes.
const SUMMED_ERROR: f64 = 1e-3;

/// The product of these `csr` factors, from the `numbers` in the file at `path`.
pub fn place(numbers: Vec<f32>, factors: &[Tensor; 2], dataflow: Dataflow, path: &Path) -> Result<Tensor<'static>> {
    let [rows, columns] = product_coordinates(factors.each_ref())?;
    let product = Product { factors, shape: [factors[0].shape()[0], factors[1].shape()[1]], rows, columns, path };
    let values = if dataflow == Dataflow::Inner { product.dense(numbers)? } else { product.packed(numbers)? };
    let Product { shape, rows, columns, .. } = product;
    Entries { shape: shape.into(), coordinates: vec![rows, columns], values: Buffer::from_vec(values) }
        .into_tensor(&order(Dataflow::Gustavson, 0))
}

struct Product<'a> {
    factors: &'a [Tensor<'a>; 2],
    shape: [usize; 2],
    /// Those of its entries, in row-major order.
    rows: Vec<u64>,
    columns: Vec<u64>,
    path: &'a Path,
}

impl Product<'_> {
    fn points(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// `why` follows "item N is X, ".
    fn misfit(&self, numbers: &[f32], item: usize, why: String) -> Error {
        let (path, number) = (self.path.display(), numbers[item]);
        Error::data(format!("{path} does not fit the factors' pattern: item {} is {number}, {why}", item + 1))
    }

    /// The entries' values, from a number for each point.
    fn dense(&self, mut numbers: Vec<f32>) -> Result<Vec<f32>> {
        if numbers.len() != self.points() {
            return Err(miscounted(self.path, numbers.len(), self.points()));
        }
        let (width, places) = (self.shape[1], self.rows.iter().zip(&self.columns));
        let take = |(&row, &column): (&u64, &u64)| std::mem::take(&mut numbers[row as usize * width + column as usize]);
        let values = fallible::collect(places.map(take))?;
        let Some(stray) = numbers.iter().position(|&number| number != 0.0) else { return Ok(values) };
        let (row, column) = (stray / width, stray % width);
        Err(self.misfit(&numbers, stray, format!("but their product has no entry at ({row}, {column})")))
    }

    /// The same after merging, when the entries come first. STONNE prints a number for each point even so, and the rest are
    /// memory that it never set.
    fn packed(&self, mut numbers: Vec<f32>) -> Result<Vec<f32>> {
        let (points, count) = (self.points(), self.rows.len());
        if ![points, count].contains(&numbers.len()) {
            let needed = format!("{points}, or just the product's {count} entries");
            return Err(miscounted(self.path, numbers.len(), needed));
        }
        // Unless the file, or its non-zeros, end with the last entry, only the values show where the entries end.
        let non_zeros_end = numbers.iter().rposition(|&number| number != 0.0).map_or(0, |last| last + 1);
        if numbers.len() != count && non_zeros_end != count {
            for (entry, Sum { value, magnitude }) in self.sums()?.into_iter().enumerate() {
                let is_near = (f64::from(numbers[entry]) - value).abs() <= PRINTED_ERROR + SUMMED_ERROR * magnitude;
                if !is_near && magnitude < f64::from(f32::MAX) {
                    let (row, column) = (self.rows[entry], self.columns[entry]);
                    let why = format!(
                        "where their product has {value:.1} at ({row}, {column}), and the non-zeros run to item \
                         {non_zeros_end}, where it has {count} entries"
                    );
                    return Err(self.misfit(&numbers, entry, why));
                }
            }
        }
        numbers.truncate(count);
        Ok(numbers)
    }

    /// What each entry should be.
    fn sums(&self) -> Result<Vec<Sum>> {
        let mut sums = fallible::collect(self.rows.iter().map(|_| Sum::default()))?;
        let [left, right] = self.factors;
        for row in 0..self.shape[0] {
            let [first, end] = [row, row + 1].map(|row| self.rows.partition_point(|&own| own < row as u64));
            for (middle, factor) in entries_in(left, row) {
                for (column, other) in entries_in(right, middle) {
                    let sum = &mut sums[first + self.columns[first..end].partition_point(|&own| own < column as u64)];
                    sum.value += factor * other;
                    sum.magnitude += (factor * other).abs();
                }
            }
        }
        Ok(sums)
    }
}

#[derive(Default)]
struct Sum {
    value: f64,
    /// The sum of its terms' magnitudes.
    magnitude: f64,
}

/// The column and the value of each entry in a row of a `csr` matrix of `f32`s.
fn entries_in<'t>(matrix: &'t Tensor, row: usize) -> impl Iterator<Item = (usize, f64)> + 't {
    let ([positions, columns], values) = (arrays(matrix), matrix.values().typed::<f32>());
    let places = positions.index(row) as usize..positions.index(row + 1) as usize;
    places.map(move |at| (columns.index(at) as usize, values[at].into()))
}
