//! Any tensor as the rows of a matrix, in memory that follows its entries and not its shape.

use std::ops::Range;

use sparsec_dialects::{Encoding, IndexWidth, MAX_SIZE, Number};

use super::indices::{StoredIndex, for_index};
use crate::memory::fallible;
use crate::{Buffer, Error, Result, Tensor};

/// The last dimension gives the columns, and the others together the rows. A dense tensor's zeros are left out.
pub struct Rows<'a> {
    pub shape: [u64; 2],
    /// Those of the rows that have entries, in order.
    pub numbers: Vec<u64>,
    /// Where each of those starts, and then the count of entries.
    starts: Vec<usize>,
    pub columns: Buffer<'a>,
    pub values: Buffer<'a>,
}

impl<'a> Rows<'a> {
    pub fn of(tensor: &Tensor<'a>) -> Result<Rows<'a>> {
        let (shape, element) = (tensor.shape(), tensor.element());
        let (&width, leading) = shape.split_last().unwrap_or((&1, &[]));
        let height =
            leading.iter().try_fold(1u64, |all, &size| all.checked_mul(size as u64).filter(|&all| all <= MAX_SIZE));
        let height = height.ok_or_else(|| Error::data(format!("the shape {shape:?} has more than {MAX_SIZE} rows")))?;
        let (mut numbers, mut starts) = (Vec::new(), Vec::new());
        let mut meet = |row: u64, entry: usize| match numbers.last() == Some(&row) {
            true => Ok(()),
            false => fallible::push(&mut numbers, row).and_then(|()| fallible::push(&mut starts, entry)),
        };
        let named = |name| Encoding::built_in(name, shape.len()).map_err(Error::data);
        let (columns, values) = if tensor.encoding().is_dense() {
            let values = tensor.convert(element, &named("dense")?)?.values().clone();
            let (is_entry, mut count) = (values.differs_from(Number::ZERO)?, 0);
            let columns = for_index!(IndexWidth::default_for(width as u64).scalar(), K => {
                let mut columns = fallible::with_capacity(is_entry.iter().filter(|&&own| own).count())?;
                for (row, flags) in is_entry.chunks(width.max(1)).enumerate().filter(|(_, flags)| flags.contains(&true)) {
                    meet(row as u64, count)?;
                    columns.extend((0..width).filter(|&column| flags[column]).map(|column| K::narrow(column as u64)));
                    count = columns.len();
                }
                Buffer::from_vec(columns)
            });
            (columns, if count == values.len() { values } else { values.gather(&fallible::places_of(&is_entry)?)? })
        } else if named("csr").is_ok_and(|csr| csr.levels() == tensor.encoding().levels()) {
            let level = &tensor.levels()[leading.len()];
            let (positions, columns) =
                level.positions.as_ref().zip(level.coordinates.clone()).expect("it is compressed");
            let mut filled = (0..height as usize).filter(|&row| positions.index(row) < positions.index(row + 1));
            filled.try_for_each(|row| meet(row as u64, positions.index(row) as usize))?;
            (columns, tensor.values().clone())
        } else {
            let listed = tensor.convert(element, &named("coo")?)?;
            let mut axes: Vec<Buffer> = listed.levels().iter().filter_map(|level| level.coordinates.clone()).collect();
            let columns = axes.pop().expect("a sparse tensor has a dimension");
            for_index!(columns.scalar(), K => {
                let axes: Vec<&[K]> = axes.iter().map(Buffer::typed).collect();
                let row = |entry: usize| axes.iter().zip(leading).fold(0, |row, (axis, &size)| row * size as u64 + axis[entry].widen());
                let mut first = 0;
                while first < columns.len() {
                    meet(row(first), first)?;
                    // The row ends where any of its coordinates first changes.
                    first = axes.iter().fold(columns.len(), |end, axis| first + run_length(&axis[first..end]));
                }
            });
            (columns, listed.values().clone())
        };
        fallible::push(&mut starts, values.len())?;
        Ok(Rows { shape: [height, width as u64], numbers, starts, columns, values })
    }

    /// The places of the entries in the row that is `at` this place among the `numbers`.
    pub fn places(&self, at: usize) -> Range<usize> {
        self.starts[at]..self.starts[at + 1]
    }

    /// The number of each row that has entries, and their places.
    pub fn each(&self) -> impl Iterator<Item = (u64, Range<usize>)> {
        self.bands(1)
    }

    /// The same for each band of this many rows.
    pub fn bands(&self, height: u64) -> impl Iterator<Item = (u64, Range<usize>)> {
        let mut next = 0;
        self.numbers.chunk_by(move |one, other| one / height == other / height).map(move |band| {
            next += band.len();
            (band[0] / height, self.starts[next - band.len()]..self.starts[next])
        })
    }

    /// The absolute value of an entry.
    #[inline]
    pub fn magnitude(&self, place: usize) -> f64 {
        match self.values.value(place).to_complex() {
            value if value.im == 0.0 => value.re.abs(),
            value => value.norm(),
        }
    }
}

/// How many of these sorted coordinates equal the first, in time that grows with the logarithm of that.
fn run_length<K: StoredIndex>(sorted: &[K]) -> usize {
    let mut bounds = std::iter::successors(Some(1), |bound| Some(2 * bound));
    let bound = bounds.find(|&bound| sorted.get(bound) != sorted.first()).unwrap_or(sorted.len());
    sorted[..bound.min(sorted.len())].partition_point(|own| *own == sorted[0])
}
