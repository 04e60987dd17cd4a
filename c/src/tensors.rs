//! Tensors from a C program's structs, and into them.

use std::ops::Range;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::Arc;

use smallvec::SmallVec;
use sparsec_dialects::{Encoding, IndexWidth, MAX_SIZE, Scalar};
use sparsec_runtime::exec::call::Parameter;
use sparsec_runtime::exec::object::{Field, Status, c_encoding, fields};
use sparsec_runtime::{Buffer, LevelArrays, Tensor, dense_length, dense_size, with_width};

use crate::Owned;
use crate::failure::{Failure, Result};

pub type Shape = SmallVec<[usize; 4]>;

/// The addresses of an array's bytes.
pub type Extent = Range<usize>;

/// How a parameter or a result is passed. A scalar has no struct: its own address is passed.
pub struct Struct {
    pub name: Arc<str>,
    pub element: Scalar,
    encoding: Encoding,
    fields: Vec<Field>,
}

pub fn checked_size(word: u64, what: impl std::fmt::Display) -> Result<usize> {
    let fault = || Failure::new(Status::BadShape, format!("{what} is {}, not from 0 to 2^62", word as i64));
    (word <= MAX_SIZE).then_some(word as usize).ok_or_else(fault)
}

/// Where `length` values at `address` lie. An empty array may have any address.
pub fn extent(address: u64, length: usize, scalar: Scalar, what: &str) -> Result<Extent> {
    let (start, alignment) = (address as usize, scalar.part().bytes());
    let bytes = length.checked_mul(scalar.bytes()).and_then(|bytes| isize::try_from(bytes).ok());
    let fault = match bytes.and_then(|bytes| start.checked_add_signed(bytes)) {
        _ if length == 0 => return Ok(alignment..alignment),
        _ if start == 0 => "is null".into(),
        _ if !start.is_multiple_of(alignment) => format!("is not aligned to {alignment} bytes"),
        None => format!("cannot have {length} elements"),
        Some(end) => return Ok(start..end),
    };
    Err(Failure::new(Status::BadArgument, format!("{what} {fault}")))
}

impl Struct {
    pub fn new(declared: &Parameter) -> Struct {
        let encoding = c_encoding(&declared.ty.encoding);
        Struct { name: declared.name.clone(), element: declared.ty.element, fields: fields(&encoding), encoding }
    }

    pub fn is_dense(&self) -> bool {
        self.encoding.is_dense()
    }

    /// Checks that a struct could be at `address`.
    pub fn at(&self, address: u64) -> Result<Passed<'_>> {
        let scalar = if self.encoding.rank() == 0 { self.element } else { Scalar::U64 };
        extent(address, 1, scalar, "the pointer").map_err(|failure| failure.within(&self.name))?;
        Ok(Passed { of: self, address })
    }
}

/// A struct that a caller has passed. Each unsafe method needs it to be there, and to keep to the header.
#[derive(Clone, Copy)]
pub struct Passed<'a> {
    pub of: &'a Struct,
    address: u64,
}

impl Passed<'_> {
    fn words(self) -> *mut u64 {
        with_exposed_provenance_mut(self.address as usize)
    }

    unsafe fn get(self, field: Field) -> Option<u64> {
        let rank = self.of.encoding.rank();
        let number = self.of.fields.iter().position(|&own| own == field)?;
        // SAFETY: the struct has this member, and the shape before it.
        Some(if rank == 0 { self.address } else { unsafe { self.words().add(rank - 1 + number).read() } })
    }

    pub unsafe fn shape(self) -> Result<Shape> {
        // SAFETY: the struct starts with the shape.
        let size = |axis| checked_size(unsafe { self.words().add(axis).read() }, format_args!("shape[{axis}]"));
        (0..self.of.encoding.rank()).map(size).collect::<Result<_>>().map_err(|failure| failure.within(&self.of.name))
    }

    /// Where the values of a dense tensor of this shape lie.
    pub unsafe fn dense_extent(self, shape: &[usize]) -> Result<Extent> {
        // SAFETY: passed on from the caller.
        let address = unsafe { self.get(Field::Values) }.expect("every tensor has values");
        let length = dense_size(shape, &self.of.encoding).map_err(Failure::from);
        length
            .and_then(|length| extent(address, length, self.of.element, "`values`"))
            .map_err(|failure| failure.within(&self.of.name))
    }

    /// The tensor, which has this `shape`. It borrows the arrays unless they have to be sorted.
    pub unsafe fn read<'t>(self, shape: &[usize]) -> Result<Tensor<'t>> {
        // SAFETY: passed on from the caller.
        unsafe { self.read_arrays(shape) }.map_err(|failure| failure.within(&self.of.name))
    }

    unsafe fn read_arrays<'t>(self, shape: &[usize]) -> Result<Tensor<'t>> {
        let Struct { encoding, element, .. } = self.of;
        // SAFETY: passed on from the caller.
        let get = |field| unsafe { self.get(field) };
        let array = |field, length, scalar, what| {
            let start = get(field).map(|address| extent(address, length, scalar, what)).transpose()?;
            // SAFETY: the header has the caller give an array of this type and length, and leave it alone meanwhile.
            Ok::<_, Failure>(start.map(|own| unsafe { Buffer::at(with_exposed_provenance(own.start), length, scalar) }))
        };
        let (mut levels, mut count) = (SmallVec::<[LevelArrays; 2]>::new(), 1);
        for (number, level) in encoding.levels().iter().enumerate() {
            let (parents, mut arrays) = (count, LevelArrays::default());
            count = match get(Field::Count(number)) {
                Some(count) => checked_size(count, "`count`")?,
                None => dense_length(parents, level.children(shape).unwrap_or(1))?,
            };
            if let Some(length) = level.position_count(parents) {
                let given =
                    array(Field::Positions(number), length, Field::index_type(encoding.position_width), "`positions`")?;
                arrays.positions = Some(given.map_or_else(|| one_range(count, encoding.position_width), Ok)?);
            }
            if level.has_coordinates() {
                let scalar = Field::index_type(encoding.coordinate_width);
                arrays.coordinates = array(Field::Coordinates(number), count, scalar, "`coordinates`")?;
            }
            levels.push(arrays);
        }
        let values = array(Field::Values, count, *element, "`values`")?.expect("every tensor has values");
        // Some Fortran compilers write true as all ones.
        if *element == Scalar::Bool && values.as_bytes().iter().fold(0, |all, byte| all | byte) > 1 {
            return Err(Failure::new(Status::BadData, "a `bool` is neither 0 nor 1"));
        }
        if get(Field::Trusted) == Some(0) {
            return Ok(Tensor::from_parts(shape, encoding, levels.into_vec(), values)?);
        }
        let unsigned = |own: LevelArrays<'t>| LevelArrays {
            positions: own.positions.map(Buffer::as_unsigned),
            coordinates: own.coordinates.map(Buffer::as_unsigned),
        };
        // SAFETY: a dense tensor has only a length to get right, and the caller vouches for a trusted one.
        Ok(unsafe { Tensor::from_parts_unchecked(shape, encoding.clone(), levels.into_iter().map(unsigned), values) })
    }

    /// A sparse result in the struct's own types.
    pub fn fitted(self, result: &Tensor<'static>) -> Result<Tensor<'static>> {
        let fit = || {
            let result = result.convert(self.of.element, &self.of.encoding)?;
            for (level, arrays) in self.of.encoding.levels().iter().zip(result.levels()) {
                let bounds = [arrays.coordinates.as_ref().map_or(0, Buffer::len), level.size(result.shape())];
                for (array, bound) in [&arrays.positions, &arrays.coordinates].into_iter().zip(bounds) {
                    let is_near_the_sign = |own: &&Buffer| own.scalar() == Scalar::U32 && bound > i32::MAX as usize;
                    array.as_ref().filter(is_near_the_sign).map(Buffer::to_indices::<i32>).transpose()?;
                }
            }
            Ok(result)
        };
        fit().map_err(|error: sparsec_runtime::Error| Failure::from(error).within(&self.of.name))
    }

    /// Fills the struct, which then owns a `result` that [`Passed::fitted`] has made.
    pub unsafe fn write(self, result: Tensor<'static>) {
        let address = |array: Option<&Buffer>| array.map_or(0, |own| own.as_ptr().expose_provenance() as u64);
        let word = |&field: &Field| match field {
            Field::Count(level) => result.levels()[level].coordinates.as_ref().map(|own| own.len() as u64),
            Field::Positions(level) => Some(address(result.levels()[level].positions.as_ref())),
            Field::Coordinates(level) => Some(address(result.levels()[level].coordinates.as_ref())),
            Field::Values => Some(address(Some(result.values()))),
            Field::Trusted => Some(1),
            Field::Shape | Field::Owner => None,
        };
        let sizes = result.shape().iter().map(|&size| size as u64);
        let mut words: SmallVec<[u64; 16]> = sizes.chain(self.of.fields.iter().filter_map(word)).collect();
        words.push(Owned::Result { _arrays: result.into() }.into_word());
        // SAFETY: these are the struct's members in order, of which the owner is the last.
        unsafe { self.words().copy_from_nonoverlapping(words.as_ptr(), words.len()) };
    }
}

/// The positions of a first level with `count` coordinates.
fn one_range(count: usize, width: Option<IndexWidth>) -> Result<Buffer<'static>> {
    let width = width.expect("the level has positions");
    if count as u64 > width.largest() {
        let message = format!("`count` is {count}, which needs a `posWidth` above {}", width.bits());
        return Err(Failure::new(Status::BadData, message));
    }
    Ok(with_width(&sparsec_runtime::one_range(count)?, width)?)
}
