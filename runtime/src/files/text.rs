//! What the text formats share: lines, numbers, and lists of 1-based entries.
//!
//! Files are scanned as bytes, because only comments can hold anything but ASCII.

use std::io::{self, Write};

use sparsec_dialects::{MAX_SIZE, Scalar};

use super::number::{Number, write_real};
use crate::element::Value;
use crate::{Buffer, Complex, Entries, Error, Result, fallible};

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

    fn value<T: Number>(&self, field: &[u8]) -> Result<T> {
        T::parse(field).ok_or_else(|| self.error(format!("{} is not {}", quoted(field), T::DESCRIPTION)))
    }

    /// The value in the next field, or in the next two if it `is_split` into a real and an imaginary part.
    pub fn next_value<T: Number>(
        &self,
        fields: &mut impl Iterator<Item = &'a [u8]>,
        is_split: bool,
    ) -> Option<Result<T>> {
        let first = fields.next()?;
        if !is_split {
            return Some(self.value(first));
        }
        let second = fields.next()?;
        let both = self.value(first).and_then(|re| Ok(Value::Complex(Complex::new(re, self.value(second)?))));
        both.map(T::from_value).transpose()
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
    /// Reads one entry a line: coordinates within `shape`, then a value in this many fields. With none it is 1.
    pub fn read<'a>(
        lines: impl Iterator<Item = Line<'a>>,
        shape: &[usize],
        count: Option<usize>,
        value_fields: usize,
    ) -> Result<EntryList<T>> {
        let mut list = EntryList { coordinates: vec![Vec::new(); shape.len()], values: Vec::new() };
        let and_value = ["no value", "a value", "a real and an imaginary part"][value_fields];
        for_each_entry(lines, count, |line| {
            let malformed = || line.expected(format_args!("{} coordinates and {and_value}", shape.len()));
            let mut fields = line.fields();
            for (dimension, (coordinates, &size)) in list.coordinates.iter_mut().zip(shape).enumerate() {
                fallible::push(coordinates, line.coordinate(fields.next().ok_or_else(malformed)?, dimension, size)?)?;
            }
            let value = match value_fields {
                0 => T::from_value(Value::Integer(1)).unwrap_or_default(),
                _ => line.next_value(&mut fields, value_fields == 2).ok_or_else(malformed)??,
            };
            fields.next().map_or_else(|| fallible::push(&mut list.values, value), |_| Err(malformed()))
        })?;
        Ok(list)
    }

    pub fn into_entries(self, shape: Vec<usize>) -> Entries {
        Entries { shape, coordinates: self.coordinates, values: Buffer::from_vec(self.values) }
    }
}

/// Writes one line for each value, after its coordinates in 1-based form. A complex value takes two fields if it
/// `is_split`, and is otherwise written as `1.0+2.0j`.
pub fn write_lines(out: &mut impl Write, coordinates: &[Vec<u64>], values: &Buffer, is_split: bool) -> io::Result<()> {
    let is_double = values.scalar().part() == Scalar::F64;
    for entry in 0..values.len() {
        coordinates.iter().try_for_each(|coordinates| write!(out, "{} ", coordinates[entry] + 1))?;
        match values.value(entry) {
            Value::Integer(value) => write!(out, "{value}")?,
            Value::Real(value) => write_real(out, value, is_double)?,
            Value::Complex(Complex { re, im }) => {
                write_real(out, re, is_double)?;
                let has_sign = im.is_sign_negative() && !im.is_nan();
                out.write_all(if is_split {
                    b" "
                } else if has_sign {
                    b""
                } else {
                    b"+"
                })?;
                write_real(out, im, is_double)?;
                out.write_all(if is_split { b"" } else { b"j" })?;
            }
        }
        out.write_all(b"\n")?;
    }
    Ok(())
}
