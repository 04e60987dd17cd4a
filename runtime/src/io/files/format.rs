//! What a file's name says of it.

use std::path::Path;

use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    MatrixMarket,
    Frostt,
    Dlmc,
    Npy,
    Npz,
    Safetensors,
}

pub struct Name<'p> {
    pub file: &'p Path,
    pub format: Format,
    pub is_gzipped: bool,
    /// What follows the colon in `FILE:TENSOR`.
    pub member: Option<&'p str>,
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// Splits at the first colon after an archive's extension, since a tensor's name may hold one too.
fn split_member(path: &Path) -> Option<(&Path, &str)> {
    let text = path.to_str().filter(|_| !path.exists())?;
    let mut splits = text.match_indices(':').map(|(at, _)| (Path::new(&text[..at]), &text[at + 1..]));
    splits.find(|(file, _)| matches!(&extension(file)[..], "npz" | "safetensors"))
}

impl<'p> Name<'p> {
    pub fn parse(path: &'p Path) -> Result<Name<'p>> {
        let (file, member) = split_member(path).map_or((path, None), |(file, member)| (file, Some(member)));
        let is_gzipped = extension(file) == "gz";
        let own = extension(if is_gzipped { file.file_stem().unwrap_or_default().as_ref() } else { file });
        let refuse = |reason: &str| Err(Error::data(reason));
        let format = match &own[..] {
            "mtx" | "mm" | "ttx" => Format::MatrixMarket,
            "tns" => Format::Frostt,
            "smtx" => Format::Dlmc,
            "npy" => Format::Npy,
            "npz" | "safetensors" if is_gzipped => return refuse("a gzipped archive is not supported"),
            "npz" => Format::Npz,
            "safetensors" => Format::Safetensors,
            "bz2" | "xz" | "zst" | "zip" | "tar" | "tgz" => {
                return refuse(&format!("the .{own} format is not supported; unpack the file first, or use .gz"));
            }
            "rb" | "hb" | "rua" | "rsa" | "mat" => {
                return refuse("Rutherford-Boeing and MATLAB files are not supported; use the Matrix Market form");
            }
            "pt" | "pth" | "pkl" | "pickle" | "ckpt" => {
                return refuse("pickles are not supported, since loading one runs code; save it as .safetensors");
            }
            _ => {
                return refuse(
                    "unknown file extension; expected .mtx, .tns, .npy or .npz, or for input .smtx or .safetensors",
                );
            }
        };
        Ok(Name { file, format, is_gzipped, member })
    }

    /// The same, for writing a tensor of this rank.
    pub fn holding(path: &'p Path, rank: usize) -> Result<Name<'p>> {
        let name = Name::parse(path)?;
        let format = match (name.format, rank) {
            _ if name.member.is_some() => return Err(Error::data("a tensor cannot be written into an archive")),
            (Format::Dlmc | Format::Safetensors, _) => {
                return Err(Error::data("this format is only read; use .mtx, .tns, .npy or .npz"));
            }
            (Format::MatrixMarket, 0 | 3..) => "Matrix Market",
            (Format::Npz, 0) => "SciPy .npz",
            _ => return Ok(name),
        };
        Err(Error::data(format!("a {format} file cannot hold a tensor of rank {rank}; use .tns or .npy")))
    }
}
