//! Reads Hugging Face's `.safetensors` files. A file may hold a whole model, so it is memory-mapped, and only the
//! wanted tensor is copied out.

use std::fs::File;
use std::path::Path;

use ::safetensors::tensor::{Dtype, Metadata, SafeTensors};
use memmap2::Mmap;
use sparsec_dialects::Scalar;

use super::choose_tensor;
use crate::{BufferMut, Error, Result, Tensor};

struct SafetensorsFile {
    bytes: Mmap,
    /// The offset in `bytes` at which the data starts. The tensors' offsets are relative to it.
    data_start: usize,
    metadata: Metadata,
    names: Vec<String>,
}

impl SafetensorsFile {
    fn open(path: &Path) -> Result<SafetensorsFile> {
        let file = File::open(path)?;
        if !file.metadata()?.is_file() {
            return Err(Error::unsupported("it is not a regular file, and so cannot be mapped"));
        }
        // SAFETY: the mapping lives only for one call of `read` or `contents`, and its bytes are copied before they are
        // validated. As with any mapping, no other program may truncate the file meanwhile.
        let bytes = unsafe { Mmap::map(&file) }?;
        let (header, metadata) = SafeTensors::read_metadata(&bytes)
            .map_err(|error| Error::data(format!("not a whole, valid .safetensors file: {error}")))?;
        let mut names = metadata.offset_keys();
        names.sort();
        Ok(SafetensorsFile { bytes, data_start: size_of::<u64>() + header, metadata, names })
    }
}

fn element(dtype: Dtype) -> Option<Scalar> {
    Scalar::from_name(&format!("{dtype:?}").to_ascii_lowercase())
}

pub fn contents(path: &Path) -> Result<Vec<[String; 2]>> {
    let SafetensorsFile { metadata, names, .. } = SafetensorsFile::open(path)?;
    let ty =
        |name: &str| metadata.info(name).map(|info| format!("{:?}{:?}", info.dtype, info.shape).to_ascii_lowercase());
    Ok(names.into_iter().filter_map(|name| ty(&name).map(|ty| [name, ty])).collect())
}

pub fn read(path: &Path, name: Option<&str>) -> Result<Tensor<'static>> {
    let SafetensorsFile { bytes, data_start, metadata, names } = SafetensorsFile::open(path)?;
    let info = metadata.info(choose_tensor(&names, name)?).expect("it is one of the names");
    let scalar = element(info.dtype)
        .ok_or_else(|| Error::unsupported(format!("the dtype `{:?}` is not supported", info.dtype)))?;
    let range = data_start + info.data_offsets.0..data_start + info.data_offsets.1;
    Tensor::dense(&info.shape, BufferMut::copy_of(&bytes[range])?.freeze_as(scalar))
}
