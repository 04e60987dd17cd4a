//! NumPy's `.npy` files, alone or inside an archive.

use std::io::{self, Read, Write};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};
use sparsec_dialects::{Encoding, NumberKind, Scalar};

use crate::memory::buffer::BufferMut;
use crate::tensor::transpose::column_major;
use crate::tensor::validate::{check_shape, dense_size};
use crate::{Buffer, Error, Result, Tensor};

/// NumPy's own limit.
const MAX_HEADER: u32 = 10_000;

/// A plain array's header has two.
const MOST_BRACKETS: usize = 6;

/// Reads a whole array from a source that holds at most `most_bytes`.
pub fn read_array(mut source: impl Read, most_bytes: u64) -> Result<Tensor<'static>> {
    let header = read_header(&mut source)?;
    let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    check_shape(&shape)?;
    let DType::Plain(dtype) = header.dtype() else { return Err(Error::data("arrays of records are not supported")) };
    let encoding = match header.order() {
        Order::C => Encoding::dense(shape.len()),
        Order::Fortran => column_major(shape.len())?,
    };
    let values = Data { source, most_bytes, dtype, len: dense_size(&shape, &encoding)? }.read()?;
    Tensor::from_dense_parts(&shape, encoding, values)
}

pub fn read_header(source: impl Read) -> Result<NpyHeader> {
    header_bytes(source).and_then(|bytes| NpyHeader::from_reader(&bytes[..])).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::data("the file is truncated in its header"),
        io::ErrorKind::InvalidData => {
            Error::data(format!("not a valid .npy header: {}", error.to_string().lines().next().unwrap_or_default()))
        }
        _ => error.into(),
    })
}

/// The parser allocates whatever length a header claims, and its time doubles with each nested bracket.
fn header_bytes(mut source: impl Read) -> io::Result<Vec<u8>> {
    let invalid = |reason: String| Err(io::Error::new(io::ErrorKind::InvalidData, reason));
    let (mut start, mut length) = ([0; 8], [0; 4]);
    source.read_exact(&mut start)?;
    let Some(&[version, _]) = start.strip_prefix(b"\x93NUMPY") else { return invalid("it lacks NumPy's mark".into()) };
    let width = if version == 1 { 2 } else { 4 };
    source.read_exact(&mut length[..width])?;
    if u32::from_le_bytes(length) > MAX_HEADER {
        return invalid(format!("it is longer than the limit of {MAX_HEADER} bytes"));
    }
    let mut text = vec![0; u32::from_le_bytes(length) as usize];
    source.read_exact(&mut text)?;
    if text.iter().filter(|byte| b"([{".contains(byte)).count() > MOST_BRACKETS {
        return invalid("it describes records or other nested data, which are not supported".into());
    }
    Ok([&start, &length[..width], &text].concat())
}

/// The type that a header declares, such as `f32[3, 4]`.
pub fn describe(header: &NpyHeader) -> String {
    let DType::Plain(dtype) = header.dtype() else { return "records".into() };
    format!("{}{:?}", element(&dtype).map_or_else(|_| dtype.to_string(), |own| own.to_string()), header.shape())
}

fn element(dtype: &TypeStr) -> Result<Scalar> {
    let (kind, bytes) = (dtype.type_char(), dtype.size_field());
    let mut elements = Scalar::ALL.iter().copied().filter(|&scalar| scalar.is_element() && scalar != Scalar::BF16);
    elements.find(|&scalar| (type_char(scalar), scalar.bytes() as u64) == (kind, bytes)).ok_or_else(|| match kind {
        TypeChar::Object => Error::data("the array holds pickled Python objects, which are never loaded"),
        _ => Error::data(format!("the dtype `{dtype}` is not supported")),
    })
}

/// What follows a header.
struct Data<R> {
    source: R,
    most_bytes: u64,
    dtype: TypeStr,
    len: usize,
}

impl<R: Read> Data<R> {
    fn read(mut self) -> Result<Buffer<'static>> {
        let (len, element) = (self.len, element(&self.dtype)?);
        let truncated = || Error::data(format!("the file is truncated: its header declares {len} values"));
        if len as u64 > self.most_bytes / element.bytes() as u64 {
            return Err(truncated());
        }
        let mut bytes = BufferMut::<u8>::zeroed(len * element.bytes())?;
        // In steps, so that progress shows.
        bytes.chunks_mut(16 << 20).try_for_each(|chunk| self.source.read_exact(chunk)).map_err(|error| match error
            .kind()
        {
            io::ErrorKind::UnexpectedEof => truncated(),
            _ => error.into(),
        })?;
        // Reaching the end is also what makes an archive compare its checksum.
        if self.source.read(&mut [0])? > 0 {
            return Err(Error::data(format!("there is more data than the {len} values that the header declares")));
        }
        if self.dtype.endianness() != Endianness::of_machine() {
            bytes.chunks_exact_mut(element.part().bytes()).for_each(<[u8]>::reverse);
        }
        Ok(bytes.freeze_as(element))
    }
}

pub fn write(out: &mut impl Write, tensor: &Tensor) -> Result<()> {
    // NumPy has no `bf16`, and `f32` holds each exactly.
    let element = if tensor.element() == Scalar::BF16 { Scalar::F32 } else { tensor.element() };
    let dense = tensor.convert(element, &Encoding::dense(tensor.shape().len()))?;
    write_header(out, &dtype_of(dense.element()), dense.shape())?;
    Ok(out.write_all(dense.values().as_bytes())?)
}

fn type_char(scalar: Scalar) -> TypeChar {
    match scalar.kind() {
        NumberKind::Bool => TypeChar::Bool,
        NumberKind::Integer if scalar.is_signed_integer() => TypeChar::Int,
        NumberKind::Integer => TypeChar::Uint,
        NumberKind::Float => TypeChar::Float,
        NumberKind::Complex => TypeChar::Complex,
    }
}

pub fn dtype_of(scalar: Scalar) -> String {
    let order = if scalar.bytes() == 1 { Endianness::Irrelevant } else { Endianness::of_machine() };
    format!("{}{}{}", order.to_str(), type_char(scalar).to_str(), scalar.bytes())
}

pub fn write_header(out: &mut impl Write, dtype: &str, shape: &[usize]) -> Result<()> {
    let dtype = DType::new_scalar(dtype.parse().map_err(io::Error::other)?);
    let shape: Vec<u64> = shape.iter().map(|&size| size as u64).collect();
    WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(out).write_header_only()?;
    Ok(())
}
