//! Operations on a tensor's array of values, whatever its element type: gathering, scattering and casting.

use sparsec_dialects::{Number, NumberKind, Scalar, round};

use super::BufferMut;
use super::element::{ElementValue, NumericElement};
use super::indices::{StoredIndex, for_value_position};
use crate::memory::fallible;
use crate::{Buffer, Complex, Error, Result, for_element};

/// How many values are converted to [`ElementValue`] at a time.
pub(crate) const VALUES_PER_CHUNK: usize = 256;

/// The result of [`Buffer::gather_or_zero`].
pub(crate) struct GatheredValues {
    pub values: Buffer<'static>,
    /// Whether a value that was read, and not merely left at 0, is a zero of either sign.
    pub has_zero: bool,
}

impl Buffer<'_> {
    /// The value at `position`, which must be in range.
    #[inline]
    pub fn value(&self, position: usize) -> ElementValue {
        for_element!(self.scalar(), T => self.typed::<T>()[position].to_value())
    }

    /// Checks that this array can replace one of `count` values of type `element`.
    pub(crate) fn check_replaces(&self, element: Scalar, count: usize) -> Result<()> {
        match self.scalar() {
            found if found == element => check_value_count(self.len(), count),
            found => Err(Error::data(format!("expected {element} values, found {found}"))),
        }
    }

    /// The values at `positions`, which must be in range.
    pub(crate) fn gather(&self, positions: &[usize]) -> Result<Buffer<'static>> {
        for_element!(self.scalar(), T => {
            let values = self.typed::<T>();
            Ok(BufferMut::collect(positions.iter().map(|&position| values[position]))?.freeze())
        })
    }

    /// The value at each of `positions`, a `u32` or `u64` array. A position past the end gives 0.
    pub(crate) fn gather_or_zero(&self, positions: &Buffer) -> Result<GatheredValues> {
        for_element!(self.scalar(), T => {
            let (source, mut has_zero) = (self.typed::<T>(), false);
            let mut values = BufferMut::<T>::zeroed(positions.len())?;
            for_value_position!(positions.scalar(), P => {
                for (slot, position) in values.iter_mut().zip(positions.typed::<P>()) {
                    if let Some(&value) = source.get(position.widen() as usize) {
                        *slot = value;
                        has_zero |= value == T::default();
                    }
                }
            });
            Ok(GatheredValues { values: values.freeze(), has_zero })
        })
    }

    /// Whether any value is a zero of either sign.
    pub(crate) fn has_zero(&self) -> bool {
        // The loop over a chunk has no early exit, so that it is vectorised.
        fn scan<T: NumericElement>(values: &[T]) -> bool {
            values.chunks(1024).any(|chunk| chunk.iter().fold(false, |found, value| found | (*value == T::default())))
        }
        for_element!(self.scalar(), T => scan(self.typed::<T>()))
    }

    /// An array of `length` values, which has `self[i]` at `positions[i]`, and `fill` everywhere else.
    pub(crate) fn scatter(&self, positions: &[usize], length: usize, fill: Number) -> Result<Buffer<'static>> {
        for_element!(self.scalar(), T => {
            let mut array = BufferMut::<T>::zeroed(length)?;
            if fill != Number::ZERO && positions.len() < length {
                array.fill(T::from_fill(fill)?);
            }
            self.typed::<T>().iter().zip(positions).for_each(|(&value, &position)| array[position] = value);
            Ok(array.freeze())
        })
    }

    /// For each value, whether it differs from `fill`. NaN counts as equal to NaN.
    pub(crate) fn differs_from(&self, fill: Number) -> Result<Vec<bool>> {
        for_element!(self.scalar(), T => {
            let fill = T::from_fill(fill)?;
            fallible::collect(self.typed::<T>().iter().map(|value| !value.is_same(fill)))
        })
    }

    /// The values converted to the type `to`. A value that the type cannot represent, apart from rounding, becomes 0,
    /// and `refuse` is called with its position.
    pub(crate) fn cast(&self, to: Scalar, refuse: &mut dyn FnMut(usize) -> Result<()>) -> Result<Buffer<'static>> {
        let mut chunk = [ElementValue::Integer(0); VALUES_PER_CHUNK];
        for_element!(to, T => {
            let mut result = BufferMut::<T>::zeroed(self.len())?;
            for (first, slots) in (0..).step_by(VALUES_PER_CHUNK).zip(result.chunks_mut(VALUES_PER_CHUNK)) {
                self.read_values(first, &mut chunk);
                for (position, (slot, &value)) in (first..).zip(slots.iter_mut().zip(&chunk)) {
                    match T::from_value(value) {
                        Some(converted) => *slot = converted,
                        None => refuse(position)?,
                    }
                }
            }
            Ok(result.freeze())
        })
    }

    /// The values cast as a kernel casts them, to a type of the same kind or a wider kind. Unlike `cast`,
    /// this refuses nothing: integers wrap, and floats overflow to infinity.
    pub fn cast_wrapping(&self, to: Scalar) -> Result<Buffer<'static>> {
        let wrap = |value| match value {
            ElementValue::Integer(integer) if to.kind() == NumberKind::Integer => {
                Number::integer(integer).cast(to).into()
            }
            ElementValue::Real(real) => ElementValue::Real(round(real, to.part())),
            ElementValue::Complex(Complex { re, im }) => {
                ElementValue::Complex(Complex::new(round(re, to.part()), round(im, to.part())))
            }
            integer => integer,
        };
        for_element!(to, T => {
            let as_real = |value: ElementValue| ElementValue::Real(value.to_complex().re);
            let cast = |value| T::from_value(wrap(value)).or_else(|| T::from_value(wrap(as_real(value))));
            let values = (0..self.len()).map(|position| cast(self.value(position)).unwrap_or_default());
            Ok(BufferMut::collect(values)?.freeze())
        })
    }

    /// Fills `chunk` with the values from position `first` on, as far as there are any. It is not inlined, so that
    /// callers do not get a copy for every element type.
    #[inline(never)]
    pub(crate) fn read_values(&self, first: usize, chunk: &mut [ElementValue]) {
        for_element!(self.scalar(), T => {
            chunk.iter_mut().zip(&self.typed::<T>()[first..]).for_each(|(slot, value)| *slot = value.to_value());
        })
    }
}

pub fn check_value_count(found: usize, expected: usize) -> Result<()> {
    match found == expected {
        true => Ok(()),
        false => Err(Error::data(format!("expected {expected} values, found {found}"))),
    }
}
