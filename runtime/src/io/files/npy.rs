//! Reads and writes NumPy's `.npy` format: one dense array, in a file of its own or inside an `.npz` archive.

use std::io::{self, Read, Write};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};
use sparsec_dialects::{Encoding, NumberKind, Reason, Scalar};

use super::stream::read_error;
use crate::tensor::buffer::BufferMut;
use crate::tensor::transpose::column_major;
use crate::tensor::validate::{check_shape, dense_size};
use crate::{Buffer, Error, Result, Tensor};

/// The longest header, in bytes. NumPy has the same limit.
const MAX_HEADER_BYTES: u32 = 10_000;

/// The most opening brackets in a header. A plain array's header has two.
const MAX_BRACKETS: usize = 6;

/// Reads a whole array from `source`, which holds at most `max_bytes`. That bound keeps a false header from causing a
/// large allocation.
pub fn read_array(mut source: impl Read, max_bytes: u64) -> Result<Tensor<'static>> {
    let header = read_header(&mut source)?;
    let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    check_shape(&shape)?;
    let DType::Plain(dtype) = header.dtype() else {
        return Err(Error::unsupported("arrays of records are not supported"));
    };
    let encoding = match header.order() {
        Order::C => Encoding::dense(shape.len()),
        Order::Fortran => column_major(shape.len())?,
    };
    let values = ArrayData { source, max_bytes, dtype, len: dense_size(&shape, &encoding)? }.read()?;
    Tensor::from_dense_parts(&shape, encoding, values)
}

pub fn read_header(source: impl Read) -> Result<NpyHeader> {
    NpyHeader::from_reader(&read_header_bytes(source)?[..]).map_err(header_error)
}

fn header_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::data("the file is truncated in its header"),
        io::ErrorKind::InvalidData => invalid_header(error.to_string().lines().next().unwrap_or_default()),
        _ => error.into(),
    }
}

fn invalid_header(cause: &str) -> Error {
    Error::data(format!("not a valid .npy header: {cause}"))
}

/// Reads the header's bytes, and checks that they are safe to give to `npyz`. That parser allocates whatever length a
/// header claims, and its time doubles with each nested bracket.
fn read_header_bytes(mut source: impl Read) -> Result<Vec<u8>> {
    let (mut magic, mut length) = ([0; 8], [0; 4]);
    source.read_exact(&mut magic).map_err(header_error)?;
    let Some(&[version, _]) = magic.strip_prefix(b"\x93NUMPY") else {
        return Err(invalid_header("it lacks NumPy's mark"));
    };
    let length_bytes = if version == 1 { 2 } else { 4 };
    source.read_exact(&mut length[..length_bytes]).map_err(header_error)?;
    if u32::from_le_bytes(length) > MAX_HEADER_BYTES {
        let cause = format!("it is longer than the limit of {MAX_HEADER_BYTES} bytes");
        return Err(invalid_header(&cause).because(Reason::Limit));
    }
    let mut text = vec![0; u32::from_le_bytes(length) as usize];
    source.read_exact(&mut text).map_err(header_error)?;
    if text.iter().filter(|byte| b"([{".contains(byte)).count() > MAX_BRACKETS {
        let cause = "it describes records or other nested data, which are not supported";
        return Err(invalid_header(cause).because(Reason::Unsupported));
    }
    Ok([&magic, &length[..length_bytes], &text].concat())
}

/// The type that a header declares, such as `f32[3, 4]`.
pub fn describe(header: &NpyHeader) -> String {
    let DType::Plain(dtype) = header.dtype() else { return "records".into() };
    format!("{}{:?}", element(&dtype).map_or_else(|_| dtype.to_string(), |scalar| scalar.to_string()), header.shape())
}

fn element(dtype: &TypeStr) -> Result<Scalar> {
    let (kind, bytes) = (dtype.type_char(), dtype.size_field());
    let mut elements = Scalar::ALL.iter().copied().filter(|&scalar| scalar.is_element() && scalar != Scalar::BF16);
    elements.find(|&scalar| (type_char(scalar), scalar.bytes() as u64) == (kind, bytes)).ok_or_else(|| match kind {
        TypeChar::Object => Error::unsupported("the array holds pickled Python objects, which are never loaded"),
        _ => Error::unsupported(format!("the dtype `{dtype}` is not supported")),
    })
}

/// The unread values that follow a header.
struct ArrayData<R> {
    source: R,
    max_bytes: u64,
    dtype: TypeStr,
    len: usize,
}

impl<R: Read> ArrayData<R> {
    fn read(mut self) -> Result<Buffer<'static>> {
        let (len, element) = (self.len, element(&self.dtype)?);
        let truncated = || Error::data(format!("the file is truncated: its header declares {len} values"));
        if len as u64 > self.max_bytes / element.bytes() as u64 {
            return Err(truncated());
        }
        let mut bytes = BufferMut::<u8>::zeroed(len * element.bytes())?;
        // Reading in chunks of 16 MiB lets the progress display advance.
        bytes.chunks_mut(16 << 20).try_for_each(|chunk| self.source.read_exact(chunk)).map_err(|error| match error
            .kind()
        {
            io::ErrorKind::UnexpectedEof => truncated(),
            _ => read_error(error),
        })?;
        // Reading to the end is also what makes a zip or gzip reader verify its checksum.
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
    // NumPy has no `bf16`, so it is written as `f32`, which holds every `bf16` exactly.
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

/// NumPy's name for an element type in this machine's byte order, such as `<f4`.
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
