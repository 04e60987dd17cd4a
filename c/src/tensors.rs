//! Reads tensors from a C program's structs, and writes sparse results into them.
//!
//! The header declares a different struct for each tensor type, so this library cannot name them. It treats a struct as
//! an array of 64-bit words: first the shape, and then one word for each other member.

use std::ops::Range;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::Arc;

use smallvec::SmallVec;
use sparsec_dialects::{Encoding, IndexWidth, MAX_SIZE, Scalar};
use sparsec_runtime::exec::call::Parameter;
use sparsec_runtime::exec::object::{Status, StructMember, c_encoding, struct_members};
use sparsec_runtime::{Buffer, LevelArrays, Tensor, dense_length, dense_size, with_width};

use crate::Handle;
use crate::error::{Result, StatusError};

pub type StructShape = SmallVec<[usize; 4]>;

/// The range of addresses that an array occupies.
pub type AddressRange = Range<usize>;

/// The layout of the C struct for one parameter or result. A scalar has no struct: the address of its value is passed.
pub struct StructLayout {
    pub name: Arc<str>,
    pub element: Scalar,
    encoding: Encoding,
    fields: Vec<StructMember>,
}

/// Checks a size that C passed as an `int64_t`. `what` names it in the error.
pub fn checked_size(word: u64, what: impl std::fmt::Display) -> Result<usize> {
    let problem = || StatusError::new(Status::BadShape, format!("{what} is {}, not from 0 to 2^62", word as i64));
    (word <= MAX_SIZE).then_some(word as usize).ok_or_else(problem)
}

/// The addresses that `length` values at `address` occupy. It is an error if the pointer is null or misaligned, or the
/// range overflows, except that an empty array may have any address. `what` names the pointer in the error.
pub fn address_range(address: u64, length: usize, scalar: Scalar, what: &str) -> Result<AddressRange> {
    let (start, alignment) = (address as usize, scalar.part().bytes());
    let bytes = length.checked_mul(scalar.bytes()).and_then(|bytes| isize::try_from(bytes).ok());
    let problem = match bytes.and_then(|bytes| start.checked_add_signed(bytes)) {
        _ if length == 0 => return Ok(alignment..alignment),
        _ if start == 0 => "is null".into(),
        _ if !start.is_multiple_of(alignment) => format!("is not aligned to {alignment} bytes"),
        None => format!("cannot have {length} elements"),
        Some(end) => return Ok(start..end),
    };
    Err(StatusError::new(Status::BadArgument, format!("{what} {problem}")))
}

impl StructLayout {
    pub fn new(declared: &Parameter) -> StructLayout {
        let encoding = c_encoding(&declared.ty.encoding);
        StructLayout {
            name: declared.name.clone(),
            element: declared.ty.element,
            fields: struct_members(&encoding),
            encoding,
        }
    }

    pub fn is_dense(&self) -> bool {
        self.encoding.is_dense()
    }

    /// The struct at `address`. This checks only that the pointer is aligned and not null.
    pub fn at(&self, address: u64) -> Result<StructPointer<'_>> {
        let scalar = if self.encoding.rank() == 0 { self.element } else { Scalar::U64 };
        address_range(address, 1, scalar, "the pointer").map_err(|error| error.within(&self.name))?;
        Ok(StructPointer { layout: self, address })
    }
}

/// A pointer to a struct that the C caller has passed. Every unsafe method requires that the pointer is valid, and that
/// the struct and its arrays follow the header.
#[derive(Clone, Copy)]
pub struct StructPointer<'a> {
    pub layout: &'a StructLayout,
    address: u64,
}

impl StructPointer<'_> {
    fn words(self) -> *mut u64 {
        with_exposed_provenance_mut(self.address as usize)
    }

    /// Reads one member of the struct, or returns `None` if this layout has no such member.
    unsafe fn get(self, field: StructMember) -> Option<u64> {
        let rank = self.layout.encoding.rank();
        let member_index = self.layout.fields.iter().position(|&member| member == field)?;
        // SAFETY: the struct has this member. The shape, member 0, takes `rank` words, and each other member takes one.
        Some(if rank == 0 { self.address } else { unsafe { self.words().add(rank - 1 + member_index).read() } })
    }

    pub unsafe fn shape(self) -> Result<StructShape> {
        // SAFETY: the struct starts with the shape.
        let size = |axis| checked_size(unsafe { self.words().add(axis).read() }, format_args!("shape[{axis}]"));
        (0..self.layout.encoding.rank())
            .map(size)
            .collect::<Result<_>>()
            .map_err(|error| error.within(&self.layout.name))
    }

    /// The addresses that the values of a dense tensor of this shape occupy.
    pub unsafe fn dense_values_range(self, shape: &[usize]) -> Result<AddressRange> {
        // SAFETY: the caller guarantees that the struct follows the header.
        let address = unsafe { self.get(StructMember::Values) }.expect("every tensor has values");
        let length = dense_size(shape, &self.layout.encoding).map_err(StatusError::from);
        length
            .and_then(|length| address_range(address, length, self.layout.element, "`values`"))
            .map_err(|error| error.within(&self.layout.name))
    }

    /// Reads the tensor, whose `shape` has already been read. The result borrows the caller's arrays, unless they have
    /// to be sorted.
    pub unsafe fn read<'t>(self, shape: &[usize]) -> Result<Tensor<'t>> {
        // SAFETY: the caller guarantees that the struct follows the header.
        unsafe { self.read_arrays(shape) }.map_err(|error| error.within(&self.layout.name))
    }

    unsafe fn read_arrays<'t>(self, shape: &[usize]) -> Result<Tensor<'t>> {
        let StructLayout { encoding, element, .. } = self.layout;
        // SAFETY: the caller guarantees that the struct follows the header.
        let get = |field| unsafe { self.get(field) };
        let array = |field, length, scalar, what| {
            let range = get(field).map(|address| address_range(address, length, scalar, what)).transpose()?;
            // SAFETY: the header requires an array of this type and length, which does not change during the call.
            Ok::<_, StatusError>(
                range.map(|bytes| unsafe { Buffer::at(with_exposed_provenance(bytes.start), length, scalar) }),
            )
        };
        // `count` is the number of positions in the level before, starting from the root's one.
        let (mut levels, mut count) = (SmallVec::<[LevelArrays; 2]>::new(), 1);
        for (level_index, level) in encoding.levels().iter().enumerate() {
            let (parents, mut arrays) = (count, LevelArrays::default());
            count = match get(StructMember::Count(level_index)) {
                Some(count) => checked_size(count, "`count`")?,
                None => dense_length(parents, level.children(shape).unwrap_or(1))?,
            };
            if let Some(length) = level.position_count(parents) {
                let positions = array(
                    StructMember::Positions(level_index),
                    length,
                    StructMember::index_type(encoding.position_width),
                    "`positions`",
                )?;
                arrays.positions = Some(positions.map_or_else(|| one_range(count, encoding.position_width), Ok)?);
            }
            if level.has_coordinates() {
                let scalar = StructMember::index_type(encoding.coordinate_width);
                arrays.coordinates = array(StructMember::Coordinates(level_index), count, scalar, "`coordinates`")?;
            }
            levels.push(arrays);
        }
        let values = array(StructMember::Values, count, *element, "`values`")?.expect("every tensor has values");
        // A Rust `bool` must be 0 or 1, but some Fortran compilers write true as all ones.
        if *element == Scalar::Bool && values.as_bytes().iter().fold(0, |bits, byte| bits | byte) > 1 {
            return Err(StatusError::new(Status::BadData, "a `bool` is neither 0 nor 1"));
        }
        if get(StructMember::Trusted) == Some(0) {
            return Ok(Tensor::from_parts(shape, encoding, levels.into_vec(), values)?);
        }
        let unsigned = |arrays: LevelArrays<'t>| LevelArrays {
            positions: arrays.positions.map(Buffer::as_unsigned),
            coordinates: arrays.coordinates.map(Buffer::as_unsigned),
        };
        // SAFETY: either the tensor is dense, and its length was computed above, or the caller has set `trusted` to
        // guarantee that its arrays are valid.
        Ok(unsafe { Tensor::from_parts_unchecked(shape, encoding.clone(), levels.into_iter().map(unsigned), values) })
    }

    /// Converts a sparse result to the struct's index widths. C's 32-bit indices are signed, so it is an error if one
    /// is above `i32::MAX`.
    pub fn convert_result(self, result: &Tensor<'static>) -> Result<Tensor<'static>> {
        let convert = || {
            let result = result.convert(self.layout.element, &self.layout.encoding)?;
            for (level, arrays) in self.layout.encoding.levels().iter().zip(result.levels()) {
                let bounds = [arrays.coordinates.as_ref().map_or(0, Buffer::len), level.size(result.shape())];
                for (array, bound) in [&arrays.positions, &arrays.coordinates].into_iter().zip(bounds) {
                    let may_overflow_i32 =
                        |buffer: &&Buffer| buffer.scalar() == Scalar::U32 && bound > i32::MAX as usize;
                    array.as_ref().filter(may_overflow_i32).map(Buffer::to_indices::<i32>).transpose()?;
                }
            }
            Ok(result)
        };
        convert().map_err(|error: sparsec_runtime::Error| StatusError::from(error).within(&self.layout.name))
    }

    /// Fills the struct with pointers into `result`, which must come from [`Self::convert_result`]. The struct's
    /// `owner` member keeps the arrays alive until the C program releases it.
    pub unsafe fn write(self, result: Tensor<'static>) {
        let address = |array: Option<&Buffer>| array.map_or(0, |buffer| buffer.as_ptr().expose_provenance() as u64);
        let word = |&field: &StructMember| match field {
            StructMember::Count(level) => result.levels()[level].coordinates.as_ref().map(|buffer| buffer.len() as u64),
            StructMember::Positions(level) => Some(address(result.levels()[level].positions.as_ref())),
            StructMember::Coordinates(level) => Some(address(result.levels()[level].coordinates.as_ref())),
            StructMember::Values => Some(address(Some(result.values()))),
            StructMember::Trusted => Some(1),
            StructMember::Shape | StructMember::Owner => None,
        };
        let sizes = result.shape().iter().map(|&size| size as u64);
        let mut words: SmallVec<[u64; 16]> = sizes.chain(self.layout.fields.iter().filter_map(word)).collect();
        words.push(Handle::Result { _arrays: result.into() }.into_word());
        // SAFETY: these are the struct's members in order, of which the owner is the last.
        unsafe { self.words().copy_from_nonoverlapping(words.as_ptr(), words.len()) };
    }
}

/// The positions `[0, count]` of a compressed first level. The struct does not store them, since `count` implies them.
fn one_range(count: usize, width: Option<IndexWidth>) -> Result<Buffer<'static>> {
    let width = width.expect("the level has positions");
    if count as u64 > width.largest() {
        let message = format!("`count` is {count}, which needs a `posWidth` above {}", width.bits());
        return Err(StatusError::new(Status::BadData, message));
    }
    Ok(with_width(&sparsec_runtime::one_range(count)?, width)?)
}
