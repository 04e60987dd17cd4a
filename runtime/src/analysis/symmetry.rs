//! Whether a matrix mirrors itself across its main diagonal, found in one pass and without transposing it.

use crate::memory::fallible;
use crate::tensor::buffer::indices::{StoredIndex, for_index};
use crate::tensor::rows::RowEntries;
use crate::{ElementValue, Result};

/// How the value at `(i, j)` relates to the one at `(j, i)`, in a matrix that has both entries or neither.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SymmetryKind {
    Symmetric,
    Hermitian,
    Skew,
    /// The entries mirror each other, but their values do not.
    Pattern,
}

/// The symmetries of values, in order of preference where several hold.
const VALUE_SYMMETRIES: [SymmetryKind; 3] = [SymmetryKind::Symmetric, SymmetryKind::Hermitian, SymmetryKind::Skew];

/// Returns `None` if the matrix is not square, or as soon as an entry turns out to have no mirror image.
pub fn find_symmetry(rows: &RowEntries) -> Result<Option<SymmetryKind>> {
    if rows.shape[0] != rows.shape[1] {
        return Ok(None);
    }
    for_index!(rows.columns.scalar(), C => match_mirror_images(rows, rows.columns.typed::<C>()))
}

/// A walk over the entries in row-major order reaches the mirror images within any one row from left to right. So one
/// cursor for each row finds them all, with no search along a row.
fn match_mirror_images<C: StoredIndex>(rows: &RowEntries, columns: &[C]) -> Result<Option<SymmetryKind>> {
    let mut cursors = fallible::collect(rows.starts().iter().copied())?;
    let mut holds = [true; VALUE_SYMMETRIES.len()];
    for (row, entry) in rows.nonempty_rows().flat_map(|(row, entries)| entries.map(move |entry| (row, entry))) {
        let column = columns[entry].widen();
        let Some(mirror_row) = rows.row_index(column) else { return Ok(None) };
        let mirror = cursors[mirror_row];
        if mirror == rows.row(mirror_row).end || columns[mirror].widen() != row {
            return Ok(None);
        }
        if column <= row && holds.contains(&true) {
            let holds_here = value_symmetries(rows.values.value(entry), rows.values.value(mirror));
            holds = std::array::from_fn(|kind| holds[kind] && holds_here[kind]);
        }
        cursors[mirror_row] += 1;
    }
    Ok(Some(holds.iter().position(|&holds| holds).map_or(SymmetryKind::Pattern, |kind| VALUE_SYMMETRIES[kind])))
}

/// For each of [`VALUE_SYMMETRIES`], whether a value and its mirror image satisfy it. Two NaNs satisfy all of them.
fn value_symmetries(value: ElementValue, mirror: ElementValue) -> [bool; 3] {
    match (value, mirror, value.to_complex(), mirror.to_complex()) {
        (ElementValue::Integer(value), ElementValue::Integer(mirror), ..) => {
            [value == mirror, value == mirror, value == -mirror]
        }
        (.., value, mirror) if value.is_nan() && mirror.is_nan() => [true; 3],
        (.., value, mirror) => [value == mirror, value == mirror.conj(), value == -mirror],
    }
}
