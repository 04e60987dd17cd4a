//! FROSTT's `.tns` files: one entry a line, after MLIR's header, ParTI's, COMET's or none.

use std::io::Write;

use sparsec_dialects::{MAX_RANK, MAX_SIZE, Scalar};

use super::ReadOptions;
use super::listing::{self, Layout, Listing, for_axes};
use super::stream::Stream;
use super::text::{Line, Lines, parse_unsigned, write_lines};
use crate::tensor::indices::StoredIndex;
use crate::{Entries, Error, Result, Tensor};

/// What comes before the entries.
#[derive(Clone, Copy, PartialEq)]
enum Header {
    None,
    /// MLIR's `RANK NNZ` or ParTI's `RANK`, and then a line of sizes.
    Rank,
    /// COMET's one line of the sizes and the count, which has the form of an entry.
    SizesAndCount,
}

pub fn read(mut stream: Stream, options: ReadOptions, warn: &mut dyn FnMut(String)) -> Result<Tensor<'static>> {
    let head = stream.head()?;
    let start: Vec<Line> = Lines::new(&head).without_comments().take(3).collect();
    if start.is_empty() {
        return Err(Error::data("the file has no header and no entries"));
    }
    let header = match options.has_header {
        None => detect_header(&start, Lines::new(&head).next().is_some_and(|line| line.is_comment()))?,
        Some(true) => declared_header(&start)?,
        Some(false) => Header::None,
    };
    let may_be_a_vector =
        options.has_header.is_none() && header != Header::None && start.iter().all(|line| line.fields().count() == 2);
    read_after(header, &head, stream, options, warn).map_err(|error| match may_be_a_vector {
        true => {
            Error { message: format!("{error}; if the file is a vector with no header, give `--header no`"), ..error }
        }
        false => error,
    })
}

fn read_after(
    header: Header,
    head: &[u8],
    stream: Stream,
    options: ReadOptions,
    warn: &mut dyn FnMut(String),
) -> Result<Tensor<'static>> {
    let mut lines = Lines::new(head);
    let first = lines.clone().next_data().expect("the caller has seen it");
    let mut numbers = if header == Header::None { Vec::new() } else { lines.next_data().unwrap_or(first).sizes()? };
    let rank = if header == Header::Rank { numbers[0] } else { first.fields().count() - 1 };
    if rank > MAX_RANK {
        return Err(first.error(format!("rank {rank} is more than the limit of {MAX_RANK}")));
    }
    let (count, declared) = match header {
        Header::None => (None, None),
        Header::Rank => (numbers.get(1).copied(), Some(read_shape(&mut lines, rank)?)),
        Header::SizesAndCount => (numbers.pop(), Some(numbers)),
    };
    let (base, shape) = (options.is_zero_based.map(|own| u64::from(!own)), vec![MAX_SIZE as usize - 1; rank]);
    let shape = declared.as_ref().unwrap_or(&shape);
    let layout = Layout { shape, base, value_fields: 1, usual: Scalar::F64, count };
    let Listing { mut axes, values } = listing::read(stream, lines, &layout)?;
    if header == Header::None && options.has_header.is_none() {
        for_axes!(&axes, axes => check_first_is_an_entry(head, axes, values.len()))?;
    }
    if base == Some(0) {
        axes.doubt_base_0(warn);
    }
    let shape = for_axes!(&mut axes, axes => {
        if base.is_none() {
            start_from_zero(axes, shape, warn)?;
        }
        let size = |axis: &Vec<_>| axis.iter().copied().max().map_or(0, |largest| StoredIndex::widen(largest) as usize + 1);
        declared.unwrap_or_else(|| axes.iter().map(size).collect())
    });
    axes.into_tensor(&shape, values)
}

/// Refuses a file that has been read as `count` entries, if the first of them would do as the sizes and the count of the rest.
fn check_first_is_an_entry<K: StoredIndex>(head: &[u8], axes: &[Vec<K>], count: usize) -> Result<()> {
    /// An integer before this many values that are not spelled as integers is hardly one of them.
    const TELLING: usize = 8;
    let mut lines = Lines::new(head).without_comments();
    let first = lines.next().expect("the caller has seen it");
    let (Some(declared), found) = (first.sizes().ok().and_then(|mut numbers| numbers.pop()), count - 1) else {
        return Ok(());
    };
    let has_a_float = |line: &Line| line.fields().last().is_some_and(|value| parse_unsigned(value).is_none());
    let may_be_cut_short = declared > found && lines.take(TELLING).filter(has_a_float).count() == TELLING;
    let bounds_the_rest = || axes.iter().all(|axis| axis.iter().all(|own| *own <= axis[0]));
    match (declared == found || may_be_cut_short) && bounds_the_rest() {
        true => Err(first.error(
            "this file is ambiguous: the line is an entry, or a header of the sizes and the count. \
             `--header no` reads it as the first, and `--header yes` as the second",
        )),
        false => Ok(()),
    }
}

/// The format counts from 1, so only a coordinate of 0 shows that a file does not.
fn start_from_zero<K: StoredIndex>(axes: &mut [Vec<K>], shape: &[usize], warn: &mut dyn FnMut(String)) -> Result<()> {
    let entry_with =
        |axis: &[K], coordinate: u64| axis.iter().position(|own| own.widen() == coordinate).map(|at| at + 1);
    let Some(zero) = axes.iter().filter_map(|axis| entry_with(axis, 0)).min() else {
        axes.iter_mut().for_each(|axis| axis.iter_mut().for_each(|own| *own = K::narrow(own.widen() - 1)));
        return Ok(());
    };
    for (dimension, (axis, &size)) in axes.iter().zip(shape).enumerate() {
        if let Some(entry) = entry_with(axis, size as u64) {
            return Err(Error::data(format!(
                "a coordinate is out of range: entry {zero} has 0, so the file is not 1-based, and entry {entry} has {size} in \
                 dimension {dimension} of that size, so it is not 0-based; `--index-base` finds the line"
            )));
        }
    }
    warn(format!("entry {zero} has a coordinate of 0, so all are read as 0-based; `--index-base 0` says so"));
    Ok(())
}

/// The header of a file whose lines `start` so, as far as those tell.
fn detect_header(start: &[Line], after_comment: bool) -> Result<Header> {
    let widths: Vec<usize> = start.iter().map(|line| line.fields().count()).collect();
    let numbers = match widths[..] {
        [1, ..] => return Ok(Header::Rank),
        [2, ..] if let Ok(numbers) = start[0].sizes() => numbers,
        _ => return Ok(Header::None),
    };
    // `RANK NNZ` looks like an entry of a vector, until a line of another width follows.
    let is_header = match (numbers[0], &widths[1..]) {
        (rank, []) => rank == 0 || after_comment,
        (2, [2]) if start[1].sizes().is_ok() => {
            let advice = "this file is ambiguous: it is a vector with two entries, or a matrix header with none. \
                          `--header no` reads it as the first, and `--header yes` as the second";
            after_comment.then_some(true).ok_or_else(|| start[0].error(advice))?
        }
        (2, [2, third]) => *third != 2,
        (_, [second, ..]) => *second != 2,
    };
    Ok(if is_header { Header::Rank } else { Header::None })
}

/// Which header a file has that is known to have one.
fn declared_header(start: &[Line]) -> Result<Header> {
    let is_a_vector = start.iter().all(|line| line.fields().count() == 2);
    Ok(match start[0].sizes()?[..] {
        // A scalar and an empty matrix, as MLIR has them.
        [_] | [0, _] => Header::Rank,
        [2, 0] if start.len() > 1 => Header::Rank,
        [_, _] if !is_a_vector => Header::Rank,
        _ => Header::SizesAndCount,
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

pub fn write(out: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let Entries { coordinates, values, .. } = tensor.listed_entries()?;
    let sizes: Vec<String> = tensor.shape().iter().map(usize::to_string).collect();
    writeln!(out, "# extended FROSTT format\n{} {}\n{}", sizes.len(), values.len(), sizes.join(" "))?;
    Ok(write_lines(out, &coordinates, &values, false)?)
}
