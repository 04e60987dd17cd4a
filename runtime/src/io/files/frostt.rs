//! Reads and writes FROSTT's `.tns` files, which list a sparse tensor of any rank with one entry on each line.
//!
//! FROSTT's files have no header, but MLIR, ParTI and COMET each add a different one, and a header can look like an
//! entry. The reader detects the header where it can. Where both readings are plausible it refuses the file, since a
//! wrong guess would silently change the tensor.

use std::io::Write;

use sparsec_dialects::{MAX_RANK, MAX_SIZE, Reason, Scalar};

use super::ReadOptions;
use super::listing::{self, EntryList, EntrySyntax, for_coordinate_arrays};
use super::stream::TextStream;
use super::text::{ComplexSpelling, Line, Lines, parse_unsigned, write_lines};
use crate::tensor::buffer::indices::StoredIndex;
use crate::{Entries, Error, Result, Tensor};

/// What comes before the entries.
#[derive(Clone, Copy, PartialEq)]
enum TnsHeader {
    None,
    /// MLIR's `RANK NNZ` or ParTI's `RANK`, and then a line of sizes.
    Rank,
    /// COMET's single line with the sizes and then the entry count. It has as many fields as an entry.
    SizesAndCount,
}

pub fn read(mut stream: TextStream, options: ReadOptions, warn: &mut dyn FnMut(String)) -> Result<Tensor<'static>> {
    let head = stream.head()?;
    let first_lines: Vec<Line> = Lines::new(&head).without_comments().take(3).collect();
    if first_lines.is_empty() {
        return Err(Error::data("the file has no header and no entries"));
    }
    let header = match options.has_header {
        None => detect_header(&first_lines, Lines::new(&head).next().is_some_and(|line| line.is_comment()))?,
        Some(true) => declared_header(&first_lines)?,
        Some(false) => TnsHeader::None,
    };
    let may_be_a_vector = options.has_header.is_none()
        && header != TnsHeader::None
        && first_lines.iter().all(|line| line.fields().count() == 2);
    read_with_header(header, &head, stream, options, warn).map_err(|error| match may_be_a_vector {
        true => {
            Error { message: format!("{error}; if the file is a vector with no header, give `--header no`"), ..error }
        }
        false => error,
    })
}

/// Reads the file, given which `header` it has. `head` is the text that has already been taken from `stream`.
fn read_with_header(
    header: TnsHeader,
    head: &[u8],
    stream: TextStream,
    options: ReadOptions,
    warn: &mut dyn FnMut(String),
) -> Result<Tensor<'static>> {
    let mut lines = Lines::new(head);
    let first = lines.clone().next_data().expect("the file has a line of data");
    let mut numbers =
        if header == TnsHeader::None { Vec::new() } else { lines.next_data().unwrap_or(first).sizes()? };
    let rank = if header == TnsHeader::Rank { numbers[0] } else { first.fields().count() - 1 };
    if rank > MAX_RANK {
        return Err(first.error(format!("rank {rank} is more than the limit of {MAX_RANK}")).because(Reason::Limit));
    }
    let (count, declared_shape) = match header {
        TnsHeader::None => (None, None),
        TnsHeader::Rank => (numbers.get(1).copied(), Some(read_shape(&mut lines, rank)?)),
        TnsHeader::SizesAndCount => (numbers.pop(), Some(numbers)),
    };
    let base = options.is_zero_based.map(|is_zero_based| u64::from(!is_zero_based));
    let largest_shape = vec![MAX_SIZE as usize - 1; rank];
    let shape = declared_shape.as_ref().unwrap_or(&largest_shape);
    let layout = EntrySyntax { shape, base, value_fields: 1, default_type: Scalar::F64, count };
    let EntryList { mut axes, values } = listing::read(stream, lines, &layout)?;
    if header == TnsHeader::None && options.has_header.is_none() {
        for_coordinate_arrays!(&axes, axes => check_first_is_an_entry(head, axes, values.len()))?;
    }
    if base == Some(0) {
        axes.warn_if_no_coordinate_is_0(warn);
    }
    let shape = for_coordinate_arrays!(&mut axes, axes => {
        if base.is_none() {
            make_zero_based(axes, shape, warn)?;
        }
        let size = |axis: &Vec<_>| axis.iter().copied().max().map_or(0, |largest| StoredIndex::widen(largest) as usize + 1);
        declared_shape.unwrap_or_else(|| axes.iter().map(size).collect())
    });
    axes.into_tensor(&shape, values)
}

/// Refuses a file that was read as `count` entries with no header, if its first line could instead be COMET's header.
/// That is so if the line's coordinates bound all the others, and its value is a plausible entry count.
fn check_first_is_an_entry<K: StoredIndex>(head: &[u8], axes: &[Vec<K>], count: usize) -> Result<()> {
    /// If this many non-integer values follow an integer, that integer is probably a count in a header, even if it is
    /// larger than the number of entries: the file may be truncated.
    const CONVINCING_FLOATS: usize = 8;
    let mut lines = Lines::new(head).without_comments();
    let first = lines.next().expect("the file has a line of data");
    let (Some(declared), found) = (first.sizes().ok().and_then(|mut numbers| numbers.pop()), count - 1) else {
        return Ok(());
    };
    let has_a_float = |line: &Line| line.fields().last().is_some_and(|value| parse_unsigned(value).is_none());
    let may_be_truncated =
        declared > found && lines.take(CONVINCING_FLOATS).filter(has_a_float).count() == CONVINCING_FLOATS;
    let bounds_the_rest = || axes.iter().all(|axis| axis.iter().all(|coordinate| *coordinate <= axis[0]));
    match (declared == found || may_be_truncated) && bounds_the_rest() {
        true => Err(first.error(
            "this file is ambiguous: the line is an entry, or a header of the sizes and the count. \
             `--header no` reads it as the first, and `--header yes` as the second",
        )),
        false => Ok(()),
    }
}

/// Converts coordinates of unknown base to 0-based. The format is 1-based, so 1 is subtracted from every coordinate
/// unless one of them is 0, which shows that the file is already 0-based.
fn make_zero_based<K: StoredIndex>(axes: &mut [Vec<K>], shape: &[usize], warn: &mut dyn FnMut(String)) -> Result<()> {
    let first_entry_with = |axis: &[K], coordinate: u64| {
        axis.iter().position(|stored| stored.widen() == coordinate).map(|position| position + 1)
    };
    let Some(entry_with_zero) = axes.iter().filter_map(|axis| first_entry_with(axis, 0)).min() else {
        axes.iter_mut().for_each(|axis| axis.iter_mut().for_each(|stored| *stored = K::narrow(stored.widen() - 1)));
        return Ok(());
    };
    for (dimension, (axis, &size)) in axes.iter().zip(shape).enumerate() {
        if let Some(entry) = first_entry_with(axis, size as u64) {
            return Err(Error::data(format!(
                "a coordinate is out of range: entry {entry_with_zero} has 0, so the file is not 1-based, and entry {entry} has {size} in \
                 dimension {dimension} of that size, so it is not 0-based; `--index-base` finds the line"
            )));
        }
    }
    warn(format!(
        "entry {entry_with_zero} has a coordinate of 0, so all are read as 0-based; `--index-base 0` says so"
    ));
    Ok(())
}

/// Guesses the header from the first three lines of data. `after_comment` says that the file starts with a comment, as
/// MLIR's files do. COMET's header cannot be told from these lines: see [`check_first_is_an_entry`].
fn detect_header(first_lines: &[Line], after_comment: bool) -> Result<TnsHeader> {
    let field_counts: Vec<usize> = first_lines.iter().map(|line| line.fields().count()).collect();
    let numbers = match field_counts[..] {
        [1, ..] => return Ok(TnsHeader::Rank),
        [2, ..] if let Ok(numbers) = first_lines[0].sizes() => numbers,
        _ => return Ok(TnsHeader::None),
    };
    // `RANK NNZ` looks like an entry of a vector, unless a line with a different number of fields follows.
    let is_header = match (numbers[0], &field_counts[1..]) {
        (rank, []) => rank == 0 || after_comment,
        (2, [2]) if first_lines[1].sizes().is_ok() => {
            let advice = "this file is ambiguous: it is a vector with two entries, or a matrix header with none. \
                          `--header no` reads it as the first, and `--header yes` as the second";
            after_comment.then_some(true).ok_or_else(|| first_lines[0].error(advice))?
        }
        (2, [2, third]) => *third != 2,
        (_, [second, ..]) => *second != 2,
    };
    Ok(if is_header { TnsHeader::Rank } else { TnsHeader::None })
}

/// Decides which kind of header a file has, when the user has said that it has one.
fn declared_header(first_lines: &[Line]) -> Result<TnsHeader> {
    let is_a_vector = first_lines.iter().all(|line| line.fields().count() == 2);
    Ok(match first_lines[0].sizes()?[..] {
        // ParTI's `RANK`, or MLIR's header for a scalar or (in the next arm) for an empty matrix.
        [_] | [0, _] => TnsHeader::Rank,
        [2, 0] if first_lines.len() > 1 => TnsHeader::Rank,
        [_, _] if !is_a_vector => TnsHeader::Rank,
        _ => TnsHeader::SizesAndCount,
    })
}

fn read_shape(lines: &mut Lines, rank: usize) -> Result<Vec<usize>> {
    if rank == 0 {
        return Ok(Vec::new());
    }
    let line = lines
        .next_data()
        .ok_or_else(|| Error::data(format!("the header declares rank {rank}, but the file ends before the sizes")))?;
    match line.fields().count() == rank {
        true => line.sizes(),
        false => Err(line.expected(format_args!("the {rank} sizes that the header declares"))),
    }
}

/// Writes the tensor with MLIR's header, which keeps the shape when the last rows are empty.
pub fn write(out: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let Entries { coordinates, values, .. } = tensor.listed_entries()?;
    let sizes: Vec<String> = tensor.shape().iter().map(usize::to_string).collect();
    writeln!(out, "# extended FROSTT format\n{} {}\n{}", sizes.len(), values.len(), sizes.join(" "))?;
    Ok(write_lines(out, &coordinates, &values, ComplexSpelling::OneField)?)
}
