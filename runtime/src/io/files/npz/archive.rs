//! Reads the members of an `.npz` file, which is a zip archive of `.npy` arrays. Names here omit the `.npy`.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use sparsec_dialects::Encoding;
use zip::ZipArchive;
use zip::result::ZipError;

use crate::io::files::npy;
use crate::io::files::stream::{max_unpacked_bytes, unpack_limit_message};
use crate::io::files::text::quoted;
use crate::system::progress::ProgressJob;
use crate::tensor::buffer::indices;
use crate::{Buffer, Error, Result, Tensor};

pub struct NpzArchive {
    zip: ZipArchive<BufReader<File>>,
    /// The most bytes that a member may unpack to.
    max_member_bytes: u64,
}

impl NpzArchive {
    pub fn open(path: &Path) -> Result<NpzArchive> {
        let file = File::open(path)?;
        let max_member_bytes = max_unpacked_bytes(file.metadata()?.len());
        Ok(NpzArchive { zip: ZipArchive::new(BufReader::new(file)).map_err(zip_error)?, max_member_bytes })
    }

    pub fn names(&self) -> Vec<String> {
        self.zip.file_names().filter_map(|name| Some(name.ok()?.strip_suffix(".npy")?.to_string())).collect()
    }

    /// The element type and the shape of an array, or else why it cannot be read.
    pub fn describe(&mut self, name: &str) -> String {
        let header = self.zip.by_name(&format!("{name}.npy")).map_err(zip_error).and_then(npy::read_header);
        header.map_or_else(|error| error.message, |header| npy::describe(&header))
    }

    pub fn has(&self, name: &str) -> bool {
        self.zip.index_for_name(&format!("{name}.npy")).is_some()
    }

    /// Reads the name of the sparse format, such as `csr`. Older files store it as UTF-32 and newer ones as ASCII;
    /// dropping the zero bytes gives ASCII for both.
    pub fn format(&mut self) -> Result<Vec<u8>> {
        let mut member = self.zip.by_name("format.npy").map_err(zip_error)?;
        npy::read_header(&mut member).map_err(in_array("format"))?;
        let mut name = Vec::new();
        member.take(64).read_to_end(&mut name)?;
        name.retain(|&byte| byte != 0);
        Ok(name)
    }

    pub fn member(&mut self, name: &str) -> Result<Tensor<'static>> {
        let _job = ProgressJob::start(&format!("reading the array {}", quoted(name.as_bytes())), None);
        let array =
            self.zip.by_name(&format!("{name}.npy")).map_err(zip_error).and_then(|member| match member.size() {
                bytes if bytes > self.max_member_bytes => {
                    Err(Error::limit(unpack_limit_message(self.max_member_bytes)))
                }
                bytes => npy::read_array(member, bytes),
            });
        array.map_err(in_array(name))
    }

    /// Reads an array that must have this `rank`, and converts it to row-major order.
    pub fn array(&mut self, name: &str, rank: usize) -> Result<Tensor<'static>> {
        let array = self.member(name)?;
        match array.shape() {
            shape if shape.len() == rank => array.convert(array.element(), &Encoding::dense(rank)),
            shape => Err(in_array(name)(Error::data(format!("expected rank {rank}, found shape {shape:?}")))),
        }
    }

    /// Reads a vector of non-negative integers. Errors call one of them a `noun`.
    pub fn indices(&mut self, name: &str, noun: &str) -> Result<Buffer<'static>> {
        indices::to_unsigned(self.array(name, 1)?.values().clone(), noun).map_err(in_array(name))
    }
}

/// Returns a function that puts the array's name in front of an error's message.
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
