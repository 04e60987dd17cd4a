//! Sums the values of entries that share their coordinates.
//!
//! Integers are summed exactly, and floats in `f64` with the rounding error of each addition carried along. So a sum is rounded
//! about once, however many terms it has and however narrow its type is.

use sparsec_dialects::NumberKind;

use crate::memory::buffer::BufferMut;
use crate::tensor::element::{ElementValue, NumericElement};
use crate::{Buffer, Complex, Error, Result, for_element};

/// Sums each run of `values` into one. `starts` says which values start a run, as the first does.
///
/// A sum that the type cannot hold is an error, for which `locate` gives the coordinates of the value at a place.
pub fn sum_runs(values: &Buffer, starts: &[bool], locate: &dyn Fn(usize) -> Vec<u64>) -> Result<Buffer<'static>> {
    let (element, runs) = (values.scalar(), || starts.chunk_by(|_, &starts| !starts).map(<[bool]>::len));
    let too_large = |place: usize, sum: ElementValue| {
        let at = locate(place);
        Error::data(format!(
            "the entries at {at:?}, counting from 0, sum to {sum}, which does not fit {element}; give the values a wider type"
        ))
    };
    for_element!(element, T => {
        let (values, mut sums, mut place) = (values.typed::<T>(), BufferMut::<T>::zeroed(runs().count())?, 0);
        for (slot, length) in sums.iter_mut().zip(runs()) {
            *slot = match &values[place..][..length] {
                &[only] => only,
                run => {
                    let sum = sum(run);
                    T::from_value(sum).ok_or_else(|| too_large(place, sum))?
                }
            };
            place += length;
        }
        Ok(sums.freeze())
    })
}

/// `bool`s are joined by `or`, as in NumPy.
fn sum<T: NumericElement>(run: &[T]) -> ElementValue {
    let terms = || run.iter().map(|term| term.to_value());
    let part = |of: fn(Complex<f64>) -> f64| compensated_sum(terms().map(|term| of(term.to_complex())));
    match T::SCALAR.kind() {
        NumberKind::Bool => ElementValue::Integer(run.iter().any(|&term| term != T::default()).into()),
        NumberKind::Integer => ElementValue::Integer(terms().filter_map(ElementValue::to_integer).sum()),
        NumberKind::Float => ElementValue::Real(part(|term| term.re)),
        NumberKind::Complex => ElementValue::Complex(Complex::new(part(|term| term.re), part(|term| term.im))),
    }
}

/// Neumaier's summation.
fn compensated_sum(terms: impl Iterator<Item = f64>) -> f64 {
    let (mut sum, mut lost) = (-0.0f64, 0.0);
    for term in terms {
        let (larger, smaller) = if sum.abs() >= term.abs() { (sum, term) } else { (term, sum) };
        sum += term;
        lost += (larger - sum) + smaller;
    }
    // An infinite sum makes `lost` NaN, and adding a 0 would turn -0 into 0.
    if sum.is_finite() && lost != 0.0 { sum + lost } else { sum }
}
