//! Reads the `.smtx` files of the Deep Learning Matrix Collection (DLMC), which hold the patterns of pruned weights.
//!
//! A file is a CSR matrix in three lines: `rows, columns, entries`, the row offsets, and the column of each entry.
//! Indices count from 0. The file has no values, so every entry is read as 1.

use sparsec_dialects::{Encoding, IndexWidth};

use super::stream::TextStream;
use super::text::{Line, Lines};
use crate::memory::fallible;
use crate::tensor::buffer::indices::{StoredIndex, for_index};
use crate::{Buffer, Error, LevelArrays, Result, Tensor};

pub fn read(stream: TextStream) -> Result<Tensor<'static>> {
    let text = stream.whole()?;
    let mut lines = Lines::new(&text).without_comments();
    let first = lines.next().ok_or_else(|| Error::data("the file is empty"))?;
    let sizes: Vec<usize> = fields(first).take(4).map(|field| first.size(field)).collect::<Result<_>>()?;
    let [rows, columns, count] = sizes[..] else { return Err(first.expected("`rows, columns, entries`")) };
    let positions = Some(parse_indices(lines.next(), "row offsets", rows + 1, count + 1)?);
    let coordinates = Some(parse_indices(lines.next(), "columns", count, columns)?);
    if let Some(line) = lines.next() {
        return Err(line.expected("the end of the file"));
    }
    drop(lines);
    drop(text);
    let (levels, ones) =
        (vec![LevelArrays::default(), LevelArrays { positions, coordinates }], std::iter::repeat_n(1f32, count));
    let csr = Encoding::built_in("csr", 2).map_err(Error::data)?;
    let matrix = Tensor::from_parts(&[rows, columns], &csr, levels, Buffer::from_vec(fallible::collect(ones)?));
    matrix.map_err(|error| error.at("the row offsets"))
}

/// The fields of a line, separated by white space or commas.
fn fields<'a>(line: Line<'a>) -> impl Iterator<Item = &'a [u8]> {
    line.fields().flat_map(|field| field.split(|&byte| byte == b',')).filter(|field| !field.is_empty())
}

/// Parses a line of exactly `count` indices, each below `bound`. A missing line counts as an empty one. Errors call the
/// indices `noun`.
fn parse_indices(line: Option<Line>, noun: &str, count: usize, bound: usize) -> Result<Buffer<'static>> {
    let indices = for_index!(IndexWidth::default_for(bound.saturating_sub(1) as u64).scalar(), T => {
        let mut indices = Vec::new();
        for (line, field) in line.into_iter().flat_map(|line| fields(line).map(move |field| (line, field))) {
            match line.size(field)? {
                index if index < bound => fallible::push(&mut indices, T::narrow(index as u64))?,
                index => {
                    let position = indices.len();
                    return Err(line.error(format!("{index} at index {position} is out of range: the {noun} are below {bound}")));
                }
            }
        }
        Buffer::from_vec(indices)
    });
    let message = format!("the header calls for {count} {noun}, but there are {}", indices.len());
    (indices.len() == count)
        .then_some(indices)
        .ok_or_else(|| line.map_or_else(|| Error::data(&message), |line| line.error(&message)))
}
