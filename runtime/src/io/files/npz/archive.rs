//! A zip file of `.npy` arrays.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use sparsec_dialects::Encoding;
use zip::ZipArchive;
use zip::result::ZipError;

use crate::io::files::npy;
use crate::io::files::stream::{most_unpacked, too_large_unpacked};
use crate::io::files::text::quoted;
use crate::system::progress::ProgressJob;
use crate::tensor::indices;
use crate::{Buffer, Error, Result, Tensor};

/// With the most bytes that a member may unpack to.
pub struct Archive(ZipArchive<BufReader<File>>, u64);

impl Archive {
    pub fn open(path: &Path) -> Result<Archive> {
        let file = File::open(path)?;
        let most = most_unpacked(file.metadata()?.len());
        Ok(Archive(ZipArchive::new(BufReader::new(file)).map_err(zip_error)?, most))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.file_names().filter_map(|name| Some(name.ok()?.strip_suffix(".npy")?.to_string())).collect()
    }

    /// The element type and the shape of an array, or else why it cannot be read.
    pub fn describe(&mut self, name: &str) -> String {
        let header = self.0.by_name(&format!("{name}.npy")).map_err(zip_error).and_then(npy::read_header);
        header.map_or_else(|error| error.message, |header| npy::describe(&header))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.index_for_name(&format!("{name}.npy")).is_some()
    }

    /// The name of the sparse format. Dropping zero bytes turns NumPy's UTF-32 into the ASCII that newer files hold.
    pub fn format(&mut self) -> Result<Vec<u8>> {
        let mut member = self.0.by_name("format.npy").map_err(zip_error)?;
        npy::read_header(&mut member).map_err(in_array("format"))?;
        let mut name = Vec::new();
        member.take(64).read_to_end(&mut name)?;
        name.retain(|&byte| byte != 0);
        Ok(name)
    }

    pub fn member(&mut self, name: &str) -> Result<Tensor<'static>> {
        let _job = ProgressJob::start(&format!("reading the array {}", quoted(name.as_bytes())), None);
        let array = self.0.by_name(&format!("{name}.npy")).map_err(zip_error).and_then(|member| match member.size() {
            bytes if bytes > self.1 => Err(Error::data(too_large_unpacked(self.1))),
            bytes => npy::read_array(member, bytes),
        });
        array.map_err(in_array(name))
    }

    /// A row-major array.
    pub fn array(&mut self, name: &str, rank: usize) -> Result<Tensor<'static>> {
        let array = self.member(name)?;
        match array.shape() {
            shape if shape.len() == rank => array.convert(array.element(), &Encoding::dense(rank)),
            shape => Err(in_array(name)(Error::data(format!("expected rank {rank}, found shape {shape:?}")))),
        }
    }

    pub fn indices(&mut self, name: &str, noun: &str) -> Result<Buffer<'static>> {
        indices::to_unsigned(self.array(name, 1)?.values().clone(), noun).map_err(in_array(name))
    }
}

pub fn in_array(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.at(format_args!("array `{name}`"))
}

pub fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => error.into(),
        ZipError::FileNotFound => Error::data("missing from the archive"),
        other => Error::data(other.to_string()),
    }
}
