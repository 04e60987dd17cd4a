//! FROSTT's `.tns` files: one entry a line, after MLIR's header, ParTI's or none.

use std::io::Write;

use sparsec_dialects::{MAX_RANK, MAX_SIZE, Scalar};

use super::number::{Number, for_number, read_as_spelled};
use super::text::{EntryList, Line, Lines, write_lines};
use crate::{Entries, Error, Result, Tensor};

pub fn read(text: Vec<u8>) -> Result<Tensor<'static>> {
    let read = |scalar| for_number!(scalar, T => read_entries::<T>(&text));
    let entries = read_as_spelled(&text, Scalar::F64, read, |entries| &entries.values)?;
    drop(text);
    entries.into_coo()
}

fn read_entries<T: Number>(text: &[u8]) -> Result<Entries> {
    let mut lines = Lines::new(text).without_comments();
    let first = lines.clone().next().ok_or_else(|| Error::data("the file has no header and no entries"))?;
    let header = header_numbers(text)?;
    let rank = header.first().copied().unwrap_or(first.fields().count() - 1);
    if rank > MAX_RANK {
        return Err(first.error(format!("rank {rank} is more than the limit of {MAX_RANK}")));
    }
    if header.is_empty() {
        let list = EntryList::<T>::read(lines, &vec![MAX_SIZE as usize; rank], None, 1)?;
        let size = |coordinates: &Vec<u64>| coordinates.iter().max().map_or(0, |&largest| largest as usize + 1);
        let shape = list.coordinates.iter().map(size).collect();
        return Ok(list.into_entries(shape));
    }
    lines.next();
    let shape = if rank == 0 { Vec::new() } else { read_shape(lines.next(), rank)? };
    Ok(EntryList::<T>::read(lines, &shape, header.get(1).copied(), 1)?.into_entries(shape))
}

/// The numbers on the header's first line: MLIR's `RANK NNZ`, ParTI's `RANK`, or none where there is no header.
fn header_numbers(text: &[u8]) -> Result<Vec<usize>> {
    let start: Vec<Line> = Lines::new(text).without_comments().take(3).collect();
    let widths: Vec<usize> = start.iter().map(|line| line.fields().count()).collect();
    let numbers = match widths[..] {
        [1, ..] => return start[0].sizes(),
        [2, ..] if let Ok(numbers) = start[0].sizes() => numbers,
        _ => return Ok(Vec::new()),
    };
    // `RANK NNZ` looks like an entry of a vector, until a line of another width follows.
    let after_comment = Lines::new(text).next().is_some_and(|line| line.is_comment());
    let is_header = match (numbers[0], &widths[1..]) {
        (rank, []) => rank == 0 || after_comment,
        (2, [2]) if start[1].sizes().is_ok() => {
            let advice = "this file is ambiguous: it is a vector with two entries, or a matrix header with none. \
                          Add a header: a comment line, `RANK NNZ`, then the sizes";
            after_comment.then_some(true).ok_or_else(|| start[0].error(advice))?
        }
        (2, [2, third]) => *third != 2,
        (_, [second, ..]) => *second != 2,
    };
    Ok(if is_header { numbers } else { Vec::new() })
}

fn read_shape(line: Option<Line>, rank: usize) -> Result<Vec<usize>> {
    let line = line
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
