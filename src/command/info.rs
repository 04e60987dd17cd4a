//! `info`: what a file holds, and how it could be stored.

use std::thread;

use bytesize::ByteSize;
use sparsec_dialects::Encoding;
use sparsec_runtime::Tensor;
use sparsec_runtime::analysis::{Structure, Survey, Symmetry};
use sparsec_runtime::io::files;

use super::failure::Outcome;
use super::summary::{heading, points, rounded, statistics};
use super::tensor_options::InfoOptions;

pub fn info(InfoOptions { file, reading }: &InfoOptions) -> Outcome<String> {
    if let Some(tensors) = files::contents(file)? {
        let lines: String = tensors.iter().map(|[name, ty]| format!("  {}: {ty}\n", name.escape_debug())).collect();
        return Ok(format!("{}: {} tensors; add :NAME to describe one\n{lines}", file.display(), tensors.len()));
    }
    let tensor = reading.read(file)?;
    let (values, survey) = thread::scope(|scope| {
        let values = thread::Builder::new().spawn_scoped(scope, || statistics(&tensor)).ok();
        let survey = Survey::of(&tensor);
        (values.and_then(|own| own.join().ok()).unwrap_or_else(|| statistics(&tensor)), survey)
    });
    let survey = survey.map_err(|error| error.at(file.display()))?.map(|survey| describe(&tensor, &survey));
    Ok(format!("{}: {}\n{values}{}", file.display(), heading(&tensor), survey.unwrap_or_default()))
}

fn percent(part: f64, whole: f64) -> String {
    format!("{}%", rounded(100.0 * part / whole, if part < whole && part > 0.99 * whole { 4 } else { 2 }))
}

fn describe(
    tensor: &Tensor,
    Survey { entries, structure, formats, suggestion: (suggested, reason) }: &Survey,
) -> String {
    let mut lines = Vec::new();
    if tensor.encoding().is_dense() {
        lines.push(format!("non-zeros: {entries}, density {}", rounded(*entries as f64 / points(tensor), 3)));
    }
    lines.extend(
        structure.iter().filter(|_| *entries > 0).flat_map(|own| describe_matrix(tensor.shape(), *entries as f64, own)),
    );
    let size = |bytes: f64| match bytes < u64::MAX as f64 {
        true => ByteSize(bytes as u64).display().si().to_string(),
        false => format!("{bytes:.1e} B"),
    };
    let row = |(encoding, bytes): &(Encoding, f64)| format!("  {:12}{:>10}", encoding.to_string(), size(*bytes));
    lines.extend(["bytes in each format:".to_string()].into_iter().chain(formats.iter().map(row)));
    lines.push(format!("suggested format: {suggested}, since {reason}"));
    lines.iter().map(|line| format!("  {line}\n")).collect()
}

fn describe_matrix(shape: &[usize], entries: f64, structure: &Structure) -> [String; 4] {
    let Structure { shortest_row, longest_row, empty_rows, symmetry, blocks, diagonals, .. } = structure;
    let symmetry = match symmetry {
        Some(Symmetry::Symmetric) => "symmetric",
        Some(Symmetry::Hermitian) => "hermitian",
        Some(Symmetry::Skew) => "skew-symmetric",
        Some(Symmetry::Pattern) => "of the pattern, but not of the values",
        None => "none",
    };
    let fills = blocks
        .map(|(side, count)| format!("{side}x{side} {}", percent(entries, count as f64 * f64::from(side * side))));
    let mean = entries / shape[0] as f64;
    [
        format!("entries in a row: min {shortest_row}, mean {mean:.1}, max {longest_row}; {empty_rows} empty rows"),
        format!("symmetry: {symmetry}"),
        format!("block fill: {}", fills.join(", ")),
        format!(
            "diagonals: {diagonals}, which as dia would be {} full",
            percent(entries, *diagonals as f64 * shape[1] as f64)
        ),
    ]
}
