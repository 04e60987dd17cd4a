//! Reads and writes tensors, in the format that a file's extension names.
//!
//! A text file is a `stream` of blocks of `text`. Its format reads the header, and leaves the rest to a `listing`, which parses
//! the blocks on all cores.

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

use self::format::{Format, Name};
pub use self::number::parse_scalar;
pub use self::staged::Staged;
use self::stream::Stream;
use crate::{Error, Result, Tensor};

/// What settles a file that could mean two things. `None` leaves it to the file.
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

/// `warn` hears of anything doubtful that was let pass.
pub fn read_with(path: &Path, options: ReadOptions, warn: &mut dyn FnMut(String)) -> Result<Tensor<'static>> {
    let warn = &mut |warning: String| warn(format!("{}: {warning}", path.display()));
    let tensor = Name::parse(path).and_then(|name| match name.format {
        Format::MatrixMarket => matrix_market::read(Stream::open(&name)?, options, warn),
        Format::Frostt => frostt::read(Stream::open(&name)?, options, warn),
        Format::Dlmc => dlmc::read(Stream::open(&name)?),
        Format::Npy => stream::open(&name).and_then(|(bytes, most)| npy::read_array(bytes, most)),
        Format::Npz => npz::read(name.file, name.member),
        Format::Safetensors => safetensors::read(name.file, name.member),
    });
    tensor.map_err(|error| error.at(path.display()))
}

/// Whether the extension of `path` is that of a format that [`read`] knows.
pub fn has_known_format(path: &Path) -> bool {
    Name::parse(path).is_ok()
}

/// The name and the type of each tensor, if `path` names a file of several and none of them.
pub fn contents(path: &Path) -> Result<Option<Vec<[String; 2]>>> {
    let all = match Name::parse(path) {
        Ok(Name { format: Format::Safetensors, member: None, .. }) => safetensors::contents(path).map(Some),
        Ok(Name { format: Format::Npz, member: None, .. }) => npz::contents(path),
        _ => Ok(None),
    };
    Ok(all.map_err(|error| error.at(path.display()))?.filter(|all| all.len() > 1))
}

/// An archive of several tensors is not replaced, since it is often the input, and the others would be lost.
fn output(path: &Path, rank: usize) -> Result<Name<'_>> {
    let name = Name::holding(path, rank)?;
    match path.is_file().then(|| contents(path)) {
        Some(Ok(Some(all))) => {
            Err(Error::data(format!("it holds {} arrays, which would be lost; write to another file", all.len())))
        }
        _ => Ok(name),
    }
}

/// Writes `tensor` to a temporary file beside `path`, which is untouched until [`Staged::commit`].
pub fn stage(path: &Path, tensor: &Tensor) -> Result<Staged> {
    let write = |format, mut out: &mut dyn Write| match format {
        Format::MatrixMarket => matrix_market::write(&mut out, tensor),
        Format::Frostt => frostt::write(&mut out, tensor),
        _ => npy::write(&mut out, tensor),
    };
    let staged = output(path, tensor.shape().len()).and_then(|name| {
        Staged::write(path, |out| match name.format {
            Format::Npz => npz::write(out, tensor),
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
    output(path, rank).map(drop).map_err(|error| error.at(path.display()))
}

/// The one of a file's tensors that is `wanted`, or else its only one.
fn choose<'n>(names: &'n [String], wanted: Option<&str>) -> Result<&'n str> {
    const SHOWN: usize = 5;
    let some = || {
        let shown: Vec<String> = names.iter().take(SHOWN).map(|name| text::quoted(name.as_bytes())).collect();
        format!("{} tensors ({}{})", names.len(), shown.join(", "), if names.len() > SHOWN { ", ..." } else { "" })
    };
    match (wanted, names) {
        (_, []) => Err(Error::data("the file holds no tensor")),
        (None, [only]) => Ok(only),
        (None, _) => Err(Error::data(format!("the file holds {}; name one, as in FILE:TENSOR", some()))),
        (Some(wanted), _) => names.iter().map(String::as_str).find(|own| *own == wanted).ok_or_else(|| {
            let all = || names.iter().map(String::as_str);
            let near = all().find(|own| own.ends_with(wanted)).or_else(|| sparsec_dialects::closest(wanted, all()));
            let hint = near.map_or_else(
                || format!("it holds {}", some()),
                |near| format!("did you mean {}?", text::quoted(near.as_bytes())),
            );
            Error::data(format!("the file has no tensor `{wanted}`; {hint}"))
        }),
    }
}
