//! `info`: describes the tensor in a file, and suggests a format for it, so that users can choose how to declare it.

use std::thread;

use bytesize::ByteSize;
use sparsec_dialects::Encoding;
use sparsec_runtime::Tensor;
use sparsec_runtime::analysis::{MatrixStructure, PatternStatistics, SymmetryKind};
use sparsec_runtime::io::files;

use super::error::CommandResult;
use super::summary::{element_count, format_significant, heading, value_statistics};
use super::tensor_options::InfoOptions;

pub fn info(InfoOptions { file, reading }: &InfoOptions) -> CommandResult<String> {
    if let Some(tensors) = files::contents(file)? {
        let lines: String = tensors.iter().map(|[name, ty]| format!("  {}: {ty}\n", name.escape_debug())).collect();
        return Ok(format!("{}: {} tensors; add :NAME to describe one\n{lines}", file.display(), tensors.len()));
    }
    let tensor = reading.read(file)?;
    // The values and the pattern are analysed in parallel, if a second thread can be started.
    let (values, pattern) = thread::scope(|scope| {
        let values = thread::Builder::new().spawn_scoped(scope, || value_statistics(&tensor)).ok();
        let pattern = PatternStatistics::of(&tensor);
        (values.and_then(|handle| handle.join().ok()).unwrap_or_else(|| value_statistics(&tensor)), pattern)
    });
    let pattern = pattern.map_err(|error| error.at(file.display()))?.map(|pattern| describe(&tensor, &pattern));
    Ok(format!("{}: {}\n{values}{}", file.display(), heading(&tensor), pattern.unwrap_or_default()))
}

/// Formats `part / whole` as a percentage. Just under 100% gets more digits, so that it does not look exact.
fn percent(part: f64, whole: f64) -> String {
    format!("{}%", format_significant(100.0 * part / whole, if part < whole && part > 0.99 * whole { 4 } else { 2 }))
}

/// Describes the pattern, and lists the bytes that the tensor would take in each format.
fn describe(
    tensor: &Tensor,
    PatternStatistics { entries, structure, formats, suggestion: (suggested, reason) }: &PatternStatistics,
) -> String {
    let mut lines = Vec::new();
    if tensor.encoding().is_dense() {
        lines.push(format!(
            "non-zeros: {entries}, density {}",
            format_significant(*entries as f64 / element_count(tensor), 3)
        ));
    }
    lines.extend(
        structure
            .iter()
            .filter(|_| *entries > 0)
            .flat_map(|structure| describe_matrix(tensor.shape(), *entries as f64, structure)),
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

fn describe_matrix(shape: &[usize], entries: f64, structure: &MatrixStructure) -> [String; 4] {
    let MatrixStructure { shortest_row, longest_row, empty_rows, symmetry, blocks, diagonals, .. } = structure;
    let symmetry = match symmetry {
        Some(SymmetryKind::Symmetric) => "symmetric",
        Some(SymmetryKind::Hermitian) => "hermitian",
        Some(SymmetryKind::Skew) => "skew-symmetric",
        Some(SymmetryKind::Pattern) => "of the pattern, but not of the values",
        None => "none",
    };
    let block_densities = blocks
        .map(|(side, count)| format!("{side}x{side} {}", percent(entries, count as f64 * f64::from(side * side))));
    let mean = entries / shape[0] as f64;
    [
        format!("entries in a row: min {shortest_row}, mean {mean:.1}, max {longest_row}; {empty_rows} empty rows"),
        format!("symmetry: {symmetry}"),
        format!("block fill: {}", block_densities.join(", ")),
        format!(
            "diagonals: {diagonals}, which as dia would be {} full",
            percent(entries, *diagonals as f64 * shape[1] as f64)
        ),
    ]
}
