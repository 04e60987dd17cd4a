//! Work on arrays of values, of whatever element type.

use sparsec_dialects::{Number, NumberKind, Scalar, round};

use super::element::{ElementValue, NumericElement};
use super::validate::check_value_count;
use crate::memory::buffer::BufferMut;
use crate::memory::fallible;
use crate::{Buffer, Complex, Error, Result, for_element};

/// How many values are held at once in their common form.
pub(crate) const CHUNK: usize = 256;

impl Buffer<'_> {
    /// The value at `place`, which is in range.
    #[inline]
    pub fn value(&self, place: usize) -> ElementValue {
        for_element!(self.scalar(), T => self.typed::<T>()[place].to_value())
    }

    /// Checks that these can take the place of `count` values of type `element`.
    pub(crate) fn check_replaces(&self, element: Scalar, count: usize) -> Result<()> {
        match self.scalar() {
            found if found == element => check_value_count(self.len(), count),
            found => Err(Error::data(format!("expected {element} values, found {found}"))),
        }
    }

    /// The values at `places`, which are in range.
    pub(crate) fn gather(&self, places: &[usize]) -> Result<Buffer<'static>> {
        for_element!(self.scalar(), T => {
            let values = self.typed::<T>();
            Ok(BufferMut::collect(places.iter().map(|&place| values[place]))?.freeze())
        })
    }

    /// An array of `length` values: each of these at its place, and `fill` elsewhere.
    pub(crate) fn scatter(&self, places: &[usize], length: usize, fill: Number) -> Result<Buffer<'static>> {
        for_element!(self.scalar(), T => {
            let mut array = BufferMut::<T>::zeroed(length)?;
            if fill != Number::ZERO && places.len() < length {
                array.fill(T::from_fill(fill)?);
            }
            self.typed::<T>().iter().zip(places).for_each(|(&value, &place)| array[place] = value);
            Ok(array.freeze())
        })
    }

    /// For each value, whether it is other than `fill`.
    pub(crate) fn differs_from(&self, fill: Number) -> Result<Vec<bool>> {
        for_element!(self.scalar(), T => {
            let fill = T::from_fill(fill)?;
            fallible::collect(self.typed::<T>().iter().map(|value| !value.is_same(fill)))
        })
    }

    /// The values as another type. One that would lose more than rounding becomes 0, and `refuse` gets its place.
    pub(crate) fn cast(&self, to: Scalar, refuse: &mut dyn FnMut(usize) -> Result<()>) -> Result<Buffer<'static>> {
        let mut chunk = [ElementValue::Integer(0); CHUNK];
        for_element!(to, T => {
            let mut result = BufferMut::<T>::zeroed(self.len())?;
            for (first, slots) in (0..).step_by(CHUNK).zip(result.chunks_mut(CHUNK)) {
                self.read_values(first, &mut chunk);
                for (place, (slot, &value)) in (first..).zip(slots.iter_mut().zip(&chunk)) {
                    match T::from_value(value) {
                        Some(converted) => *slot = converted,
                        None => refuse(place)?,
                    }
                }
            }
            Ok(result.freeze())
        })
    }

    /// The values as a type of the same kind or a wider one, as a kernel casts them: integers wrap, and floats overflow.
    pub fn wrapped(&self, to: Scalar) -> Result<Buffer<'static>> {
        let wrap = |value| match value {
            ElementValue::Integer(whole) if to.kind() == NumberKind::Integer => Number::integer(whole).cast(to).into(),
            ElementValue::Real(real) => ElementValue::Real(round(real, to.part())),
            ElementValue::Complex(Complex { re, im }) => {
                ElementValue::Complex(Complex::new(round(re, to.part()), round(im, to.part())))
            }
            whole => whole,
        };
        for_element!(to, T => {
            let cast = |place| T::from_value(wrap(self.value(place))).or_else(|| T::from_value(wrap(ElementValue::Real(self.value(place).to_complex().re))));
            Ok(BufferMut::collect((0..self.len()).map(|place| cast(place).unwrap_or_default()))?.freeze())
        })
    }

    #[inline(never)]
    pub(crate) fn read_values(&self, first: usize, chunk: &mut [ElementValue]) {
        for_element!(self.scalar(), T => {
            chunk.iter_mut().zip(&self.typed::<T>()[first..]).for_each(|(slot, value)| *slot = value.to_value());
        })
    }
}
