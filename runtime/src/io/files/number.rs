//! Parses and prints the numbers in text files. Parsing dominates the time to read a large file, so the common
//! spellings have fast paths.

use std::io::{self, Write};

use smallvec::SmallVec;
use sparsec_dialects::Scalar;

use crate::tensor::buffer::element::{ElementValue, NumericElement};
use crate::{Buffer, Complex, Tensor};

/// 2^53. From this magnitude up, an `f64` cannot represent every integer.
pub const INEXACT_INTEGERS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Evaluates `$body` with `$T` as the Rust type of `$scalar`, which must be one of the [`TextNumber`] types.
macro_rules! for_number {
    ($scalar:expr, $T:ident => $body:expr) => {
        $crate::for_scalar!($scalar, [
            Bool: bool, I64: i64, U64: u64, F64: f64, C128: $crate::Complex<f64>
        ], $T => $body)
    };
}
pub(super) use for_number;

/// An element type that text is parsed into: the widest of each kind.
pub trait TextNumber: NumericElement {
    /// What an error says that a field should have been.
    const DESCRIPTION: &str;

    /// Parses a whole field, in any accepted spelling.
    fn parse(field: &[u8]) -> Option<Self>;

    /// The fast path: the number at the start of `text` and its length in bytes, or `None` if it has an uncommon
    /// spelling. Where this gives a number, [`TextNumber::parse`] gives the same one.
    fn parse_prefix(_text: &[u8]) -> Option<(Self, usize)> {
        None
    }
}

impl TextNumber for f64 {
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
    fn parse_prefix(text: &[u8]) -> Option<(f64, usize)> {
        fast_float2::parse_partial(text).ok().filter(|(value, _): &(f64, _)| value.is_finite())
    }
}

/// Parses the decimal digits at the start of `text`. Returns their value and their count, or `None` if there are none,
/// or more than 18, which could overflow.
#[inline(always)]
pub fn parse_digits(text: &[u8]) -> Option<(u64, usize)> {
    if let Some(found) = text.first_chunk().and_then(parse_few_digits) {
        return Some(found);
    }
    let (mut value, mut length) = (0u64, 0);
    while let Some(digit @ 0..10) = text.get(length).map(|byte| byte.wrapping_sub(b'0')) {
        (value, length) = (value.wrapping_mul(10).wrapping_add(digit.into()), length + 1);
    }
    (1..=18).contains(&length).then_some((value, length))
}

/// Parses one to seven leading digits at once, as bytes of a 64-bit word, with no branch on their count. Returns their
/// value and their count.
#[inline(always)]
fn parse_few_digits(text: &[u8; 8]) -> Option<(u64, usize)> {
    const EACH_BYTE: u64 = u64::MAX / 255;
    // After the XOR a digit's byte is 0 to 9. Any other byte has a bit in its high nibble, at once or after adding 6.
    let word = u64::from_le_bytes(*text) ^ (0x30 * EACH_BYTE);
    let length = ((word | word.wrapping_add(6 * EACH_BYTE)) & (0xf0 * EACH_BYTE)).trailing_zeros() as usize / 8;
    (1..8).contains(&length).then(|| {
        // Each multiplication joins neighbours: digits into pairs, pairs into fours, and fours into the result.
        let pairs = ((word << (64 - 8 * length)).wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        (fours.wrapping_mul(10_000 << 32 | 1) >> 32, length)
    })
}

/// Parses an integer that fits `T`. A float such as `4.0` is accepted if it is small enough to be exact.
fn parse_integer<T: NumericElement>(field: &[u8]) -> Option<T> {
    let spelled_as_float = || f64::parse(field).filter(|value| value.abs() < INEXACT_INTEGERS).map(ElementValue::Real);
    T::from_value(str::from_utf8(field).ok()?.parse().ok().map(ElementValue::Integer).or_else(spelled_as_float)?)
}

impl TextNumber for i64 {
    const DESCRIPTION: &str = "an integer that fits i64";

    fn parse(field: &[u8]) -> Option<i64> {
        parse_integer(field)
    }

    #[inline(always)]
    fn parse_prefix(text: &[u8]) -> Option<(i64, usize)> {
        let sign = usize::from(text.first() == Some(&b'-'));
        let (magnitude, length) = parse_digits(&text[sign..])?;
        Some((if sign == 1 { -(magnitude as i64) } else { magnitude as i64 }, sign + length))
    }
}

impl TextNumber for u64 {
    const DESCRIPTION: &str = "an integer that fits u64";

    fn parse(field: &[u8]) -> Option<u64> {
        parse_integer(field)
    }
}

impl TextNumber for bool {
    const DESCRIPTION: &str = "true or false";

    fn parse(field: &[u8]) -> Option<bool> {
        let is = |word: &[u8]| field.eq_ignore_ascii_case(word);
        if is(b"true") || is(b"false") { Some(is(b"true")) } else { parse_integer(field) }
    }
}

impl TextNumber for Complex<f64> {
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

/// Parses a number, `true` or `false` into a tensor of rank 0 whose element type holds it exactly. Returns `None` for
/// any other text.
pub fn parse_scalar(text: &str) -> Option<Tensor<'static>> {
    // `-0` is read as a float, since an integer would lose its sign.
    let is_integer = text.parse::<i128>().is_ok_and(|value| value != 0 || !text.starts_with('-'));
    let types = [Scalar::I64, Scalar::U64, Scalar::F64, Scalar::Bool, Scalar::C128];
    let parse =
        |&scalar| for_number!(scalar, T => T::parse(text.as_bytes()).map(|value| Buffer::from_vec(vec![value])));
    Tensor::dense(&[], types[if is_integer { 0 } else { 2 }..].iter().find_map(parse)?).ok()
}

/// Writes the shortest text that reads back exactly: as an `f64` if it `is_double`, and otherwise as an `f32`.
pub fn write_real(out: &mut impl Write, value: f64, is_double: bool) -> io::Result<()> {
    if !is_double {
        let mut text = SmallVec::<[u8; 32]>::new();
        write!(text, "{:?}", value as f32)?;
        // Most readers parse an `f64` and then narrow it. That rounds twice, and changes a few `f32` values, which are
        // therefore written with all the digits of an `f64`.
        if f64::parse(&text).is_some_and(|back| back as f32 == value as f32) {
            return out.write_all(&text);
        }
    }
    write!(out, "{value:?}")
}
