//! Describes tensors in a few lines of text, for `run` and `info` to print.

use sparsec_dialects::{Encoding, NumberKind, Scalar};
use sparsec_runtime::{Complex, ElementValue, Tensor};

/// A result with no more elements than this is printed whole.
const MAX_PRINTED: usize = 64;

/// Describes a result by its type, and then by all its elements if it is small, or else by statistics of its values.
pub fn describe_result(name: &str, tensor: &Tensor) -> String {
    let is_small = tensor.shape().len() <= 2 && (1.0..=MAX_PRINTED as f64).contains(&element_count(tensor));
    let dense =
        is_small.then(|| tensor.convert(tensor.element(), &Encoding::dense(tensor.shape().len())).ok()).flatten();
    format!(
        "{name}: {}\n{}",
        heading(tensor),
        dense.map_or_else(|| value_statistics(tensor), |dense| format_rows(&dense))
    )
}

/// The product of the shape. It is a float because the product can overflow an integer for a sparse tensor.
pub fn element_count(tensor: &Tensor) -> f64 {
    tensor.shape().iter().map(|&size| size as f64).product()
}

/// The tensor's type and shape, and for a sparse tensor its format, entry count and density.
pub fn heading(tensor: &Tensor) -> String {
    let (element, encoding) = (tensor.element(), tensor.encoding().without_widths());
    match tensor.shape() {
        [] => element.to_string(),
        shape if encoding.is_row_major() => format!("{element}{shape:?}"),
        shape if encoding.is_dense() => format!("{element}{shape:?} {encoding}"),
        shape => format!(
            "{element}{shape:?} {encoding}, {} stored, density {}",
            tensor.stored(),
            format_significant(tensor.stored() as f64 / element_count(tensor).max(1.0), 3)
        ),
    }
}

/// One line with the minimum, maximum and sum of the stored values, or the empty string if there are none.
pub fn value_statistics(tensor: &Tensor) -> String {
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
        format_significant(min, 6),
        format_significant(max, 6),
        format_value(sum),
        counts.concat()
    )
}

fn format_value(value: ElementValue) -> String {
    match value {
        ElementValue::Integer(value) => value.to_string(),
        ElementValue::Real(value) => format_significant(value, 6),
        ElementValue::Complex(Complex { re, im }) => {
            format!(
                "{}{}{}j",
                format_significant(re, 6),
                if im < 0.0 { '-' } else { '+' },
                format_significant(im.abs(), 6)
            )
        }
    }
}

/// Formats a dense tensor of rank 2 or less as aligned rows.
fn format_rows(dense: &Tensor) -> String {
    let text = |position| match dense.values().value(position) {
        value if dense.element() == Scalar::Bool => (value == ElementValue::Integer(1)).to_string(),
        value => format_value(value),
    };
    let cells: Vec<String> = (0..dense.values().len()).map(text).collect();
    let width = cells.iter().map(String::len).max().unwrap_or(0);
    let row = |row: &[String]| row.iter().map(|cell| format!("  {cell:>width$}")).collect::<String>() + "\n";
    cells.chunks(dense.shape().last().copied().unwrap_or(1)).map(row).collect()
}

/// Formats `value` with this many significant digits, and with an exponent only if it is very large or very small.
pub fn format_significant(value: f64, digits: usize) -> String {
    let shortened: f64 = format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    // If digits were dropped, switch to an exponent sooner: 1234567 printed as 1230000 would look exact.
    let exponent_from = if shortened == value { 1e12 } else { 10f64.powi(digits.max(3) as i32) };
    if shortened == 0.0 || (1e-5..exponent_from).contains(&shortened.abs()) {
        shortened.to_string()
    } else {
        format!("{shortened:e}")
    }
}
