//! The archives of `numpy.savez`, and those in which SciPy and pydata/sparse save one sparse array.

mod archive;
mod sparse;
pub mod write;

use std::path::Path;

use self::archive::Archive;
pub use self::write::write;
use super::choose;
use crate::{Result, Tensor};

/// The name and the type of each array, unless together they are a sparse one.
pub fn contents(path: &Path) -> Result<Option<Vec<[String; 2]>>> {
    let mut archive = Archive::open(path)?;
    if sparse::is_sparse(&archive) {
        return Ok(None);
    }
    Ok(Some(archive.names().into_iter().map(|name| [name.clone(), archive.describe(&name)]).collect()))
}

pub fn read(path: &Path, member: Option<&str>) -> Result<Tensor<'static>> {
    let mut archive = Archive::open(path)?;
    if member.is_none() && sparse::is_sparse(&archive) {
        return sparse::read(&mut archive);
    }
    let names = archive.names();
    archive.member(choose(&names, member)?)
}
