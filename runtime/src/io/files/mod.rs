//! Reads and writes tensors, in the format that a file's extension names.
//!
//! Each format has a module. The text formats share the rest: `stream` delivers a file in blocks of whole lines, `text`
//! splits lines into fields, `number` parses those, and `listing` parses the entries after a header on all cores.
//! Output goes through [`Staged`], so that a failed write never damages an existing file.

mod dlmc;
mod format;
mod frostt;
mod listing;
mod matrix_market;
mod npy;
mod npz;
mod number;
mod safetensors;
mod staged;
mod stream;
mod text;

use std::io::{BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use self::format::{FileFormat, TensorPath};
pub use self::number::parse_scalar;
pub use self::staged::Staged;
use self::stream::TextStream;
use crate::{Error, Result, Tensor};

/// The user's choices for a file that could be read in two ways. With `None`, the reader decides from the contents.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// Whether the coordinates of a `.mtx` or `.tns` file start at 0.
    pub is_zero_based: Option<bool>,
    /// Whether a `.tns` file starts with a header.
    pub has_header: Option<bool>,
    /// Whether each entry of a `.mtx` file with a symmetry also stands for its mirror image.
    pub mirrors: Option<bool>,
}

/// Reads a tensor in the file's own layout and element type.
pub fn read(path: &Path) -> Result<Tensor<'static>> {
    read_with(path, ReadOptions::default(), &mut drop)
}

/// Reads a tensor with these options. `warn` is called with a message for anything doubtful that the reader accepts.
pub fn read_with(path: &Path, options: ReadOptions, warn: &mut dyn FnMut(String)) -> Result<Tensor<'static>> {
    let warn = &mut |warning: String| warn(format!("{}: {warning}", path.display()));
    let tensor = TensorPath::parse(path).and_then(|name| match name.format {
        FileFormat::MatrixMarket => matrix_market::read(TextStream::open(&name)?, options, warn),
        FileFormat::Frostt => frostt::read(TextStream::open(&name)?, options, warn),
        FileFormat::Dlmc => dlmc::read(TextStream::open(&name)?),
        FileFormat::Npy => stream::open(&name).and_then(|(bytes, max_bytes)| npy::read_array(bytes, max_bytes)),
        FileFormat::Npz => npz::read(name.file, name.member),
        FileFormat::Safetensors => safetensors::read(name.file, name.member),
    });
    tensor.map_err(|error| error.at(path.display()))
}

/// Whether the extension of `path` is that of a format that [`read`] knows.
pub fn has_known_format(path: &Path) -> bool {
    TensorPath::parse(path).is_ok()
}

/// Lists the name and the type of each tensor in an archive. Returns `None` if `path` stands for a single tensor: it is
/// not an archive, it has the form `FILE:TENSOR`, or the archive holds at most one.
pub fn contents(path: &Path) -> Result<Option<Vec<[String; 2]>>> {
    let tensors = match TensorPath::parse(path) {
        Ok(TensorPath { format: FileFormat::Safetensors, member: None, .. }) => safetensors::contents(path).map(Some),
        Ok(TensorPath { format: FileFormat::Npz, member: None, .. }) => npz::contents(path),
        _ => Ok(None),
    };
    Ok(tensors.map_err(|error| error.at(path.display()))?.filter(|tensors| tensors.len() > 1))
}

/// Parses the path of an output of this rank. It refuses to replace an archive of several tensors, since that is often
/// the command's input, and its other tensors would be lost.
fn parse_output_path(path: &Path, rank: usize) -> Result<TensorPath<'_>> {
    let name = TensorPath::parse_for_writing(path, rank)?;
    match path.is_file().then(|| contents(path)) {
        Some(Ok(Some(tensors))) => {
            Err(Error::data(format!("it holds {} arrays, which would be lost; write to another file", tensors.len())))
        }
        _ => Ok(name),
    }
}

/// Writes `tensor` to a temporary file beside `path`, which is untouched until [`Staged::commit`].
pub fn stage(path: &Path, tensor: &Tensor) -> Result<Staged> {
    let write = |format, mut out: &mut dyn Write| match format {
        FileFormat::MatrixMarket => matrix_market::write(&mut out, tensor),
        FileFormat::Frostt => frostt::write(&mut out, tensor),
        _ => npy::write(&mut out, tensor),
    };
    let staged = parse_output_path(path, tensor.shape().len()).and_then(|name| {
        Staged::write(path, |out| match name.format {
            FileFormat::Npz => npz::write(out, tensor),
            format if name.is_gzipped => {
                let mut packed = BufWriter::new(GzEncoder::new(out, Compression::new(3)));
                write(format, &mut packed)?;
                Ok(packed.into_inner().map_err(|failure| failure.into_error())?.try_finish()?)
            }
            format => write(format, out),
        })
    });
    staged.map_err(|error| error.at(path.display()))
}

/// Checks that the extension of `path` names a format that can hold a tensor of this rank.
pub fn check_writable(path: &Path, rank: usize) -> Result<()> {
    parse_output_path(path, rank).map(drop).map_err(|error| error.at(path.display()))
}

/// Picks the `wanted` name among an archive's tensors, or its only tensor if none is asked for.
fn choose_tensor<'n>(names: &'n [String], wanted: Option<&str>) -> Result<&'n str> {
    const SHOWN: usize = 5;
    let summary = || {
        let shown: Vec<String> = names.iter().take(SHOWN).map(|name| text::quoted(name.as_bytes())).collect();
        format!("{} tensors ({}{})", names.len(), shown.join(", "), if names.len() > SHOWN { ", ..." } else { "" })
    };
    match (wanted, names) {
        (_, []) => Err(Error::data("the file holds no tensor")),
        (None, [only]) => Ok(only),
        (None, _) => Err(Error::data(format!("the file holds {}; name one, as in FILE:TENSOR", summary()))),
        (Some(wanted), _) => names.iter().map(String::as_str).find(|name| *name == wanted).ok_or_else(|| {
            let candidates = || names.iter().map(String::as_str);
            let near = candidates()
                .find(|name| name.ends_with(wanted))
                .or_else(|| sparsec_dialects::closest(wanted, candidates()));
            let hint = near.map_or_else(
                || format!("it holds {}", summary()),
                |near| format!("did you mean {}?", text::quoted(near.as_bytes())),
            );
            Error::data(format!("the file has no tensor `{wanted}`; {hint}"))
        }),
    }
}
