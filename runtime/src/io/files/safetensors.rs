//! Hugging Face's `.safetensors` files. One is mapped, so that only the tensor that is wanted is read.

use std::fs::File;
use std::path::Path;

use ::safetensors::tensor::{Dtype, Metadata, SafeTensors};
use memmap2::Mmap;
use sparsec_dialects::Scalar;

use super::choose;
use crate::{BufferMut, Error, Result, Tensor};

struct Archive {
    bytes: Mmap,
    /// Where the tensors' offsets count from.
    start: usize,
    metadata: Metadata,
    names: Vec<String>,
}

impl Archive {
    fn open(path: &Path) -> Result<Archive> {
        let file = File::open(path)?;
        if !file.metadata()?.is_file() {
            return Err(Error::data("it is not a regular file, and so cannot be mapped"));
        }
        // SAFETY: the mapping ends with the call that made it, and its bytes are only copied and then checked. As with any
        // mapping, no other program may cut the file short meanwhile.
        let bytes = unsafe { Mmap::map(&file) }?;
        let (header, metadata) = SafeTensors::read_metadata(&bytes)
            .map_err(|error| Error::data(format!("not a whole, valid .safetensors file: {error}")))?;
        let mut names = metadata.offset_keys();
        names.sort();
        Ok(Archive { bytes, start: size_of::<u64>() + header, metadata, names })
    }
}

fn element(dtype: Dtype) -> Option<Scalar> {
    Scalar::from_name(&format!("{dtype:?}").to_ascii_lowercase())
}

pub fn contents(path: &Path) -> Result<Vec<[String; 2]>> {
    let Archive { metadata, names, .. } = Archive::open(path)?;
    let ty = |name: &str| metadata.info(name).map(|own| format!("{:?}{:?}", own.dtype, own.shape).to_ascii_lowercase());
    Ok(names.into_iter().filter_map(|name| ty(&name).map(|ty| [name, ty])).collect())
}

pub fn read(path: &Path, name: Option<&str>) -> Result<Tensor<'static>> {
    let Archive { bytes, start, metadata, names } = Archive::open(path)?;
    let info = metadata.info(choose(&names, name)?).expect("it is one of the names");
    let scalar =
        element(info.dtype).ok_or_else(|| Error::data(format!("the dtype `{:?}` is not supported", info.dtype)))?;
    let range = start + info.data_offsets.0..start + info.data_offsets.1;
    Tensor::dense(&info.shape, BufferMut::copy_of(&bytes[range])?.freeze_as(scalar))
}
