//! The options of `info`, `convert`, `prune` and `spy`, the commands that work on tensor files. The doc comments on the
//! options are the help text that users see.

use std::path::{Path, PathBuf};

use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::{ArgGroup, Args, value_parser};
use sparsec_dialects::{Format, Scalar, Span, parse_format};
use sparsec_runtime::Tensor;
use sparsec_runtime::io::files::ReadOptions;

use super::error::{CommandResult, print_to_stderr};

pub const FILES_HELP: &str = "\
Files that are read: .mtx, .tns, .smtx and .npy, also with .gz; SciPy's .npz; and FILE:TENSOR for one tensor of a .safetensors
file or of NumPy's .npz. Files that are written: .mtx, .tns and .npy, also with .gz, and .npz.";

#[derive(Args, Clone)]
#[command(next_help_heading = "Ambiguous files")]
pub struct ReadingOptions {
    /// What coordinates start at in .mtx and .tns files [default: 1, unless a .tns file has a 0]
    #[arg(long, value_name = "0|1", value_parser = value_parser!(u8).range(0..=1).map(|base| base == 0))]
    index_base: Option<bool>,
    /// Whether .tns files start with a header
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    header: Option<bool>,
    /// Whether each entry of a symmetric .mtx file also stands for its mirror image
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    mirror: Option<bool>,
}

impl ReadingOptions {
    /// Reads a tensor file with these options, and prints any warnings about it.
    pub fn read(&self, path: &Path) -> CommandResult<Tensor<'static>> {
        let options = ReadOptions { is_zero_based: self.index_base, has_header: self.header, mirrors: self.mirror };
        Ok(crate::tensor::read_any(path, options, &mut |warning| print_to_stderr(&format!("warning: {warning}\n")))?)
    }
}

#[derive(Args)]
pub struct InfoOptions {
    /// A tensor file. An archive with no :TENSOR has its tensors listed
    pub file: PathBuf,
    #[command(flatten)]
    pub reading: ReadingOptions,
}

#[derive(Args)]
pub struct ConvertOptions {
    /// The tensor file to read
    pub input: PathBuf,
    /// The file to write; it may be the input
    pub output: PathBuf,
    /// Exchange the rows and columns of the input first
    #[arg(long)]
    pub transpose: bool,
    /// Store the output in this format, such as csr or "bsr<4, 4>"; an .npz file keeps those and csc
    #[arg(long, value_parser = parse_format_option)]
    pub format: Option<Format>,
    /// Convert the values to this type, such as f32, unless that loses more than rounding
    #[arg(long, value_name = "TYPE", value_parser = parse_element)]
    pub element: Option<Scalar>,
    #[command(flatten)]
    pub reading: ReadingOptions,
}

#[derive(Args)]
#[command(group = ArgGroup::new("amount").required(true).args(["density", "nm"]))]
pub struct PruneOptions {
    /// The share of the elements, or of the blocks, to keep: from 0 to 1
    #[arg(long, value_name = "D", allow_negative_numbers = true)]
    pub density: Option<f64>,
    /// Keep whole blocks, by their norm: 16 for squares, or 4x8
    #[arg(long, value_name = "SIDE|HxW", conflicts_with = "nm", value_parser = parse_block)]
    pub block: Option<[usize; 2]>,
    /// Keep N of every M entries along a row, such as 2:4
    #[arg(long, value_name = "N:M", value_parser = parse_ratio)]
    pub nm: Option<[usize; 2]>,
    #[command(flatten)]
    pub files: ConvertOptions,
}

#[derive(Args)]
pub struct SpyOptions {
    /// Up to 16 tensor files
    #[arg(required = true, num_args = 1..=16, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Write a .png or .svg picture, in place of drawing in the terminal
    #[arg(short = 'o', long, value_name = "PICTURE")]
    pub output: Option<PathBuf>,
    /// Shade by the size of the values, and not by how many entries there are
    #[arg(long)]
    pub magnitudes: bool,
    /// The longer side of each tensor, in pixels or in characters [default: 512 pixels, or what fits the terminal]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(8..=4096))]
    pub size: Option<u16>,
    #[command(flatten)]
    pub reading: ReadingOptions,
}

fn parse_pair(first: &str, second: &str) -> Option<[usize; 2]> {
    Some([first.trim().parse().ok()?, second.trim().parse().ok()?])
}

fn parse_block(text: &str) -> Result<[usize; 2], &'static str> {
    let (height, width) = text.split_once(['x', 'X', ',']).unwrap_or((text, text));
    parse_pair(height, width).ok_or("expected a side such as 16, or two such as 4x8")
}

fn parse_ratio(text: &str) -> Result<[usize; 2], &'static str> {
    text.split_once(':').and_then(|(kept, group)| parse_pair(kept, group)).ok_or("expected two numbers, such as 2:4")
}

fn parse_format_option(text: &str) -> Result<Format, String> {
    parse_format(text, Span::new(0, text.len())).map_err(|fault| fault.message)
}

fn parse_element(text: &str) -> Result<Scalar, &'static str> {
    Scalar::from_name(text)
        .filter(|scalar| scalar.is_element())
        .ok_or("expected a type such as f32, bf16, i8, c64 or bool")
}
