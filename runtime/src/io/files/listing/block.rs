//! Parses one block of entry lines. Lines in the common form take a fast path, and all others a general one that also
//! reports errors.

use super::EntrySyntax;
use super::element_type::{exact_integers, type_as_spelled};
use crate::io::files::number::{TextNumber, for_number, parse_digits};
use crate::io::files::text::{Line, Lines, parse_unsigned, quoted};
use crate::tensor::buffer::element::ElementValue;
use crate::{Buffer, Complex, Result};

pub struct ParsedBlock {
    /// All the coordinates of the first entry, then those of the second, and so on.
    pub coordinates: Vec<u64>,
    pub values: Buffer<'static>,
    /// How many lines the block has, including comments and blank lines.
    pub lines: usize,
}

impl ParsedBlock {
    /// Parses `lines` with the default element type, or with another if the values need it. More than `max_entries`
    /// entries is an error.
    pub fn parse(lines: Lines, layout: &EntrySyntax, max_entries: Option<usize>) -> Result<ParsedBlock> {
        let parse = |scalar| for_number!(scalar, T => parse_as::<T>(lines.clone(), layout, max_entries));
        match parse(layout.default_type) {
            result if layout.value_fields != 1 => result,
            Ok(block) => {
                let exact = block.values.as_slice().and_then(|floats| exact_integers(lines.rest, floats));
                Ok(ParsedBlock { values: exact.unwrap_or(block.values), ..block })
            }
            Err(error) => type_as_spelled(lines.rest, layout.default_type).map_or(Err(error), parse),
        }
    }
}

fn parse_as<T: TextNumber>(mut lines: Lines, layout: &EntrySyntax, max_entries: Option<usize>) -> Result<ParsedBlock> {
    let (estimated_entries, rank, first_line) = (lines.rest.len() / 16, layout.shape.len(), lines.number);
    let (mut coordinates, mut values) =
        (Vec::with_capacity(estimated_entries * rank), Vec::with_capacity(estimated_entries));
    loop {
        while max_entries != Some(values.len())
            && let Some((value, rest)) = layout.parse_line_fast::<T>(lines.rest, &mut coordinates)
        {
            values.push(value);
            lines = Lines { rest, number: lines.number + 1 };
        }
        coordinates.truncate(values.len() * rank);
        let Some(line) = lines.next_data() else {
            return Ok(ParsedBlock { coordinates, values: Buffer::from_vec(values), lines: lines.number - first_line });
        };
        if let Some(count) = layout.count.filter(|_| max_entries == Some(values.len())) {
            return Err(line.error(format!("there are more entries than the {count} that the header declares")));
        }
        values.push(layout.parse_line(line, &mut coordinates)?);
    }
}

#[inline(always)]
fn skip_spaces(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] = text {
        text = rest;
    }
    text
}

/// Parses a field at the start of `text`, and advances `text` to the next field. Returns `None` unless white space
/// follows what `parse` has consumed.
#[inline(always)]
fn take_field<T>(text: &mut &[u8], parse: impl Fn(&[u8]) -> Option<(T, usize)>) -> Option<T> {
    let (value, length) = parse(text)?;
    text.get(length).filter(|next| next.is_ascii_whitespace())?;
    *text = skip_spaces(&text[length..]);
    Some(value)
}

impl EntrySyntax<'_> {
    /// Returns the coordinate less the index base, or `None` if it is out of range for a dimension of this `size`.
    #[inline(always)]
    fn subtract_base(&self, coordinate: u64, size: usize) -> Option<u64> {
        Some(coordinate.wrapping_sub(self.base.unwrap_or(0)))
            .filter(|&zero_based| zero_based < size as u64 + u64::from(self.base.is_none()))
    }

    /// The fast path. If `text` starts with an entry in the form that programs normally write, pushes its coordinates,
    /// and returns its value and the text after the line. Any other line, valid or not, gives `None` and is left to
    /// [`EntrySyntax::parse_line`]; the caller must then remove the coordinates that were pushed.
    #[inline(always)]
    fn parse_line_fast<'t, T: TextNumber>(&self, text: &'t [u8], coordinates: &mut Vec<u64>) -> Option<(T, &'t [u8])> {
        let mut text = skip_spaces(text);
        for &size in self.shape {
            coordinates.push(self.subtract_base(take_field(&mut text, parse_digits)?, size)?);
        }
        let value = match self.value_fields {
            1 => take_field(&mut text, T::parse_prefix)?,
            0 => T::from_value(ElementValue::Integer(1)).filter(|_| !self.shape.is_empty())?,
            _ => T::from_value(ElementValue::Complex(Complex::new(
                take_field(&mut text, f64::parse_prefix)?,
                take_field(&mut text, f64::parse_prefix)?,
            )))?,
        };
        if let [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] = text { Some((value, rest)) } else { None }
    }

    /// Parses an entry in any accepted form: pushes its coordinates, and returns its value.
    fn parse_line<T: TextNumber>(&self, line: Line, coordinates: &mut Vec<u64>) -> Result<T> {
        let value = ["no value", "a value", "a real and an imaginary part"][self.value_fields];
        let malformed = || match self.shape.len() {
            0 => line.expected(format_args!("only {value}")),
            rank => line.expected(format_args!("{rank} coordinates and {value}")),
        };
        let mut fields = line.fields();
        for (dimension, &size) in self.shape.iter().enumerate() {
            coordinates.push(self.parse_coordinate(line, fields.next().ok_or_else(malformed)?, dimension, size)?);
        }
        let value = match self.value_fields {
            0 => T::from_value(ElementValue::Integer(1)).unwrap_or_default(),
            count => line.next_value(&mut fields, count == 2).ok_or_else(malformed)??,
        };
        fields.next().map_or(Ok(value), |_| Err(malformed()))
    }

    /// Parses a coordinate and subtracts the index base. A whole float is accepted, since NumPy's `savetxt` writes
    /// those.
    fn parse_coordinate(&self, line: Line, field: &[u8], dimension: usize, size: usize) -> Result<u64> {
        let (number, base) = (parse_unsigned(field).or_else(|| u64::parse(field)), self.base.unwrap_or(1));
        let advice = match number {
            Some(number) if let Some(coordinate) = self.subtract_base(number, size) => return Ok(coordinate),
            Some(0) if base == 1 => "coordinates start at 1; if this file is 0-based, give `--index-base 0`".into(),
            _ => format!("dimension {dimension} takes the integers {base} to {}", size as i64 + base as i64 - 1),
        };
        Err(line.error(format!("coordinate {} is out of range: {advice}", quoted(field))))
    }
}
