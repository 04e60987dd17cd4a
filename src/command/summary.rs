//! Tensors, described for people.

use sparsec_dialects::{Encoding, NumberKind, Scalar};
use sparsec_runtime::{Complex, ElementValue, Tensor};

/// A result with no more elements than this is printed whole.
const MAX_PRINTED: usize = 64;

pub fn describe_result(name: &str, tensor: &Tensor) -> String {
    let is_small = tensor.shape().len() <= 2 && (1.0..=MAX_PRINTED as f64).contains(&points(tensor));
    let whole =
        is_small.then(|| tensor.convert(tensor.element(), &Encoding::dense(tensor.shape().len())).ok()).flatten();
    format!("{name}: {}\n{}", heading(tensor), whole.map_or_else(|| statistics(tensor), |dense| rows(&dense)))
}

pub fn points(tensor: &Tensor) -> f64 {
    tensor.shape().iter().map(|&size| size as f64).product()
}

pub fn heading(tensor: &Tensor) -> String {
    let (element, encoding) = (tensor.element(), tensor.encoding().without_widths());
    match tensor.shape() {
        [] => element.to_string(),
        shape if encoding.is_row_major() => format!("{element}{shape:?}"),
        shape if encoding.is_dense() => format!("{element}{shape:?} {encoding}"),
        shape => format!(
            "{element}{shape:?} {encoding}, {} stored, density {}",
            tensor.stored(),
            rounded(tensor.stored() as f64 / points(tensor).max(1.0), 3)
        ),
    }
}

pub fn statistics(tensor: &Tensor) -> String {
    let is_complex = tensor.element().kind() == NumberKind::Complex;
    let (mut min, mut max, mut sum) = (f64::INFINITY, f64::NEG_INFINITY, Complex::ZERO);
    let (mut count, mut zeros, mut not_finite) = (0usize, 0usize, 0usize);
    tensor.for_each_value(|value| {
        let value = value.to_complex();
        let ordered = if is_complex { value.norm() } else { value.re };
        (min, max) = (if ordered < min { ordered } else { min }, if ordered > max { ordered } else { max });
        (sum, count) = (sum + value, count + 1);
        zeros += usize::from(ordered == 0.0);
        not_finite += usize::from(!value.is_finite());
    });
    if count == 0 {
        return String::new();
    }
    let [min, max] = if min > max { [f64::NAN; 2] } else { [min, max] };
    let counts = [(zeros, "zero"), (not_finite, "not finite")]
        .map(|(count, what)| if count > 0 { format!(", {count} {what}") } else { String::new() });
    let (abs, sum) = if is_complex { (" abs", ElementValue::Complex(sum)) } else { ("", ElementValue::Real(sum.re)) };
    format!(
        "  values: min{abs} {}, max{abs} {}, sum {}{}\n",
        rounded(min, 6),
        rounded(max, 6),
        cell(sum),
        counts.concat()
    )
}

fn cell(value: ElementValue) -> String {
    match value {
        ElementValue::Integer(value) => value.to_string(),
        ElementValue::Real(value) => rounded(value, 6),
        ElementValue::Complex(Complex { re, im }) => {
            format!("{}{}{}j", rounded(re, 6), if im < 0.0 { '-' } else { '+' }, rounded(im.abs(), 6))
        }
    }
}

fn rows(dense: &Tensor) -> String {
    let text = |place| match dense.values().value(place) {
        value if dense.element() == Scalar::Bool => (value == ElementValue::Integer(1)).to_string(),
        value => cell(value),
    };
    let cells: Vec<String> = (0..dense.values().len()).map(text).collect();
    let width = cells.iter().map(String::len).max().unwrap_or(0);
    let row = |row: &[String]| row.iter().map(|cell| format!("  {cell:>width$}")).collect::<String>() + "\n";
    cells.chunks(dense.shape().last().copied().unwrap_or(1)).map(row).collect()
}

/// `value` to this many significant digits, with an exponent only where it is very large or small.
pub fn rounded(value: f64, digits: usize) -> String {
    let short: f64 = format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    // Zeros in place of dropped digits would look exact.
    let end = if short == value { 1e12 } else { 10f64.powi(digits.max(3) as i32) };
    if short == 0.0 || (1e-5..end).contains(&short.abs()) { short.to_string() } else { format!("{short:e}") }
}
