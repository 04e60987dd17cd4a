//! Index arrays: the positions and coordinates of a level, which may be stored in 8, 16, 32 or 64 bits. These helpers
//! let other code work with any of the widths.

use std::borrow::Cow;

use sparsec_dialects::{IndexWidth, Level, Part, Scalar};

use super::BufferMut;
use crate::memory::fallible;
use crate::tensor::scan;
use crate::{Buffer, Error, Native, Result};

/// Evaluates `$body` with `$T` as the Rust type of `$scalar`, which is unsigned.
macro_rules! for_index {
    ($scalar:expr, $T:ident => $body:expr) => {
        $crate::for_scalar!($scalar, [U8: u8, U16: u16, U32: u32, U64: u64], $T => $body)
    };
}
pub(crate) use for_index;

/// Like `for_index`, for an array of positions among a tensor's values. Such an array is `u32` or `u64`.
macro_rules! for_value_position {
    ($scalar:expr, $T:ident => $body:expr) => {
        $crate::for_scalar!($scalar, [U32: u32, U64: u64], $T => $body)
    };
}
pub(crate) use for_value_position;

/// An unsigned type in which positions or coordinates can be stored.
pub trait StoredIndex: Native + Default + Ord + Into<u64> {
    fn widen(self) -> u64;

    /// Converts by truncation, so the caller must know that `value` fits.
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

/// The width of an index array, or `None` if the array is not of an unsigned integer type.
pub fn width_of(array: &Buffer) -> Option<IndexWidth> {
    match array.scalar() {
        Scalar::U8 => Some(IndexWidth::U8),
        Scalar::U16 => Some(IndexWidth::U16),
        Scalar::U32 => Some(IndexWidth::U32),
        Scalar::U64 => Some(IndexWidth::U64),
        _ => None,
    }
}

/// The narrowest width, of at least 16 bits, that holds the coordinates of a level of this size.
pub fn narrowest_coordinate_width(size: usize) -> IndexWidth {
    let largest = size.saturating_sub(1) as u64;
    if largest <= IndexWidth::U16.largest() { IndexWidth::U16 } else { IndexWidth::default_for(largest) }
}

/// Reinterprets an array of integers as unsigned, without copying. A negative integer is an error, whose message calls
/// it a `noun`.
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
        Some((index, value)) => Err(Error::data(format!("{noun} {value} at index {index} is negative"))),
        None => Ok(array.as_unsigned()),
    }
}

impl Buffer<'_> {
    /// One element of an array of positions or coordinates, whatever its width.
    pub fn index(&self, index: usize) -> u64 {
        for_index!(self.scalar(), T => self.typed::<T>()[index].widen())
    }

    /// The first index in the range `sorted` whose coordinate is at least `least`, or the end of the range if there is
    /// none. The coordinates in that range must ascend.
    pub(crate) fn first_at_least(&self, sorted: std::ops::Range<usize>, least: u64) -> usize {
        for_index!(self.scalar(), T => {
            sorted.start + self.typed::<T>()[sorted].partition_point(|coordinate| coordinate.widen() < least)
        })
    }

    /// An array of positions or coordinates as integers of type `T`, in the same memory if they have its width.
    pub fn to_indices<T: Native + bytemuck::Pod + TryFrom<u64>>(&self) -> Result<Cow<'_, [T]>> {
        let fits = |index| T::try_from(index).is_ok();
        if !width_of(self).is_some_and(|width| fits(width.largest())) && !fits(largest(self)) {
            return Err(Error::limit(format!("{} does not fit {}", largest(self), T::SCALAR)));
        }
        if self.scalar().bytes() == size_of::<T>() {
            return Ok(Cow::Borrowed(bytemuck::cast_slice(self.as_bytes())));
        }
        let convert = |index| T::try_from(self.index(index)).unwrap_or(T::zeroed());
        fallible::collect((0..self.len()).map(convert)).map(Cow::Owned)
    }

    /// The last element of an array of positions or coordinates. Returns `None` if the array is empty or not unsigned.
    pub fn last_index(&self) -> Option<u64> {
        for_index!(width_of(self)?.scalar(), T => self.typed::<T>().last().map(|index| index.widen()))
    }
}

/// The largest element of an index array, or 0 if it is empty.
pub fn largest(array: &Buffer) -> u64 {
    for_index!(array.scalar(), T => scan::greatest(array.typed::<T>()).widen())
}

/// Whether two arrays have the same type and the same bytes. Arrays that share their memory are not read.
pub fn are_same(left: &Buffer, right: &Buffer) -> bool {
    let (left_bytes, right_bytes) = (left.as_bytes(), right.as_bytes());
    left.scalar() == right.scalar() && (std::ptr::eq(left_bytes, right_bytes) || left_bytes == right_bytes)
}

/// Stores indices that are known to fit `width`.
pub fn store(indices: impl ExactSizeIterator<Item = u64>, width: IndexWidth) -> Result<Buffer<'static>> {
    for_index!(width.scalar(), T => Ok(BufferMut::collect(indices.map(T::narrow))?.freeze()))
}

/// An index array in another width, which its indices must fit. It is shared if it already has that width.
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
    Err(Error::limit(format!("{count} stored entries are too many for posWidth = {bits}, which counts up to {limit}")))
}

pub fn check_coordinate_width(coordinate: u64, level: &Level, width: IndexWidth) -> Result<()> {
    if coordinate <= width.largest() {
        return Ok(());
    }
    let (bits, limit) = (width.bits(), width.largest());
    Err(Error::limit(format!(
        "coordinate {coordinate} in {} does not fit crdWidth = {bits}, which holds up to {limit}",
        describe_level(level)
    )))
}

/// Describes the coordinates of `level` for an error message, as in "dimension 1 floordiv 4".
pub fn describe_level(level: &Level) -> String {
    let dimension = level.dimension;
    match level.part {
        Part::Whole => format!("dimension {dimension}"),
        Part::Quotient(block) => format!("dimension {dimension} floordiv {block}"),
        Part::Remainder(block) => format!("dimension {dimension} mod {block}"),
        Part::Diagonal(_) => "the diagonals".into(),
    }
}

/// A loose level's positions must end with the level's `length`, after the start and the end of each range. MLIR's
/// arrays leave that out, so this appends it if the count is even.
pub fn append_missing_length<'a>(positions: Buffer<'a>, length: usize) -> Result<Buffer<'a>> {
    let count = positions.len();
    if count % 2 == 1 {
        return Ok(positions);
    }
    let width = IndexWidth::default_for(largest(&positions).max(length as u64));
    store((0..count + 1).map(|index| if index < count { positions.index(index) } else { length as u64 }), width)
}

/// The positions of a compressed level with one parent.
pub fn one_range(length: usize) -> Result<Buffer<'static>> {
    store([0, length as u64].into_iter(), IndexWidth::default_for(length as u64))
}
