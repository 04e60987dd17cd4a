//! Changes a tensor's element type, encoding or shape.
//!
//! The general conversion lists the entries and packs them again. Cheaper paths handle a change of element type or
//! index widths alone, one dense order to another, and COO to CSR.

use smallvec::SmallVec;
use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind, Number, Part, Scalar};

use super::buffer::indices;
use super::entries::level_keys;
use super::locate::Locations;
use super::transpose::{column_major, transpose};
use super::validate::{check_layout, dense_size};
use crate::memory::fallible;
use crate::{Entries, Error, LevelArrays, Result, Tensor};

impl<'a> Tensor<'a> {
    /// The same tensor in another element type and encoding. Every array that needs no change is shared.
    ///
    /// - From dense to sparse, the values that equal the new fill value are dropped.
    /// - From sparse to sparse, every stored entry is kept, and the absent ones take the new fill value.
    /// - From sparse to dense, absent entries are written out as the source's fill value, or as the new one if the
    ///   source's is 0.
    ///
    /// It is an error if the new element type cannot represent a value, apart from rounding.
    pub fn convert(&self, element: Scalar, encoding: &Encoding) -> Result<Tensor<'a>> {
        check_layout(self.shape(), encoding, element)?;
        let source = self.with_element(element)?;
        if source.encoding().levels() == encoding.levels() {
            return source.with_widths(encoding);
        }
        match (source.encoding().is_dense(), encoding.is_dense()) {
            (_, true) => source.to_dense(encoding),
            (true, false) => source.entries_other_than(encoding.fill)?.into_tensor(encoding),
            (false, false) if let Some(compressed) = source.try_coo_to_csr(encoding)? => Ok(compressed),
            (false, false) => source.entries()?.into_tensor(encoding),
        }
    }

    /// An N x 1 or 1 x N matrix as a vector, which is dense if the matrix is, and otherwise `coo`.
    pub fn reshaped_to_vector(&self) -> Result<Tensor<'a>> {
        let (dimension, size) = match *self.shape() {
            [size, 1] => (0, size),
            [1, size] => (1, size),
            ref shape => return Err(Error::data(format!("the shape {shape:?} is not N x 1 or 1 x N"))),
        };
        if self.encoding().is_dense() {
            return Tensor::dense(&[size], self.convert(self.element(), &Encoding::dense(2))?.values().clone());
        }
        let Entries { mut coordinates, values, .. } = self.entries()?;
        let mut encoding = Encoding::built_in("coo", 1).map_err(Error::data)?;
        encoding.fill = self.encoding().fill;
        Entries { shape: vec![size], coordinates: vec![coordinates.swap_remove(dimension)], values }
            .into_tensor(&encoding)
    }

    /// A matrix with its rows and columns exchanged: row-major if it is dense, and otherwise `coo`.
    pub fn transposed(&self) -> Result<Tensor<'a>> {
        let &[rows, columns] = self.shape() else {
            return Err(Error::data(format!("only a matrix can be transposed, but the shape is {:?}", self.shape())));
        };
        if self.encoding().is_dense() {
            return Tensor::dense(&[columns, rows], self.convert(self.element(), &column_major(2)?)?.values().clone());
        }
        let (Entries { mut coordinates, values, .. }, mut encoding) =
            (self.entries()?, Encoding::built_in("coo", 2).map_err(Error::data)?);
        coordinates.reverse();
        encoding.fill = self.encoding().fill;
        Entries { shape: vec![columns, rows], coordinates, values }.into_tensor(&encoding)
    }

    /// The entries to write to a sparse file: the stored entries, or a dense tensor's non-zeros. A scalar is listed
    /// even if it is zero.
    pub(crate) fn listed_entries(&self) -> Result<Entries> {
        match self.encoding().is_dense() && !self.shape().is_empty() {
            true => {
                self.convert(self.element(), &Encoding::dense(self.shape().len()))?.entries_other_than(Number::ZERO)
            }
            false => self.entries(),
        }
    }

    fn with_element(&self, element: Scalar) -> Result<Tensor<'a>> {
        if element == self.element() {
            return Ok(self.clone());
        }
        // Padding may hold any value, so one that cannot be cast is an error only if it is an entry. Without padding,
        // the first such value settles it.
        let (mut refused, may_be_padding) = (Vec::new(), self.may_have_padding());
        let values = self.values().cast(element, &mut |position| match refused.is_empty() || may_be_padding {
            true => fallible::push(&mut refused, position),
            false => Ok(()),
        })?;
        if !refused.is_empty() {
            let Entries { coordinates, values, .. } = self.entries_at(refused)?;
            if !values.is_empty() {
                let (value, at): (_, Vec<u64>) = (values.value(0), coordinates.iter().map(|array| array[0]).collect());
                return Err(Error::data(format!("the value {value} at {at:?} cannot be represented as {element}")));
            }
        }
        Ok(Tensor::assemble(self.shape(), self.encoding().clone(), self.levels().iter().cloned(), values))
    }

    /// Converts COO to CSR, or column-major COO to CSC, by replacing only the first level. Returns `None` for any other
    /// pair of formats. Every text file is read as COO, so sharing the other arrays saves much memory.
    fn try_coo_to_csr(&self, target: &Encoding) -> Result<Option<Tensor<'a>>> {
        let ([LevelArrays { coordinates: Some(rows), .. }, columns], [first, second]) =
            (self.levels(), self.encoding().levels())
        else {
            return Ok(None);
        };
        let is_coo = (first.kind, second.kind) == (LevelKind::Compressed, LevelKind::Singleton)
            && [first, second].iter().all(|level| level.ordered && level.part == Part::Whole);
        let wanted =
            [Level::new(first.dimension, LevelKind::Dense), Level::new(second.dimension, LevelKind::Compressed)];
        if !is_coo || target.levels() != wanted {
            return Ok(None);
        }
        let mut end = 0;
        let positions = (0..first.size(self.shape()) + 1).map(|row| {
            end += (end..rows.len()).take_while(|&entry| rows.index(entry) < row as u64).count();
            end as u64
        });
        let positions = Some(indices::store(positions, IndexWidth::default_for(rows.len() as u64))?);
        let levels = [LevelArrays::default(), LevelArrays { positions, ..columns.clone() }];
        Tensor::assemble(self.shape(), target.clone(), levels, self.values().clone()).with_widths(target).map(Some)
    }

    /// The tensor in the encoding `target`, which must have the same levels. An index array is copied only if `target`
    /// fixes another width for it.
    pub fn with_widths(&self, target: &Encoding) -> Result<Tensor<'a>> {
        let mut levels: SmallVec<[LevelArrays; 2]> = self.levels().into();
        for (level, arrays) in self.encoding().levels().iter().zip(&mut levels) {
            let Some(coordinates) = &mut arrays.coordinates else { continue };
            if let (Some(positions), Some(width)) = (&mut arrays.positions, target.position_width) {
                indices::check_position_width(coordinates.len(), width)?;
                *positions = indices::with_width(positions, width)?;
            }
            if let Some(width) = target.coordinate_width {
                if Some(width) < indices::width_of(coordinates) {
                    indices::check_coordinate_width(indices::largest(coordinates), level, width)?;
                }
                *coordinates = indices::with_width(coordinates, width)?;
            }
        }
        Ok(Tensor::assemble(self.shape(), target.clone(), levels, self.values().clone()))
    }

    fn to_dense(&self, encoding: &Encoding) -> Result<Tensor<'a>> {
        let shape = self.shape();
        let length = dense_size(shape, encoding)?;
        let source = self.encoding();
        let values = if source.is_dense() && source.is_plain() && encoding.is_plain() {
            transpose(self.values(), shape, source, encoding)?
        } else {
            let Entries { coordinates, values, .. } = self.entries()?;
            let mut positions = fallible::zeros::<usize>(values.len())?;
            for (level, key) in encoding.levels().iter().zip(level_keys(shape, encoding, coordinates)?) {
                let size = level.size(shape);
                positions.iter_mut().zip(key).for_each(|(position, key)| *position = *position * size + key as usize);
            }
            let uses_source_fill = source.fill != Number::ZERO && !source.is_dense();
            values.scatter(&positions, length, if uses_source_fill { source.fill } else { encoding.fill })?
        };
        Tensor::from_dense_parts(shape, encoding.clone(), values)
    }

    /// The entries whose values differ from `fill`.
    fn entries_other_than(&self, fill: Number) -> Result<Entries> {
        self.entries_at(fallible::true_indices(&self.values().differs_from(fill)?)?)
    }

    /// The entries at these positions of the values. Positions that are padding are skipped.
    fn entries_at(&self, positions: Vec<usize>) -> Result<Entries> {
        let mut values = self.values().gather(&positions)?;
        let Locations { coordinates, are_entries } = self.locate(positions)?;
        if let Some(are_entries) = are_entries {
            values = values.gather(&fallible::true_indices(&are_entries)?)?;
        }
        Ok(Entries { shape: self.shape().to_vec(), coordinates, values })
    }
}
