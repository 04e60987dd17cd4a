//! What the text formats share: lines, numbers, and lists of 1-based entries.
//!
//! Files are scanned as bytes, because only comments can hold anything but ASCII.

use std::io::{self, Write};

use smallvec::SmallVec;
use sparsec_dialects::{MAX_SIZE, Scalar};

use crate::element::{Element, for_element};
use crate::{Buffer, Entries, Error, Result, fallible};

/// From here up, an `f64` no longer tells all integers apart.
pub const INEXACT_INTEGERS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// The lines that are not blank. Any of LF, CRLF and CR ends one.
#[derive(Clone)]
pub struct Lines<'a> {
    rest: &'a [u8],
    number: usize,
}

#[derive(Clone, Copy)]
pub struct Line<'a> {
    text: &'a [u8],
    number: usize,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a [u8]) -> Lines<'a> {
        Lines { rest: text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text), number: 0 }
    }

    pub fn without_comments(self) -> impl Iterator<Item = Line<'a>> + Clone {
        self.filter(|line| !line.is_comment())
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = Line<'a>;

    fn next(&mut self) -> Option<Line<'a>> {
        while !self.rest.is_empty() {
            let end = self.rest.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(self.rest.len());
            let text = self.rest[..end].trim_ascii();
            self.rest = match &self.rest[end..] {
                [b'\r', b'\n', rest @ ..] | [_, rest @ ..] | rest @ [] => rest,
            };
            self.number += 1;
            if !text.is_empty() {
                return Some(Line { text, number: self.number });
            }
        }
        None
    }
}

impl<'a> Line<'a> {
    pub fn is_comment(&self) -> bool {
        matches!(self.text, [b'%' | b'#', ..])
    }

    pub fn fields(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.text.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty())
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::data(message).at(format_args!("line {}", self.number))
    }

    pub fn expected(&self, what: impl std::fmt::Display) -> Error {
        self.error(format!("expected {what}, found {}", quoted(self.text)))
    }

    /// The whole line as sizes or counts.
    pub fn sizes(&self) -> Result<Vec<usize>> {
        let mut sizes = Vec::new();
        for field in self.fields() {
            let size = parse_unsigned(field).filter(|&size| size <= MAX_SIZE);
            let fault = || self.error(format!("{} is not a size from 0 to {MAX_SIZE}", quoted(field)));
            fallible::push(&mut sizes, size.ok_or_else(fault)? as usize)?;
        }
        Ok(sizes)
    }

    pub fn value<T: Number>(&self, field: &[u8]) -> Result<T> {
        T::parse(field).ok_or_else(|| self.error(format!("{} is not {}", quoted(field), T::DESCRIPTION)))
    }

    /// Turns a 1-based field into a 0-based coordinate.
    fn coordinate(&self, field: &[u8], dimension: usize, size: usize) -> Result<u64> {
        let fault = match parse_unsigned(field) {
            Some(0) => "is out of range: coordinates start at 1, so this file may be 0-based".into(),
            Some(coordinate) if coordinate <= size as u64 => return Ok(coordinate - 1),
            _ => format!("is out of range: dimension {dimension} takes the integers 1 to {size}"),
        };
        Err(self.error(format!("coordinate {} {fault}", quoted(field))))
    }
}

/// The start of some text, fit for a message whatever bytes it holds.
pub fn quoted(text: &[u8]) -> String {
    const LONGEST: usize = 60;
    let shown = String::from_utf8_lossy(&text[..text.len().min(LONGEST)]);
    format!("`{}{}`", shown.escape_debug(), if text.len() > LONGEST { "..." } else { "" })
}

fn parse_unsigned(field: &[u8]) -> Option<u64> {
    let digits = field.strip_prefix(b"+").filter(|digits| !digits.is_empty()).unwrap_or(field);
    digits
        .iter()
        .try_fold(0u64, |value, &byte| value.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into()))
}

/// A type that text is read into.
pub trait Number: Element {
    const DESCRIPTION: &str;
    const ONE: Self;

    fn parse(field: &[u8]) -> Option<Self>;

    fn negated(self) -> Self;
}

impl Number for f64 {
    const DESCRIPTION: &str = "a number that fits f64";
    const ONE: f64 = 1.0;

    fn parse(field: &[u8]) -> Option<f64> {
        let value: f64 = fast_float2::parse(field).ok().or_else(|| {
            let from_fortran = |&byte| if matches!(byte, b'd' | b'D') { b'e' } else { byte };
            fast_float2::parse(field.iter().map(from_fortran).collect::<SmallVec<[u8; 32]>>()).ok()
        })?;
        let overflowed = value.is_infinite() && field.iter().any(u8::is_ascii_digit);
        (!overflowed).then_some(value)
    }

    fn negated(self) -> f64 {
        -self
    }
}

impl Number for i64 {
    const DESCRIPTION: &str = "an integer that fits i64";
    const ONE: i64 = 1;

    fn parse(field: &[u8]) -> Option<i64> {
        let spelled_as_float = || i64::from_float(f64::parse(field).filter(|value| value.abs() < INEXACT_INTEGERS)?);
        str::from_utf8(field).ok()?.parse().ok().or_else(spelled_as_float)
    }

    fn negated(self) -> i64 {
        self.wrapping_neg()
    }
}

/// Calls `visit` on each line, of which there must be `count` where a header gave one.
pub fn for_each_entry<'a>(
    lines: impl Iterator<Item = Line<'a>>,
    count: Option<usize>,
    mut visit: impl FnMut(Line<'a>) -> Result<()>,
) -> Result<()> {
    let mut found = 0;
    for line in lines {
        if Some(found) == count {
            return Err(line.error(format!("there are more entries than the {found} that the header declares")));
        }
        visit(line)?;
        found += 1;
    }
    match count.filter(|&count| count != found) {
        Some(count) => {
            Err(Error::data(format!("the header declares {count} entries, but the file ends after {found}")))
        }
        None => Ok(()),
    }
}

/// Entries as they are read. The arrays grow with the file, so that a header's count allocates nothing.
pub struct EntryList<T> {
    pub coordinates: Vec<Vec<u64>>,
    pub values: Vec<T>,
}

impl<T: Number> EntryList<T> {
    /// Reads one entry a line: coordinates within `shape`, then a value unless all have the value `implied`.
    pub fn read<'a>(
        lines: impl Iterator<Item = Line<'a>>,
        shape: &[usize],
        count: Option<usize>,
        implied: Option<T>,
    ) -> Result<EntryList<T>> {
        let mut list = EntryList { coordinates: vec![Vec::new(); shape.len()], values: Vec::new() };
        let and_value = if implied.is_some() { "no value" } else { "a value" };
        for_each_entry(lines, count, |line| {
            let malformed = || line.expected(format_args!("{} coordinates and {and_value}", shape.len()));
            let mut fields = line.fields();
            for (dimension, (coordinates, &size)) in list.coordinates.iter_mut().zip(shape).enumerate() {
                fallible::push(coordinates, line.coordinate(fields.next().ok_or_else(malformed)?, dimension, size)?)?;
            }
            let value = implied.map_or_else(|| line.value(fields.next().ok_or_else(malformed)?), Ok)?;
            fields.next().map_or_else(|| fallible::push(&mut list.values, value), |_| Err(malformed()))
        })?;
        Ok(list)
    }

    pub fn into_entries(self, shape: Vec<usize>) -> Entries {
        Entries { shape, coordinates: self.coordinates, values: Buffer::from_vec(self.values) }
    }
}

/// Writes one line for each value, after its coordinates in 1-based form.
pub fn write_lines(out: &mut impl Write, coordinates: &[Vec<u64>], values: &Buffer) -> io::Result<()> {
    for_element!(values.scalar(), T => values.typed::<T>().iter().enumerate().try_for_each(|(entry, &value)| {
        coordinates.iter().try_for_each(|coordinates| write!(out, "{} ", coordinates[entry] + 1))?;
        write_value(out, value)
    }))
}

/// Writes the shortest text that reads back exactly.
fn write_value<T: Element>(out: &mut impl Write, value: T) -> io::Result<()> {
    let mut text = SmallVec::<[u8; 32]>::new();
    write!(text, "{value:?}")?;
    // Most readers parse an `f64` and narrow it, and the shortest text of a rare `f32` then rounds twice.
    if T::SCALAR == Scalar::F32
        && f64::parse(&text).and_then(T::from_float) != Some(value)
        && let Some(wide) = value.cast::<f64>()
    {
        return writeln!(out, "{wide:?}");
    }
    text.push(b'\n');
    out.write_all(&text)
}
