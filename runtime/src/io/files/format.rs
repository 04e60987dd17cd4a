//! Tells a file's format from its name, and explains the refusal of formats that users are likely to try.

use std::path::Path;

use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum FileFormat {
    MatrixMarket,
    Frostt,
    Dlmc,
    Npy,
    Npz,
    Safetensors,
}

/// A path such as `a.mtx.gz` or `model.safetensors:weight`, split into its parts.
pub struct TensorPath<'p> {
    pub file: &'p Path,
    pub format: FileFormat,
    pub is_gzipped: bool,
    /// The name of one tensor in an archive: what follows the colon in `FILE:TENSOR`.
    pub member: Option<&'p str>,
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// Splits `FILE:TENSOR` at the first colon after an archive's extension, since a tensor's name may hold colons too.
/// Returns `None` if there is no such colon, or if the whole path names an existing file.
fn split_member(path: &Path) -> Option<(&Path, &str)> {
    let text = path.to_str().filter(|_| !path.exists())?;
    let mut splits = text.match_indices(':').map(|(at, _)| (Path::new(&text[..at]), &text[at + 1..]));
    splits.find(|(file, _)| matches!(&extension(file)[..], "npz" | "safetensors"))
}

impl<'p> TensorPath<'p> {
    pub fn parse(path: &'p Path) -> Result<TensorPath<'p>> {
        let (file, member) = split_member(path).map_or((path, None), |(file, member)| (file, Some(member)));
        let is_gzipped = extension(file) == "gz";
        let format_extension = extension(if is_gzipped { file.file_stem().unwrap_or_default().as_ref() } else { file });
        let unsupported = |reason: &str| Err(Error::unsupported(reason));
        let format = match &format_extension[..] {
            "mtx" | "mm" | "ttx" => FileFormat::MatrixMarket,
            "tns" => FileFormat::Frostt,
            "smtx" => FileFormat::Dlmc,
            "npy" => FileFormat::Npy,
            "npz" | "safetensors" if is_gzipped => return unsupported("a gzipped archive is not supported"),
            "npz" => FileFormat::Npz,
            "safetensors" => FileFormat::Safetensors,
            "bz2" | "xz" | "zst" | "zip" | "tar" | "tgz" => {
                return unsupported(&format!(
                    "the .{format_extension} format is not supported; unpack the file first, or use .gz"
                ));
            }
            "rb" | "hb" | "rua" | "rsa" | "mat" => {
                return unsupported("Rutherford-Boeing and MATLAB files are not supported; use the Matrix Market form");
            }
            "pt" | "pth" | "pkl" | "pickle" | "ckpt" => {
                return unsupported("pickles are not supported, since loading one runs code; save it as .safetensors");
            }
            _ => {
                return Err(Error::data(
                    "unknown file extension; expected .mtx, .tns, .npy or .npz, or for input .smtx or .safetensors",
                ));
            }
        };
        Ok(TensorPath { file, format, is_gzipped, member })
    }

    /// Parses `path`, and checks that a tensor of this rank can be written in its format.
    pub fn parse_for_writing(path: &'p Path, rank: usize) -> Result<TensorPath<'p>> {
        let name = TensorPath::parse(path)?;
        let format = match (name.format, rank) {
            _ if name.member.is_some() => return Err(Error::unsupported("a tensor cannot be written into an archive")),
            (FileFormat::Dlmc | FileFormat::Safetensors, _) => {
                return Err(Error::unsupported("this format is only read; use .mtx, .tns, .npy or .npz"));
            }
            (FileFormat::MatrixMarket, 0 | 3..) => "Matrix Market",
            (FileFormat::Npz, 0) => "SciPy .npz",
            _ => return Ok(name),
        };
        Err(Error::unsupported(format!("a {format} file cannot hold a tensor of rank {rank}; use .tns or .npy")))
    }
}
