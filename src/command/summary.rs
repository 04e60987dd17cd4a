//! Tensors, described for people.

use std::path::Path;

use sparsec_dialects::{Encoding, Scalar};
use sparsec_runtime::{Result, Tensor};

/// A result with no more elements than this is printed whole.
const MAX_PRINTED: usize = 64;

pub fn describe_result(name: &str, tensor: &Tensor) -> String {
    let is_small = tensor.shape().len() <= 2 && (1.0..=MAX_PRINTED as f64).contains(&points(tensor));
    let whole =
        is_small.then(|| tensor.convert(tensor.element(), &Encoding::dense(tensor.shape().len())).ok()).flatten();
    format!("{name}: {}\n{}", heading(tensor), whole.map_or_else(|| statistics(tensor), |dense| rows(&dense)))
}

pub fn describe_file(path: &Path, tensor: &Tensor) -> Result<String> {
    let mut text = format!("{}: {}\n{}", path.display(), heading(tensor), statistics(tensor));
    if let ([rows @ (1..), _], false) = (tensor.shape(), tensor.encoding().is_dense()) {
        let mut entry_rows = tensor.entries()?.coordinates.swap_remove(0);
        entry_rows.sort_unstable();
        let lengths = entry_rows.chunk_by(|a, b| a == b).map(<[u64]>::len);
        let (filled, longest) = lengths.fold((0, 0), |(filled, longest), length| (filled + 1, longest.max(length)));
        text += &format!(
            "  entries in a row: mean {:.1}, max {longest}; {} empty rows\n",
            tensor.stored() as f64 / *rows as f64,
            rows - filled
        );
    }
    Ok(text)
}

fn points(tensor: &Tensor) -> f64 {
    tensor.shape().iter().map(|&size| size as f64).product()
}

fn heading(tensor: &Tensor) -> String {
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

fn values<'t>(tensor: &'t Tensor) -> Box<dyn Iterator<Item = f64> + 't> {
    let values = tensor.values();
    match tensor.element() {
        Scalar::F32 => Box::new(values.as_slice::<f32>().into_iter().flatten().map(|&value| value.into())),
        Scalar::I32 => Box::new(values.as_slice::<i32>().into_iter().flatten().map(|&value| value.into())),
        Scalar::I64 => Box::new(values.as_slice::<i64>().into_iter().flatten().map(|&value| value as f64)),
        _ => Box::new(values.as_slice::<f64>().into_iter().flatten().copied()),
    }
}

fn statistics(tensor: &Tensor) -> String {
    if tensor.stored() == 0 {
        return String::new();
    }
    let (mut min, mut max, mut sum, mut zeros, mut not_finite) = (f64::NAN, f64::NAN, 0.0, 0usize, 0usize);
    for value in values(tensor) {
        (min, max, sum) = (min.min(value), max.max(value), sum + value);
        zeros += usize::from(value == 0.0);
        not_finite += usize::from(!value.is_finite());
    }
    let counts = [(zeros, "zero"), (not_finite, "not finite")]
        .map(|(count, what)| if count > 0 { format!(", {count} {what}") } else { String::new() });
    format!("  values: min {}, max {}, sum {}{}\n", rounded(min, 6), rounded(max, 6), rounded(sum, 6), counts.concat())
}

fn rows(dense: &Tensor) -> String {
    let cells: Vec<String> = values(dense).map(|value| rounded(value, 6)).collect();
    let width = cells.iter().map(String::len).max().unwrap_or(0);
    let row = |row: &[String]| row.iter().map(|cell| format!("  {cell:>width$}")).collect::<String>() + "\n";
    cells.chunks(dense.shape().last().copied().unwrap_or(1)).map(row).collect()
}

/// `value` to this many significant digits, with an exponent only where it is very large or small.
fn rounded(value: f64, digits: usize) -> String {
    let value: f64 = format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    if value == 0.0 || (1e-5..1e12).contains(&value.abs()) { value.to_string() } else { format!("{value:e}") }
}
