//! Writes a tensor as `scipy.sparse.save_npz` does.

use std::io::{Seek, Write};

use sparsec_dialects::{Encoding, IndexWidth, Scalar};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::archive::zip_error;
use crate::io::files::npy;
use crate::tensor::buffer::indices;
use crate::{Buffer, Error, LevelArrays, Result, Tensor};

/// The block shape, if the tensor is a `bsr` matrix that SciPy can hold: one whose blocks divide its shape.
fn scipy_block_shape(tensor: &Tensor) -> Option<[usize; 2]> {
    let [.., rows, columns] = tensor.encoding().levels() else { return None };
    let block = [rows, columns].map(|level| level.size(tensor.shape()));
    let blocked = Encoding::sized("bsr", &[block[0].try_into().ok()?, block[1].try_into().ok()?], 2).ok()?;
    (blocked.levels() == tensor.encoding().levels() && !tensor.may_have_padding()).then_some(block)
}

/// Writes the archive uncompressed, because compressing it would take longer than most kernels. `csr`, `csc` and `bsr`
/// matrices keep their format, and all other tensors become `coo`.
pub fn write(out: &mut (impl Write + Seek), tensor: &Tensor) -> Result<()> {
    let block = scipy_block_shape(tensor);
    let name = tensor.encoding().name().filter(|name| matches!(&name[..], "csr" | "csc") && tensor.shape().len() == 2);
    let name = block.map(|_| "bsr".into()).or(name);
    let (coordinates, values) = match name {
        Some(_) => (Vec::new(), tensor.values().clone()),
        None => tensor.listed_entries().map(|entries| (entries.coordinates, entries.values))?,
    };
    let (shape, count) = (tensor.shape(), values.len());
    // SciPy refuses to load `float16`, so 16-bit floats are written as `f32`, which holds them exactly.
    let element = if tensor.element().is_half() { Scalar::F32 } else { tensor.element() };
    let data = Tensor::dense(&[count], values)?.convert(element, &Encoding::dense(1))?;
    let mut archive = ZipWriter::new(out);
    let mut add = |name: &str, dtype: &str, shape: &[usize], parts: &[Buffer]| {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        archive.start_file(format!("{name}.npy"), options).map_err(zip_error)?;
        npy::write_header(&mut archive, dtype, shape)?;
        parts.iter().try_for_each(|part| archive.write_all(part.as_bytes())).map_err(Error::from)
    };

    // SciPy's indices are signed, and all of one type.
    let fits_i32 = shape.iter().chain([&count]).all(|&size| i32::try_from(size).is_ok());
    let width = if fits_i32 { IndexWidth::U32 } else { IndexWidth::U64 };
    let index_dtype = npy::dtype_of(if fits_i32 { Scalar::I32 } else { Scalar::I64 });
    let format = match (name.as_deref(), tensor.levels()) {
        (Some(name), [_, LevelArrays { positions: Some(indptr), coordinates: Some(minor) }, ..]) => {
            add("indptr", &index_dtype, &[indptr.len()], &[indices::with_width(indptr, width)?])?;
            add("indices", &index_dtype, &[minor.len()], &[indices::with_width(minor, width)?])?;
            name
        }
        _ => {
            let coordinates = coordinates.into_iter().map(|array| indices::store(array.into_iter(), width));
            let coordinates = coordinates.collect::<Result<Vec<_>>>()?;
            if shape.len() == 2 {
                add("row", &index_dtype, &[count], &coordinates[..1])?;
                add("col", &index_dtype, &[count], &coordinates[1..])?;
            } else {
                add("coords", &index_dtype, &[shape.len(), count], &coordinates)?;
            }
            "coo"
        }
    };
    let sizes = Buffer::from_vec(shape.iter().map(|&size| size as i64).collect());
    add("shape", &npy::dtype_of(sizes.scalar()), &[shape.len()], &[sizes])?;
    let data_shape = block.map_or(vec![count], |[height, width]| vec![count / (height * width), height, width]);
    add("data", &npy::dtype_of(data.element()), &data_shape, &[data.values().clone()])?;
    add("format", "|S3", &[], &[Buffer::borrowed(format.as_bytes())])?;
    // Without this flag SciPy builds its older matrix classes, which have only rank 2.
    add("_is_array", "|b1", &[], &[Buffer::borrowed(&[1u8])])?;
    archive.finish().map_err(zip_error)?;
    Ok(())
}
