//! Reads and writes `.npz` archives. One holds either named dense arrays (`numpy.savez`), or the parts of a single
//! sparse array (SciPy and pydata/sparse).

mod archive;
mod sparse;
pub mod write;

use std::path::Path;

use self::archive::NpzArchive;
pub use self::write::write;
use super::choose_tensor;
use crate::{Result, Tensor};

/// The name and the type of each array, or `None` if the arrays are the parts of one sparse array.
pub fn contents(path: &Path) -> Result<Option<Vec<[String; 2]>>> {
    let mut archive = NpzArchive::open(path)?;
    if sparse::is_sparse(&archive) {
        return Ok(None);
    }
    Ok(Some(archive.names().into_iter().map(|name| [name.clone(), archive.describe(&name)]).collect()))
}

pub fn read(path: &Path, member: Option<&str>) -> Result<Tensor<'static>> {
    let mut archive = NpzArchive::open(path)?;
    if member.is_none() && sparse::is_sparse(&archive) {
        return sparse::read(&mut archive);
    }
    let names = archive.names();
    archive.member(choose_tensor(&names, member)?)
}
