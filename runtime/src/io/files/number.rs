//! Numbers in text, and the element type that a file's spelling calls for.

use std::io::{self, Write};

use smallvec::SmallVec;
use sparsec_dialects::Scalar;

use super::text::Lines;
use crate::tensor::element::{ElementValue, NumericElement};
use crate::{Buffer, Complex, Tensor};

/// From here up, an `f64` no longer tells all integers apart.
const INEXACT_INTEGERS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Evaluates `$body` with `$T` as the Rust type of `$scalar`, which is one that text is read into.
macro_rules! for_number {
    ($scalar:expr, $T:ident => $body:expr) => {
        $crate::for_scalar!($scalar, [
            Bool: bool, I64: i64, U64: u64, F64: f64, C128: $crate::Complex<f64>
        ], $T => $body)
    };
}
pub(super) use for_number;

/// A type that text is read into.
pub trait Number: NumericElement {
    const DESCRIPTION: &str;

    fn parse(field: &[u8]) -> Option<Self>;

    /// The number that `text` starts with and its length, if it has the usual spelling. [`Number::parse`] gives the same.
    fn parse_start(_text: &[u8]) -> Option<(Self, usize)> {
        None
    }
}

impl Number for f64 {
    const DESCRIPTION: &str = "a number that fits f64";

    fn parse(field: &[u8]) -> Option<f64> {
        let value: f64 = fast_float2::parse(field).ok().or_else(|| {
            let from_fortran = |&byte| if matches!(byte, b'd' | b'D') { b'e' } else { byte };
            fast_float2::parse(field.iter().map(from_fortran).collect::<SmallVec<[u8; 32]>>()).ok()
        })?;
        let overflowed = value.is_infinite() && field.iter().any(u8::is_ascii_digit);
        (!overflowed).then_some(value)
    }

    #[inline(always)]
    fn parse_start(text: &[u8]) -> Option<(f64, usize)> {
        fast_float2::parse_partial(text).ok().filter(|(value, _): &(f64, _)| value.is_finite())
    }
}

/// The digits that `text` starts with and how many they are, unless they could overflow.
#[inline(always)]
pub fn digits(text: &[u8]) -> Option<(u64, usize)> {
    if let Some(found) = text.first_chunk().and_then(few_digits) {
        return Some(found);
    }
    let (mut value, mut length) = (0u64, 0);
    while let Some(digit @ 0..10) = text.get(length).map(|byte| byte.wrapping_sub(b'0')) {
        (value, length) = (value.wrapping_mul(10).wrapping_add(digit.into()), length + 1);
    }
    (1..=18).contains(&length).then_some((value, length))
}

/// The same for one to seven digits, with no branch on their count.
#[inline(always)]
fn few_digits(text: &[u8; 8]) -> Option<(u64, usize)> {
    const EACH: u64 = u64::MAX / 255;
    let word = u64::from_le_bytes(*text) ^ (0x30 * EACH);
    let length = ((word | word.wrapping_add(6 * EACH)) & (0xf0 * EACH)).trailing_zeros() as usize / 8;
    (1..8).contains(&length).then(|| {
        // Neighbours are joined into pairs, fours and an eight.
        let pairs = ((word << (64 - 8 * length)).wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        (fours.wrapping_mul(10_000 << 32 | 1) >> 32, length)
    })
}

fn parse_integer<T: NumericElement>(field: &[u8]) -> Option<T> {
    let spelled_as_float = || f64::parse(field).filter(|value| value.abs() < INEXACT_INTEGERS).map(ElementValue::Real);
    T::from_value(str::from_utf8(field).ok()?.parse().ok().map(ElementValue::Integer).or_else(spelled_as_float)?)
}

impl Number for i64 {
    const DESCRIPTION: &str = "an integer that fits i64";

    fn parse(field: &[u8]) -> Option<i64> {
        parse_integer(field)
    }

    #[inline(always)]
    fn parse_start(text: &[u8]) -> Option<(i64, usize)> {
        let sign = usize::from(text.first() == Some(&b'-'));
        let (size, length) = digits(&text[sign..])?;
        Some((if sign == 1 { -(size as i64) } else { size as i64 }, sign + length))
    }
}

impl Number for u64 {
    const DESCRIPTION: &str = "an integer that fits u64";

    fn parse(field: &[u8]) -> Option<u64> {
        parse_integer(field)
    }
}

impl Number for bool {
    const DESCRIPTION: &str = "true or false";

    fn parse(field: &[u8]) -> Option<bool> {
        let is = |word: &[u8]| field.eq_ignore_ascii_case(word);
        if is(b"true") || is(b"false") { Some(is(b"true")) } else { parse_integer(field) }
    }
}

impl Number for Complex<f64> {
    const DESCRIPTION: &str = "a complex number such as 1+2j";

    /// Reads Python's forms: `1`, `2j`, `1+2j` and `(1+2j)`.
    fn parse(field: &[u8]) -> Option<Self> {
        let field = if let [b'(', inner @ .., b')'] = field { inner } else { field };
        let [parts @ .., b'j' | b'J' | b'i'] = field else { return f64::parse(field).map(Complex::from) };
        let starts_part = |pair: &[u8]| matches!(pair, [before, b'+' | b'-'] if !b"eEdD".contains(before));
        match parts.windows(2).rposition(starts_part) {
            Some(last) => Some(Complex::new(f64::parse(&parts[..=last])?, f64::parse(&parts[last + 1..])?)),
            None => Some(Complex::new(0.0, f64::parse(parts)?)),
        }
    }
}

/// A number, or `true` or `false`, as a tensor of rank 0 that holds it exactly. `None` if it is neither.
pub fn parse_scalar(text: &str) -> Option<Tensor<'static>> {
    // `-0` is no integer, which would lose its sign.
    let is_integer = text.parse::<i128>().is_ok_and(|value| value != 0 || !text.starts_with('-'));
    let types = [Scalar::I64, Scalar::U64, Scalar::F64, Scalar::Bool, Scalar::C128];
    let parse =
        |&scalar| for_number!(scalar, T => T::parse(text.as_bytes()).map(|value| Buffer::from_vec(vec![value])));
    Tensor::dense(&[], types[if is_integer { 0 } else { 2 }..].iter().find_map(parse)?).ok()
}

/// The values that end the lines of `text`.
fn last_fields(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    Lines::new(text).without_comments().filter_map(|line| line.fields().last())
}

/// The type that the first value of `text` that is not `usual` calls for, if any does.
pub fn type_as_spelled(text: &[u8], usual: Scalar) -> Option<Scalar> {
    let parses = |scalar, field| for_number!(scalar, T => T::parse(field).is_some());
    let unusual = last_fields(text).find(|field| !parses(usual, field))?;
    let others = if usual == Scalar::I64 { [Scalar::U64, Scalar::Bool] } else { [Scalar::Bool, Scalar::C128] };
    others.into_iter().find(|&other| parses(other, unusual))
}

/// The values of `text` as integers, if they all are, and one of them has lost a digit among the `floats`.
pub fn exact_integers(text: &[u8], floats: &[f64]) -> Option<Buffer<'static>> {
    floats.iter().find(|value| value.abs() >= INEXACT_INTEGERS)?;
    let exact = |(field, &float): (&[u8], &f64)| {
        let integer = str::from_utf8(field).ok().and_then(|field| field.parse().ok());
        integer.filter(|&own: &i128| own != float as i128).map_or(ElementValue::Real(float), ElementValue::Integer)
    };
    let values = Vec::from_iter(last_fields(text).zip(floats).map(exact));
    values.iter().find(|value| matches!(value, ElementValue::Integer(_)))?;
    [Scalar::I64, Scalar::U64].into_iter().find_map(|scalar| {
        for_number!(scalar, T => values.iter().map(|&value| T::from_value(value)).collect::<Option<_>>().map(Buffer::from_vec))
    })
}

/// Writes the shortest text that reads back exactly: as an `f64` if it `is_double`, and otherwise as an `f32`.
pub fn write_real(out: &mut impl Write, value: f64, is_double: bool) -> io::Result<()> {
    if !is_double {
        let mut text = SmallVec::<[u8; 32]>::new();
        write!(text, "{:?}", value as f32)?;
        // Most readers parse an `f64` and narrow it, and the shortest text of a rare `f32` then rounds twice.
        if f64::parse(&text).is_some_and(|back| back as f32 == value as f32) {
            return out.write_all(&text);
        }
    }
    write!(out, "{value:?}")
}
