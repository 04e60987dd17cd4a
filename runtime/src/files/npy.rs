//! NumPy's `.npy` files, alone or inside an archive.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};
use sparsec_dialects::{Encoding, Scalar};

use crate::memory::BufferMut;
use crate::transpose::column_major;
use crate::validate::{check_shape, dense_size};
use crate::{Buffer, Error, Native, Result, Tensor};

pub fn read(path: &Path) -> Result<Tensor<'static>> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    read_array(BufReader::new(file), if metadata.is_file() { metadata.len() } else { u64::MAX })
}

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
    let values = Data { source, most_bytes, dtype, len: dense_size(&shape, &encoding)? }.read_widened()?;
    Tensor::from_dense_parts(&shape, encoding, values)
}

pub fn read_header(source: impl Read) -> Result<NpyHeader> {
    NpyHeader::from_reader(source).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::data("the file is truncated in its header"),
        io::ErrorKind::InvalidData => Error::data(format!("not a valid .npy header: {error}")),
        _ => error.into(),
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
    /// The values in the narrowest element type that holds them.
    fn read_widened(self) -> Result<Buffer<'static>> {
        match (self.dtype.type_char(), self.dtype.size_field()) {
            (TypeChar::Float, 8) => Ok(self.read::<f64>()?.freeze()),
            (TypeChar::Float, 4) => Ok(self.read::<f32>()?.freeze()),
            (TypeChar::Float, 2) => self.read_with(|bits: u16| half::f16::from_bits(bits).to_f32()),
            (TypeChar::Int, 8) => Ok(self.read::<i64>()?.freeze()),
            (TypeChar::Int, 4) => Ok(self.read::<i32>()?.freeze()),
            (TypeChar::Int, 2) => self.read_with(|bits: u16| i32::from(bits.cast_signed())),
            (TypeChar::Int, 1) => self.read_with(|bits: u8| i32::from(bits.cast_signed())),
            (TypeChar::Uint, 8) => {
                let values = self.read::<i64>()?;
                match values.iter().position(|&value| value < 0) {
                    Some(at) => Err(Error::data(format!("{} at index {at} does not fit i64", values[at] as u64))),
                    None => Ok(values.freeze()),
                }
            }
            (TypeChar::Uint, 4) => self.read_with(|value: u32| i64::from(value)),
            (TypeChar::Uint, 2) => self.read_with(|value: u16| i32::from(value)),
            (TypeChar::Uint, 1) => self.read_with(|value: u8| i32::from(value)),
            (TypeChar::Bool, 1) => self.read_with(|byte: u8| i32::from(byte != 0)),
            (TypeChar::Complex, _) => Err(Error::data("complex values are not supported yet")),
            (TypeChar::Object, _) => Err(Error::data("the array holds pickled Python objects, which are never loaded")),
            _ => Err(Error::data(format!("the dtype `{}` is not supported", self.dtype))),
        }
    }

    fn read_with<S: Native, T: Native>(self, widen: impl Fn(S) -> T) -> Result<Buffer<'static>> {
        Ok(BufferMut::collect(self.read::<S>()?.iter().map(|&value| widen(value)))?.freeze())
    }

    fn read<T: Native>(mut self) -> Result<BufferMut<T>> {
        let len = self.len;
        let truncated = || Error::data(format!("the file is truncated: its header declares {len} values"));
        if len as u64 > self.most_bytes / size_of::<T>() as u64 {
            return Err(truncated());
        }
        let mut values = BufferMut::<T>::zeroed(len)?;
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        self.source.read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => truncated(),
            _ => error.into(),
        })?;
        // Reaching the end is also what makes an archive compare its checksum.
        if self.source.read(&mut [0])? > 0 {
            return Err(Error::data(format!("there is more data than the {len} values that the header declares")));
        }
        if self.dtype.endianness() != Endianness::of_machine() {
            bytes.chunks_exact_mut(size_of::<T>()).for_each(<[u8]>::reverse);
        }
        Ok(values)
    }
}

pub fn write(out: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let dense = tensor.convert(tensor.element(), &Encoding::dense(tensor.shape().len()))?;
    write_header(out, &dtype_of(dense.element()), dense.shape())?;
    Ok(out.write_all(dense.values().as_bytes())?)
}

/// The native dtype of this size, in which any integer counts as signed.
pub fn dtype_of(scalar: Scalar) -> String {
    format!("{}{}{}", Endianness::of_machine().to_str(), if scalar.is_float() { 'f' } else { 'i' }, scalar.bytes())
}

pub fn write_header(out: &mut impl Write, dtype: &str, shape: &[usize]) -> Result<()> {
    let dtype = DType::new_scalar(dtype.parse().map_err(io::Error::other)?);
    let shape: Vec<u64> = shape.iter().map(|&size| size as u64).collect();
    WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(out).write_header_only()?;
    Ok(())
}
