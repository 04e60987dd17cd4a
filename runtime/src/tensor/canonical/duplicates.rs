//! Sums the values of duplicate entries, which are entries with the same coordinates.
//!
//! Integers are summed exactly, and floats by compensated summation in `f64`. So a sum is rounded about once, however
//! many terms it has and however narrow its type is.

use sparsec_dialects::NumberKind;

use crate::tensor::buffer::BufferMut;
use crate::tensor::buffer::element::{ElementValue, NumericElement};
use crate::{Buffer, Complex, Error, Result, for_element};

/// Sums each run of `values` into one value. `starts` is true for the first value of each run.
///
/// A sum that the type cannot hold is an error. For its message, `locate` gives the coordinates of the value at a
/// position.
pub fn sum_runs(values: &Buffer, starts: &[bool], locate: &dyn Fn(usize) -> Vec<u64>) -> Result<Buffer<'static>> {
    let (element, runs) = (values.scalar(), || starts.chunk_by(|_, &starts| !starts).map(<[bool]>::len));
    let too_large = |position: usize, sum: ElementValue| {
        let at = locate(position);
        Error::data(format!(
            "the entries at {at:?}, counting from 0, sum to {sum}, which does not fit {element}; \
             give the values a wider type"
        ))
    };
    for_element!(element, T => {
        let (values, mut sums, mut position) = (values.typed::<T>(), BufferMut::<T>::zeroed(runs().count())?, 0);
        for (slot, length) in sums.iter_mut().zip(runs()) {
            *slot = match &values[position..][..length] {
                &[only] => only,
                run => {
                    let sum = sum(run);
                    T::from_value(sum).ok_or_else(|| too_large(position, sum))?
                }
            };
            position += length;
        }
        Ok(sums.freeze())
    })
}

/// The sum of one run. `bool`s are combined with `or`, as in NumPy.
fn sum<T: NumericElement>(run: &[T]) -> ElementValue {
    let terms = || run.iter().map(|term| term.to_value());
    let sum_part = |select: fn(Complex<f64>) -> f64| compensated_sum(terms().map(|term| select(term.to_complex())));
    match T::SCALAR.kind() {
        NumberKind::Bool => ElementValue::Integer(run.iter().any(|&term| term != T::default()).into()),
        NumberKind::Integer => ElementValue::Integer(terms().filter_map(ElementValue::to_integer).sum()),
        NumberKind::Float => ElementValue::Real(sum_part(|term| term.re)),
        NumberKind::Complex => ElementValue::Complex(Complex::new(sum_part(|term| term.re), sum_part(|term| term.im))),
    }
}

/// Neumaier's summation.
fn compensated_sum(terms: impl Iterator<Item = f64>) -> f64 {
    let (mut sum, mut compensation) = (-0.0f64, 0.0);
    for term in terms {
        let (larger, smaller) = if sum.abs() >= term.abs() { (sum, term) } else { (term, sum) };
        sum += term;
        compensation += (larger - sum) + smaller;
    }
    // The compensation is skipped for an infinite sum, where it is NaN, and where it is 0, since adding 0 would turn -0
    // into 0.
    if sum.is_finite() && compensation != 0.0 { sum + compensation } else { sum }
}
