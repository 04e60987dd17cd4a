//! Arrays of positions and coordinates, in any of the stored widths.

use std::borrow::Cow;

use sparsec_dialects::{IndexWidth, Level, Part, Scalar};

use super::scan;
use crate::memory::buffer::BufferMut;
use crate::memory::fallible;
use crate::{Buffer, Error, Native, Result};

/// Evaluates `$body` with `$T` as the Rust type of `$scalar`, which is unsigned.
macro_rules! for_index {
    ($scalar:expr, $T:ident => $body:expr) => {
        $crate::for_scalar!($scalar, [U8: u8, U16: u16, U32: u32, U64: u64], $T => $body)
    };
}
pub(crate) use for_index;

pub trait StoredIndex: Native + Default + Ord + Into<u64> {
    fn widen(self) -> u64;

    /// Drops the high bits.
    fn narrow(value: u64) -> Self;
}

macro_rules! stored_index {
    ($($type:ty),*) => {$(
        impl StoredIndex for $type {
            fn widen(self) -> u64 {
                self.into()
            }

            fn narrow(value: u64) -> Self {
                value as Self
            }
        }
    )*};
}
stored_index!(u8, u16, u32, u64);

/// `None` unless the array is unsigned.
pub fn width_of(array: &Buffer) -> Option<IndexWidth> {
    match array.scalar() {
        Scalar::U8 => Some(IndexWidth::U8),
        Scalar::U16 => Some(IndexWidth::U16),
        Scalar::U32 => Some(IndexWidth::U32),
        Scalar::U64 => Some(IndexWidth::U64),
        _ => None,
    }
}

/// The same memory as an unsigned array. `noun` says what one index is.
pub fn to_unsigned<'a>(array: Buffer<'a>, noun: &str) -> Result<Buffer<'a>> {
    fn first_negative<T: Copy + Default + Ord + Into<i64>>(indices: &[T]) -> Option<(usize, i64)> {
        Some(scan::least(indices)).filter(|&least| least.into() < 0)?;
        indices.iter().map(|&index| index.into()).enumerate().find(|&(_, index)| index < 0)
    }
    let negative = match array.scalar() {
        Scalar::I8 => first_negative(array.typed::<i8>()),
        Scalar::I16 => first_negative(array.typed::<i16>()),
        Scalar::I32 => first_negative(array.typed::<i32>()),
        Scalar::I64 => first_negative(array.typed::<i64>()),
        _ if width_of(&array).is_some() => None,
        other => return Err(Error::data(format!("{noun}s must be integers, not {other}"))),
    };
    match negative {
        Some((place, index)) => Err(Error::data(format!("{noun} {index} at index {place} is negative"))),
        None => Ok(array.as_unsigned()),
    }
}

impl Buffer<'_> {
    /// The element at `place` of an array of positions or coordinates.
    pub fn index(&self, place: usize) -> u64 {
        for_index!(self.scalar(), T => self.typed::<T>()[place].widen())
    }

    /// The first place in `sorted`, a stretch of coordinates, that holds `least` or more; else its end.
    pub(crate) fn first_at_least(&self, sorted: std::ops::Range<usize>, least: u64) -> usize {
        sorted.start
            + for_index!(self.scalar(), T => self.typed::<T>()[sorted].partition_point(|own| own.widen() < least))
    }

    /// An array of positions or coordinates as integers of type `T`, in the same memory if they have its width.
    pub fn to_indices<T: Native + bytemuck::Pod + TryFrom<u64>>(&self) -> Result<Cow<'_, [T]>> {
        let fits = |index| T::try_from(index).is_ok();
        if !width_of(self).is_some_and(|width| fits(width.largest())) && !fits(largest(self)) {
            return Err(Error::data(format!("{} does not fit {}", largest(self), T::SCALAR)));
        }
        if self.scalar().bytes() == size_of::<T>() {
            return Ok(Cow::Borrowed(bytemuck::cast_slice(self.as_bytes())));
        }
        let convert = |place| T::try_from(self.index(place)).unwrap_or(T::zeroed());
        fallible::collect((0..self.len()).map(convert)).map(Cow::Owned)
    }

    /// The last element of an array of positions or coordinates.
    pub fn last_index(&self) -> Option<u64> {
        for_index!(width_of(self)?.scalar(), T => self.typed::<T>().last().map(|index| index.widen()))
    }
}

pub fn largest(array: &Buffer) -> u64 {
    for_index!(array.scalar(), T => scan::greatest(array.typed::<T>()).widen())
}

/// Whether two arrays hold the same indices in the same width.
pub fn are_same(left: &Buffer, right: &Buffer) -> bool {
    let (own, other) = (left.as_bytes(), right.as_bytes());
    left.scalar() == right.scalar() && (std::ptr::eq(own, other) || own == other)
}

/// Stores indices that are known to fit `width`.
pub fn store(indices: impl ExactSizeIterator<Item = u64>, width: IndexWidth) -> Result<Buffer<'static>> {
    for_index!(width.scalar(), T => Ok(BufferMut::collect(indices.map(T::narrow))?.freeze()))
}

/// Converts an array whose indices are known to fit `width`, or shares it.
pub fn with_width<'a>(array: &Buffer<'a>, width: IndexWidth) -> Result<Buffer<'a>> {
    if array.scalar() == width.scalar() {
        return Ok(array.clone());
    }
    for_index!(array.scalar(), T => store(array.typed::<T>().iter().map(|index| index.widen()), width))
}

pub fn check_position_width(count: usize, width: IndexWidth) -> Result<()> {
    if count as u64 <= width.largest() {
        return Ok(());
    }
    let (bits, limit) = (width.bits(), width.largest());
    Err(Error::data(format!("{count} stored entries are too many for posWidth = {bits}, which counts up to {limit}")))
}

pub fn check_coordinate_width(coordinate: u64, level: &Level, width: IndexWidth) -> Result<()> {
    if coordinate <= width.largest() {
        return Ok(());
    }
    let (bits, limit) = (width.bits(), width.largest());
    Err(Error::data(format!(
        "coordinate {coordinate} in {} does not fit crdWidth = {bits}, which holds up to {limit}",
        axis_of(level)
    )))
}

/// What the coordinates of `level` count, for a message.
pub fn axis_of(level: &Level) -> String {
    let dimension = level.dimension;
    match level.part {
        Part::Whole => format!("dimension {dimension}"),
        Part::Quotient(block) => format!("dimension {dimension} floordiv {block}"),
        Part::Remainder(block) => format!("dimension {dimension} mod {block}"),
        Part::Diagonal(_) => "the diagonals".into(),
    }
}

/// Positions that lack the length which ends a loose level's, as MLIR's do, with that added.
pub fn with_final_length<'a>(positions: Buffer<'a>, length: usize) -> Result<Buffer<'a>> {
    let count = positions.len();
    if count % 2 == 1 {
        return Ok(positions);
    }
    let width = IndexWidth::default_for(largest(&positions).max(length as u64));
    store((0..count + 1).map(|at| if at < count { positions.index(at) } else { length as u64 }), width)
}

/// The positions of a compressed level with one parent.
pub fn one_range(length: usize) -> Result<Buffer<'static>> {
    store([0, length as u64].into_iter(), IndexWidth::default_for(length as u64))
}
