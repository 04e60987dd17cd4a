//! Changes a tensor's element type, encoding or shape.

use smallvec::SmallVec;
use sparsec_dialects::{Encoding, Scalar};

use crate::element::{Element, for_element};
use crate::memory::BufferMut;
use crate::pack::scatter;
use crate::transpose::transpose;
use crate::validate::{check_layout, dense_size};
use crate::{Buffer, Entries, Error, LevelArrays, Result, Tensor, fallible, indices};

impl<'a> Tensor<'a> {
    /// The same tensor in another element type and encoding, sharing every array that already fits.
    ///
    /// An all-dense tensor loses its zeros when it becomes sparse. Any other keeps every stored entry. A value that
    /// would lose more than rounding is an error.
    pub fn convert(&self, element: Scalar, encoding: &Encoding) -> Result<Tensor<'a>> {
        check_layout(self.shape(), encoding, element)?;
        let source = self.with_element(element)?;
        if source.encoding().levels() == encoding.levels() {
            return source.with_widths(encoding);
        }
        match (source.encoding().is_dense(), encoding.is_dense()) {
            (_, true) => source.densified(encoding),
            (true, false) => for_element!(element, T => source.nonzero_entries::<T>())?.pack(encoding),
            (false, false) => source.entries()?.pack(encoding),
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
            return Tensor::dense(&[size], self.values().clone());
        }
        let Entries { mut coordinates, values, .. } = self.entries()?;
        Entries { shape: vec![size], coordinates: vec![coordinates.swap_remove(dimension)], values }.pack_as_coo()
    }

    /// The non-zeros of a dense tensor, as `coo`. A scalar or a sparse tensor stays as it is.
    pub(crate) fn to_sparse(&self) -> Result<Tensor<'a>> {
        match self.encoding().is_dense() && !self.shape().is_empty() {
            true => for_element!(self.element(), T => self.nonzero_entries::<T>())?.pack_as_coo(),
            false => Ok(self.clone()),
        }
    }

    fn with_element(&self, element: Scalar) -> Result<Tensor<'a>> {
        if element == self.element() {
            return Ok(self.clone());
        }
        let values = for_element!(self.element(), S => for_element!(element, T => self.cast_values::<S, T>()))?;
        Ok(Tensor::assemble(self.shape(), self.encoding().clone(), self.levels().iter().cloned(), values))
    }

    fn cast_values<S: Element, T: Element>(&self) -> Result<Buffer<'static>> {
        let mut result = BufferMut::<T>::zeroed(self.stored())?;
        for (place, (slot, value)) in result.iter_mut().zip(self.values().typed::<S>()).enumerate() {
            let Some(converted) = value.cast() else {
                let (at, target) = (self.coordinates_at(vec![place])?.concat(), T::SCALAR);
                return Err(Error::data(format!("the value {value:?} at {at:?} cannot be represented as {target}")));
            };
            *slot = converted;
        }
        Ok(result.freeze())
    }

    /// Gives the index arrays the widths that `widths` fixes, and leaves the others alone.
    pub(crate) fn with_widths(&self, widths: &Encoding) -> Result<Tensor<'a>> {
        let mut levels: SmallVec<[LevelArrays; 2]> = self.levels().into();
        for (level, arrays) in self.encoding().levels().iter().zip(&mut levels) {
            let Some(coordinates) = &mut arrays.coordinates else { continue };
            if let (Some(positions), Some(width)) = (&mut arrays.positions, widths.position_width) {
                indices::check_position_width(coordinates.len(), width)?;
                *positions = indices::with_width(positions, width)?;
            }
            if let Some(width) = widths.coordinate_width {
                if Some(width) < indices::width_of(coordinates) {
                    indices::check_coordinate_width(indices::largest(coordinates), level.dimension, width)?;
                }
                *coordinates = indices::with_width(coordinates, width)?;
            }
        }
        Ok(Tensor::assemble(self.shape(), self.encoding().clone(), levels, self.values().clone()))
    }

    fn densified(&self, encoding: &Encoding) -> Result<Tensor<'a>> {
        let shape = self.shape();
        let length = dense_size(shape, encoding)?;
        let values = if self.encoding().is_dense() {
            transpose(self.values(), shape, self.encoding(), encoding)?
        } else {
            let coordinates = self.stored_coordinates()?;
            let mut places = fallible::zeros::<usize>(self.stored())?;
            for level in encoding.levels() {
                let (size, coordinates) = (shape[level.dimension], &coordinates[level.dimension]);
                places.iter_mut().zip(coordinates).for_each(|(place, &at)| *place = *place * size + at as usize);
            }
            for_element!(self.element(), T => scatter(self.values().typed::<T>().iter().copied(), &places, length))?
        };
        Tensor::from_dense_parts(shape, encoding.clone(), values)
    }

    fn nonzero_entries<T: Element>(&self) -> Result<Entries> {
        let values = self.values().typed::<T>();
        let mut places = Vec::new();
        for place in (0..values.len()).filter(|&place| values[place] != T::default()) {
            fallible::push(&mut places, place)?;
        }
        let values = BufferMut::collect(places.iter().map(|&place| values[place]))?.freeze();
        Ok(Entries { shape: self.shape().to_vec(), coordinates: self.coordinates_at(places)?, values })
    }
}

impl Entries {
    /// Packs as `coo`, or as a scalar where the rank is 0.
    pub(crate) fn pack_as_coo(&self) -> Result<Tensor<'static>> {
        let rank = self.shape.len();
        self.pack(&Encoding::built_in(if rank == 0 { "dense" } else { "coo" }, rank).map_err(Error::data)?)
    }
}
