//! Chooses another element type for a block whose values do not fit the default one.
//!
//! A `.tns` file declares no type, so its values are first parsed as `f64`. They may turn out to be booleans, complex
//! numbers, or integers too large for `f64` to hold exactly. Likewise, an `integer` Matrix Market file may need `u64`.

use sparsec_dialects::Scalar;

use crate::Buffer;
use crate::io::files::number::{INEXACT_INTEGERS, TextNumber, for_number};
use crate::io::files::text::Lines;
use crate::tensor::buffer::element::{ElementValue, NumericElement};

/// The last field of each line of `text`, which is the entry's value.
fn last_fields(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    Lines::new(text).without_comments().filter_map(|line| line.fields().last())
}

/// Finds the first value in `text` that does not parse as `default_type`, and returns a type that it does parse as.
/// Returns `None` if there is no such value or no such type.
pub fn type_as_spelled(text: &[u8], default_type: Scalar) -> Option<Scalar> {
    let parses = |scalar, field| for_number!(scalar, T => T::parse(field).is_some());
    let misfit = last_fields(text).find(|field| !parses(default_type, field))?;
    let others = if default_type == Scalar::I64 { [Scalar::U64, Scalar::Bool] } else { [Scalar::Bool, Scalar::C128] };
    others.into_iter().find(|&other| parses(other, misfit))
}

/// Recovers integers that were rounded when the values of `text` were parsed as `floats`. Returns all the values as
/// `i64` or `u64`, or `None` if none was rounded, or if they do not all fit one of those types.
pub fn exact_integers(text: &[u8], floats: &[f64]) -> Option<Buffer<'static>> {
    floats.iter().find(|value| value.abs() >= INEXACT_INTEGERS)?;
    let exact = |(field, &float): (&[u8], &f64)| {
        let integer = str::from_utf8(field).ok().and_then(|field| field.parse().ok());
        integer
            .filter(|&integer: &i128| integer != float as i128)
            .map_or(ElementValue::Real(float), ElementValue::Integer)
    };
    let values = Vec::from_iter(last_fields(text).zip(floats).map(exact));
    values.iter().find(|value| matches!(value, ElementValue::Integer(_)))?;
    [Scalar::I64, Scalar::U64].into_iter().find_map(|scalar| {
        for_number!(scalar, T => values.iter().map(|&value| T::from_value(value)).collect::<Option<_>>().map(Buffer::from_vec))
    })
}
