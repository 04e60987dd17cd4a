//! Tensor storage: a shape, an encoding, and the arrays that the encoding calls for, laid out as in MLIR's sparse
//! tensor dialect.
//!
//! Generated code reads these arrays without bounds checks, so every way to make a [`Tensor`] either checks its
//! invariants (`validate`) or builds it so that they hold. A general conversion goes through a list of entries:
//! `unpack` lists them, `canonical` sorts them and sums duplicates, and `pack` builds the new levels.
//!
//! *Padding* is a stored value that is not an entry: one in a gap of a loose or padded level, or one that a block or a
//! diagonal has outside the tensor.

pub mod buffer;
pub mod canonical;
mod compact;
mod convert;
pub mod degrees;
pub mod entries;
pub mod jax;
mod locate;
pub mod nm;
mod pack;
mod parts;
pub mod prune;
pub mod random;
pub mod rows;
pub mod scan;
pub mod sort;
pub mod transpose;
mod unpack;
pub mod validate;
pub mod window;

use std::sync::OnceLock;

use smallvec::SmallVec;
use sparsec_dialects::{Encoding, IndexWidth, MAX_RANK, Scalar};

use self::buffer::indices;
use self::buffer::values::check_value_count;
use self::validate::{check_arrays, check_layout, check_shape, dense_size, first_disorder};
use crate::{Buffer, Error, Result};

/// The arrays of one level. A dense level has neither, and a singleton level has only coordinates.
#[derive(Clone, Debug, Default)]
pub struct LevelArrays<'a> {
    pub positions: Option<Buffer<'a>>,
    pub coordinates: Option<Buffer<'a>>,
}

impl LevelArrays<'_> {
    /// The fraction of a loose or padded level's length that lies in some parent's range, and not in a gap.
    fn occupancy(&self) -> f64 {
        let Some((positions, coordinates)) = self.positions.as_ref().zip(self.coordinates.as_ref()) else { return 1.0 };
        let covered = (0..positions.len() / 2)
            .map(|range| positions.index(2 * range + 1).saturating_sub(positions.index(2 * range)));
        covered.fold(0, u64::saturating_add) as f64 / coordinates.len().max(1) as f64
    }
}

/// An immutable tensor.
///
/// Generated code relies on these invariants without checking them, so the safe API cannot break them:
/// - The rank is at most `MAX_RANK`. The size of each dimension and level, and the number of positions in each level,
///   is at most `MAX_SIZE`.
/// - The values are of an element type, and every array has exactly the length that its level calls for.
/// - Positions never decrease, and end at the level's length. A compressed level's start at 0, and the ranges of a
///   padded one start at equal intervals. Coordinates are below their level's size.
/// - Padding, and the levels under it, meet all of these too. Its values are initialised, and may be any.
/// - All positions have one unsigned type, and so do all coordinates. The encoding records both.
/// - The entries are *canonical*: sorted in level order with none twice, whatever the levels' flags say. Siblings
///   share a coordinate only where [`Encoding::has_runs`] holds, and then such a run acts as one parent.
#[derive(Clone, Debug)]
pub struct Tensor<'a> {
    shape: SmallVec<[usize; 4]>,
    encoding: Encoding,
    levels: LevelList<'a>,
    values: Buffer<'a>,
    /// An estimate of how many of the values lie outside the gaps of loose and padded levels.
    occupied: usize,
    /// A cache of [`degrees::Degrees::degree`] for the first three dimensions, filled when a call first needs it.
    degrees: [OnceLock<u64>; 3],
}

/// The arrays of each level, stored inline for up to two levels. A `SmallVec` would make `Tensor` invariant in its
/// lifetime, so that owned and borrowed operands could not be mixed.
#[derive(Clone, Debug)]
enum LevelList<'a> {
    Inline([LevelArrays<'a>; 2]),
    Spilled(Vec<LevelArrays<'a>>),
}

impl<'a> Tensor<'a> {
    /// A row-major tensor. One of rank 0 is a scalar.
    pub fn dense(shape: &[usize], values: Buffer<'a>) -> Result<Tensor<'a>> {
        check_shape(shape)?;
        Tensor::from_dense_parts(shape, Encoding::dense(shape.len()), values)
    }

    /// A dense tensor in any order of levels. Every level of `encoding` must be dense.
    pub(crate) fn from_dense_parts(shape: &[usize], encoding: Encoding, values: Buffer<'a>) -> Result<Tensor<'a>> {
        check_layout(shape, &encoding, values.scalar())?;
        check_value_count(values.len(), dense_size(shape, &encoding)?)?;
        Ok(Tensor::assemble(shape, encoding, [], values))
    }

    /// A tensor over the caller's arrays, whose indices may be signed.
    ///
    /// The arrays are shared if they are canonical and of the right widths. Otherwise they are copied: entries are
    /// sorted, duplicates are summed, and widths are made to agree with each other and with `encoding`. A loose
    /// level's ranges may come in any order, and its final position may be left out.
    pub fn from_parts(
        shape: &[usize],
        encoding: &Encoding,
        mut levels: Vec<LevelArrays<'a>>,
        values: Buffer<'a>,
    ) -> Result<Tensor<'a>> {
        check_layout(shape, encoding, values.scalar())?;
        for (level_index, arrays) in levels.iter_mut().enumerate() {
            for (array, noun) in [(&mut arrays.positions, "position"), (&mut arrays.coordinates, "coordinate")] {
                let unsigned = array.take().map(|array| indices::to_unsigned(array, noun)).transpose();
                *array = unsigned.map_err(|error| error.at(format_args!("level {level_index}")))?;
            }
        }
        for (_, arrays) in encoding.levels().iter().zip(&mut levels).filter(|(level, _)| level.has_gaps()) {
            let length = arrays.coordinates.as_ref().map_or(0, Buffer::len);
            arrays.positions = arrays
                .positions
                .take()
                .map(|positions| indices::append_missing_length(positions, length))
                .transpose()?;
        }
        check_arrays(shape, encoding, &levels, values.len())?;

        let unchecked = Tensor::assemble(shape, encoding.clone(), levels, values);
        let uniform = unchecked.with_widths(&unchecked.encoding)?;
        match first_disorder(&uniform) {
            None => uniform.with_widths(encoding),
            Some(_) => uniform.entries()?.into_tensor(encoding),
        }
    }

    /// A `coo` tensor over one array of coordinates for each dimension. See [`Tensor::from_parts`].
    pub fn coo(shape: &[usize], coordinates: Vec<Buffer<'a>>, values: Buffer<'a>) -> Result<Tensor<'a>> {
        let to_error = if shape.len() > MAX_RANK { Error::limit } else { Error::data };
        let encoding = Encoding::built_in("coo", shape.len()).map_err(to_error)?;
        let mut levels: Vec<_> =
            coordinates.into_iter().map(|array| LevelArrays { positions: None, coordinates: Some(array) }).collect();
        if let Some(first) = levels.first_mut() {
            first.positions = Some(indices::one_range(first.coordinates.as_ref().map_or(0, Buffer::len))?);
        }
        Tensor::from_parts(shape, &encoding, levels, values)
    }

    /// A tensor over the results of generated code. The widths of `encoding` are replaced by those of the arrays.
    ///
    /// # Safety
    ///
    /// The parts must meet every invariant of [`Tensor`], so that [`Tensor::validate`] would succeed.
    pub unsafe fn from_parts_unchecked(
        shape: &[usize],
        encoding: Encoding,
        levels: impl IntoIterator<Item = LevelArrays<'a>>,
        values: Buffer<'a>,
    ) -> Tensor<'a> {
        Tensor::assemble(shape, encoding, levels, values)
    }

    /// Puts a tensor together without checking it. The caller must make the invariants hold before the tensor leaves
    /// this crate. The widths of `encoding` are replaced by those of the arrays, and levels that are not given have no
    /// arrays.
    pub(crate) fn assemble(
        shape: &[usize],
        mut encoding: Encoding,
        levels: impl IntoIterator<Item = LevelArrays<'a>>,
        values: Buffer<'a>,
    ) -> Tensor<'a> {
        let mut supplied = levels.into_iter().fuse();
        let mut next = || supplied.next().unwrap_or_default();
        let levels = match encoding.depth() {
            0..=2 => LevelList::Inline([next(), next()]),
            depth => LevelList::Spilled((0..depth).map(|_| next()).collect()),
        };
        encoding.position_width = widest_width(levels.as_slice().iter().map(|arrays| &arrays.positions));
        encoding.coordinate_width = widest_width(levels.as_slice().iter().map(|arrays| &arrays.coordinates));
        let gapped = encoding.levels().iter().zip(levels.as_slice()).filter(|(level, _)| level.has_gaps());
        let occupied =
            gapped.fold(values.len() as f64, |count, (_, arrays)| count * arrays.occupancy()).round() as usize;
        Tensor { shape: SmallVec::from_slice(shape), encoding, levels, values, occupied, degrees: Default::default() }
    }

    /// Checks every invariant.
    pub fn validate(&self) -> Result<()> {
        check_layout(&self.shape, &self.encoding, self.element())?;
        for (level_index, arrays) in self.levels().iter().enumerate() {
            for (array, width, noun) in [
                (&arrays.positions, self.encoding.position_width, "positions"),
                (&arrays.coordinates, self.encoding.coordinate_width, "coordinates"),
            ] {
                if let Some(array) =
                    array.as_ref().filter(|array| Some(array.scalar()) != width.map(IndexWidth::scalar))
                {
                    let scalar = array.scalar();
                    return Err(Error::data(format!(
                        "level {level_index}: {noun} need one unsigned type, but are {scalar}"
                    )));
                }
            }
        }
        check_arrays(&self.shape, &self.encoding, self.levels(), self.values.len())?;
        match first_disorder(self) {
            None => Ok(()),
            Some((level, position)) => {
                Err(Error::data(format!("level {level}: the entry at position {position} is repeated or out of order")))
            }
        }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn element(&self) -> Scalar {
        self.values.scalar()
    }

    /// The tensor's format. Its position and coordinate widths are those of the arrays, or `None` where there is no
    /// such array.
    pub fn encoding(&self) -> &Encoding {
        &self.encoding
    }

    pub fn levels(&self) -> &[LevelArrays<'a>] {
        &self.levels.as_slice()[..self.encoding.depth()]
    }

    /// The whole array of values, padding included.
    pub fn values(&self) -> &Buffer<'a> {
        &self.values
    }

    /// A dense tensor in memory that is kept for later calls once it is dropped.
    ///
    /// # Safety
    ///
    /// Every value must be written, through [`Tensor::values_mut_ptr`], before any is read.
    pub(crate) unsafe fn uninitialised(
        shape: &[usize],
        element: Scalar,
        encoding: &Encoding,
    ) -> Result<Tensor<'static>> {
        let length = dense_size(shape, encoding)?;
        let memory = crate::Allocation::reused(length.saturating_mul(element.bytes()), false)?;
        // SAFETY: the allocation has room for the values, and the caller writes them before they are read.
        let values = unsafe { Buffer::from_allocation(memory.into(), element, length) };
        Ok(Tensor::assemble(shape, encoding.clone(), [], values))
    }

    /// The address at which the values may be written, or `None` if anything else can reach them.
    pub(crate) fn values_mut_ptr(&mut self) -> Option<*mut u8> {
        self.values.is_only_owner().then(|| self.values.as_ptr().cast_mut())
    }

    /// The same pattern with new values, which must have the same type and length as the present ones.
    pub fn with_values(&self, values: Buffer<'a>) -> Result<Tensor<'a>> {
        values.check_replaces(self.element(), self.values.len())?;
        Ok(Tensor { values, ..self.clone() })
    }

    /// A copy of a dense tensor in which every row starts at a multiple of 32 or 64 bytes, so that vector loads do not
    /// straddle cache lines. Returns `None` if the rows are already aligned, if their length does not allow it, or if
    /// there is no memory for the copy.
    pub fn aligned_copy(&self) -> Option<Tensor<'a>> {
        let row_bytes = self.encoding.levels().last()?.size(&self.shape) * self.element().bytes();
        let row_alignment = 1 << row_bytes.trailing_zeros().min(6);
        let is_worthwhile = row_alignment >= 32 && !self.values.as_ptr().addr().is_multiple_of(row_alignment);
        let values = is_worthwhile.then(|| self.values.copy_to_reused_memory().ok())??;
        Some(Tensor { values, ..self.clone() })
    }

    /// Whether the two tensors have the same shape, levels and index arrays, widths included. Arrays that they share
    /// are not read.
    pub fn has_pattern_of(&self, other: &Tensor) -> bool {
        let same = |left: &Option<Buffer>, right: &Option<Buffer>| match (left, right) {
            (Some(left), Some(right)) => indices::are_same(left, right),
            _ => left.is_none() && right.is_none(),
        };
        let mut levels = self.levels().iter().zip(other.levels());
        self.shape == other.shape
            && self.encoding.levels() == other.encoding.levels()
            && levels.all(|(left, right)| {
                same(&left.positions, &right.positions) && same(&left.coordinates, &right.coordinates)
            })
    }

    /// Whether the two tensors have the same pattern and fill value, and values that are equal bit for bit. Arrays that
    /// they share are not read.
    pub fn is_identical_to(&self, other: &Tensor) -> bool {
        self.has_pattern_of(other)
            && self.encoding.fill == other.encoding.fill
            && indices::are_same(&self.values, &other.values)
    }

    /// An estimate of how many values a loop over the tensor visits: all of them, except those in the gaps of loose and
    /// padded levels.
    pub fn occupied(&self) -> usize {
        self.occupied
    }

    /// The cache for the degree along a dimension, or `None` if that dimension has no cache.
    pub(crate) fn cached_degree(&self, dimension: usize) -> Option<&OnceLock<u64>> {
        self.degrees.get(dimension)
    }

    /// The positions and coordinates of each level, and then the values.
    pub fn arrays(&self) -> impl Iterator<Item = &Buffer<'a>> {
        self.levels().iter().flat_map(|level| level.positions.iter().chain(&level.coordinates)).chain([&self.values])
    }

    /// The arrays of each level, and the values.
    pub fn into_parts(self) -> (Vec<LevelArrays<'a>>, Buffer<'a>) {
        (self.levels().to_vec(), self.values)
    }

    /// The total size of the tensor's arrays.
    pub fn bytes(&self) -> usize {
        self.arrays().map(|array| array.as_bytes().len()).sum()
    }

    /// A tensor that borrows nothing: reference-counted arrays are shared, and borrowed ones are copied.
    pub fn to_static(&self) -> Result<Tensor<'static>> {
        let detach = |array: &Option<Buffer>| array.as_ref().map(Buffer::to_static).transpose();
        let levels = self.levels().iter().map(|arrays| {
            Ok(LevelArrays { positions: detach(&arrays.positions)?, coordinates: detach(&arrays.coordinates)? })
        });
        let levels = levels.collect::<Result<SmallVec<[_; 2]>>>()?;
        Ok(Tensor::assemble(&self.shape, self.encoding.clone(), levels, self.values.to_static()?))
    }
}

impl<'a> LevelList<'a> {
    fn as_slice(&self) -> &[LevelArrays<'a>] {
        match self {
            LevelList::Inline(levels) => levels,
            LevelList::Spilled(levels) => levels,
        }
    }
}

fn widest_width<'a>(arrays: impl Iterator<Item = &'a Option<Buffer<'a>>>) -> Option<IndexWidth> {
    arrays.flatten().filter_map(indices::width_of).max()
}
