//! The entries in one block of lines.

use super::Layout;
use crate::io::files::number::{Number, digits, exact_integers, for_number, type_as_spelled};
use crate::io::files::text::{Line, Lines, parse_unsigned, quoted};
use crate::tensor::element::ElementValue;
use crate::{Buffer, Complex, Result};

pub struct Piece {
    /// Those of each entry in turn.
    pub coordinates: Vec<u64>,
    pub values: Buffer<'static>,
    pub lines: usize,
}

impl Piece {
    /// It is an error if there are more entries than there is `room` for.
    pub fn parse(lines: Lines, layout: &Layout, room: Option<usize>) -> Result<Piece> {
        let parse = |scalar| for_number!(scalar, T => parse_as::<T>(lines.clone(), layout, room));
        match parse(layout.usual) {
            usual if layout.value_fields != 1 => usual,
            Ok(piece) => {
                let exact = piece.values.as_slice().and_then(|floats| exact_integers(lines.rest, floats));
                Ok(Piece { values: exact.unwrap_or(piece.values), ..piece })
            }
            Err(error) => type_as_spelled(lines.rest, layout.usual).map_or(Err(error), parse),
        }
    }
}

fn parse_as<T: Number>(mut lines: Lines, layout: &Layout, room: Option<usize>) -> Result<Piece> {
    let (guess, rank, first_line) = (lines.rest.len() / 16, layout.shape.len(), lines.number);
    let (mut coordinates, mut values) = (Vec::with_capacity(guess * rank), Vec::with_capacity(guess));
    loop {
        while room != Some(values.len())
            && let Some((value, rest)) = layout.plain_line::<T>(lines.rest, &mut coordinates)
        {
            values.push(value);
            lines = Lines { rest, number: lines.number + 1 };
        }
        coordinates.truncate(values.len() * rank);
        let Some(line) = lines.next_data() else {
            return Ok(Piece { coordinates, values: Buffer::from_vec(values), lines: lines.number - first_line });
        };
        if let Some(count) = layout.count.filter(|_| room == Some(values.len())) {
            return Err(line.error(format!("there are more entries than the {count} that the header declares")));
        }
        values.push(layout.any_line(line, &mut coordinates)?);
    }
}

#[inline(always)]
fn after_spaces(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] = text {
        text = rest;
    }
    text
}

/// What `parse` finds at the start of `text`, if that is a whole field. The text moves on to the next.
#[inline(always)]
fn field<T>(text: &mut &[u8], parse: impl Fn(&[u8]) -> Option<(T, usize)>) -> Option<T> {
    let (value, length) = parse(text)?;
    text.get(length).filter(|next| next.is_ascii_whitespace())?;
    *text = after_spaces(&text[length..]);
    Some(value)
}

impl Layout<'_> {
    #[inline(always)]
    fn in_range(&self, coordinate: u64, size: usize) -> Option<u64> {
        Some(coordinate.wrapping_sub(self.base.unwrap_or(0)))
            .filter(|&own| own < size as u64 + u64::from(self.base.is_none()))
    }

    /// The value and the text after the first line, if that is an entry as programs write them. It only saves time: any other
    /// line, faulty or not, is left to [`Layout::any_line`].
    #[inline(always)]
    fn plain_line<'t, T: Number>(&self, text: &'t [u8], coordinates: &mut Vec<u64>) -> Option<(T, &'t [u8])> {
        let mut text = after_spaces(text);
        for &size in self.shape {
            coordinates.push(self.in_range(field(&mut text, digits)?, size)?);
        }
        let value = match self.value_fields {
            1 => field(&mut text, T::parse_start)?,
            0 => T::from_value(ElementValue::Integer(1)).filter(|_| !self.shape.is_empty())?,
            _ => T::from_value(ElementValue::Complex(Complex::new(
                field(&mut text, f64::parse_start)?,
                field(&mut text, f64::parse_start)?,
            )))?,
        };
        if let [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] = text { Some((value, rest)) } else { None }
    }

    fn any_line<T: Number>(&self, line: Line, coordinates: &mut Vec<u64>) -> Result<T> {
        let value = ["no value", "a value", "a real and an imaginary part"][self.value_fields];
        let malformed = || match self.shape.len() {
            0 => line.expected(format_args!("only {value}")),
            rank => line.expected(format_args!("{rank} coordinates and {value}")),
        };
        let mut fields = line.fields();
        for (dimension, &size) in self.shape.iter().enumerate() {
            coordinates.push(self.coordinate(line, fields.next().ok_or_else(malformed)?, dimension, size)?);
        }
        let value = match self.value_fields {
            0 => T::from_value(ElementValue::Integer(1)).unwrap_or_default(),
            count => line.next_value(&mut fields, count == 2).ok_or_else(malformed)??,
        };
        fields.next().map_or(Ok(value), |_| Err(malformed()))
    }

    /// NumPy's `savetxt` spells coordinates as floats.
    fn coordinate(&self, line: Line, field: &[u8], dimension: usize, size: usize) -> Result<u64> {
        let (number, first) = (parse_unsigned(field).or_else(|| u64::parse(field)), self.base.unwrap_or(1));
        let fault = match number {
            Some(number) if let Some(coordinate) = self.in_range(number, size) => return Ok(coordinate),
            Some(0) if first == 1 => "coordinates start at 1; if this file is 0-based, give `--index-base 0`".into(),
            _ => format!("dimension {dimension} takes the integers {first} to {}", size as i64 + first as i64 - 1),
        };
        Err(line.error(format!("coordinate {} is out of range: {fault}", quoted(field))))
    }
}
