//! What the text formats share: lines, and the fields in them.
//!
//! Files are scanned as bytes, because only comments can hold anything but ASCII.

use std::io::{self, Write};

use sparsec_dialects::{MAX_SIZE, Reason, Scalar};

use super::number::{TextNumber, write_real};
use crate::memory::fallible;
use crate::system::progress::ProgressJob;
use crate::tensor::buffer::element::ElementValue;
use crate::{Buffer, Complex, Error, Result};

/// An iterator over the lines that are not blank. A line ends with LF, CRLF or CR.
#[derive(Clone)]
pub struct Lines<'a> {
    pub rest: &'a [u8],
    /// How many lines have been consumed, including blank ones.
    pub number: usize,
}

/// A trimmed line with its 1-based number, for errors.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    text: &'a [u8],
    number: usize,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a [u8]) -> Lines<'a> {
        Lines { rest: text, number: 0 }
    }

    /// The next line that is not a comment.
    pub fn next_data(&mut self) -> Option<Line<'a>> {
        self.find(|line| !line.is_comment())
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
        self.fields().try_for_each(|field| fallible::push(&mut sizes, self.size(field)?)).map(|()| sizes)
    }

    pub fn size(&self, field: &[u8]) -> Result<usize> {
        let size = parse_unsigned(field).filter(|&size| size <= MAX_SIZE).map(|size| size as usize);
        size.ok_or_else(|| self.error(format!("{} is not a size from 0 to {MAX_SIZE}", quoted(field))))
    }

    fn value<T: TextNumber>(&self, field: &[u8]) -> Result<T> {
        T::parse(field).ok_or_else(|| match fast_float2::parse::<f64, _>(field) {
            Ok(value) if value.is_infinite() && T::SCALAR == Scalar::F64 => self
                .error(format!("{} is too large for f64, and long doubles are not supported", quoted(field)))
                .because(Reason::Unsupported),
            _ => self.error(format!("{} is not {}", quoted(field), T::DESCRIPTION)),
        })
    }

    /// Parses the value in the next field or, if `has_two_fields`, the real and imaginary parts in the next two.
    /// Returns `None` if the line has too few fields.
    pub fn next_value<T: TextNumber>(
        &self,
        fields: &mut impl Iterator<Item = &'a [u8]>,
        has_two_fields: bool,
    ) -> Option<Result<T>> {
        let first = fields.next()?;
        if !has_two_fields {
            return Some(self.value(first));
        }
        let second = fields.next()?;
        let both = self.value(first).and_then(|re| Ok(ElementValue::Complex(Complex::new(re, self.value(second)?))));
        both.map(T::from_value).transpose()
    }
}

/// Quotes the start of `text` for a message, with unprintable bytes escaped.
pub fn quoted(text: &[u8]) -> String {
    const LONGEST: usize = 60;
    let shown = String::from_utf8_lossy(&text[..text.len().min(LONGEST)]);
    format!("`{}{}`", shown.escape_debug(), if text.len() > LONGEST { "..." } else { "" })
}

pub fn parse_unsigned(field: &[u8]) -> Option<u64> {
    let digits = field.strip_prefix(b"+").filter(|digits| !digits.is_empty()).unwrap_or(field);
    digits
        .iter()
        .try_fold(0u64, |value, &byte| value.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into()))
}

/// How a complex value is written.
#[derive(Clone, Copy, PartialEq)]
pub enum ComplexSpelling {
    /// `1.0+2.0j`
    OneField,
    /// `1.0 2.0`
    TwoFields,
}

/// Writes one line for each entry: its 1-based coordinates, and then its value.
pub fn write_lines(
    out: &mut impl Write,
    coordinates: &[Vec<u64>],
    values: &Buffer,
    spelling: ComplexSpelling,
) -> io::Result<()> {
    let is_split = spelling == ComplexSpelling::TwoFields;
    let is_double = values.scalar().part() == Scalar::F64;
    let job = ProgressJob::start("writing", Some(values.len() as u64));
    for entry in 0..values.len() {
        if entry.is_multiple_of(1 << 14) {
            job.reach(entry as u64);
        }
        coordinates.iter().try_for_each(|coordinates| write!(out, "{} ", coordinates[entry] + 1))?;
        match values.value(entry) {
            ElementValue::Integer(value) => write!(out, "{value}")?,
            ElementValue::Real(value) => write_real(out, value, is_double)?,
            ElementValue::Complex(Complex { re, im }) => {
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
