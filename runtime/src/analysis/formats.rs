//! Works out from a tensor's statistics how large it would be in each built-in format, and which format to suggest.
//!
//! Nothing is converted. Sizes are `f64`, since a huge sparse tensor may have more dense bytes than a `u64` can count.

use sparsec_dialects::{Encoding, IndexWidth, LevelKind};

use super::structure::MatrixStructure;
use crate::tensor::rows::{RowEntries, RowPattern};

/// From this density on, dense loops are as fast as sparse ones.
const MIN_DENSITY_FOR_DENSE: f64 = 0.6;
/// Blocks, diagonals or groups with this share of entries save more on indices than they spend on zeros.
const MIN_OCCUPANCY: f64 = 0.75;
/// With more than this many rows for each non-empty one, a loop over all rows is mostly wasted.
const HYPERSPARSE_RATIO: u64 = 8;

fn built_in(name: &str, sizes: &[u32], rank: usize) -> Encoding {
    Encoding::sized(name, sizes, rank).expect("it is built in, and suits the rank")
}

/// The bytes of all the arrays of a tensor, with the default index widths. `level_lengths` gives the length of each
/// compressed, loose or padded level; the lengths of the other levels follow from the shape.
fn storage_bytes(encoding: &Encoding, shape: &[usize], value_bytes: usize, level_lengths: &[f64]) -> f64 {
    let mut remaining_lengths = level_lengths.iter();
    let (mut length, mut position_count, mut coordinate_count, mut largest_coordinate) = (1.0, 0.0, 0.0, 0);
    for level in encoding.levels() {
        match level.kind {
            LevelKind::Dense => length *= level.size(shape) as f64,
            LevelKind::Structured(kept) => length *= f64::from(kept),
            LevelKind::Singleton => {}
            _ => {
                position_count += length * if level.has_gaps() { 2.0 } else { 1.0 } + 1.0;
                length = *remaining_lengths.next().expect("each level with positions is given a length");
            }
        }
        if level.has_coordinates() {
            coordinate_count += length;
            largest_coordinate = largest_coordinate.max(level.size(shape) as u64 - 1);
        }
    }
    let largest_position = level_lengths.iter().copied().fold(0.0, f64::max) as u64;
    let widths = [IndexWidth::default_for(largest_position), encoding.default_coordinate_width(largest_coordinate)];
    let [position_bytes, coordinate_bytes] = widths.map(|width| f64::from(width.bits() / 8));
    position_count * position_bytes + coordinate_count * coordinate_bytes + length * value_bytes as f64
}

/// Each built-in format that can hold the entries, with its size in bytes. `structure` is given only for a matrix.
pub fn bytes_in_each(rows: &RowEntries, shape: &[usize], structure: Option<&MatrixStructure>) -> Vec<(Encoding, f64)> {
    let (entries, rank, value_bytes) = (rows.entry_count() as f64, shape.len(), rows.values.scalar().bytes());
    let mut formats = Vec::new();
    let mut add = |name, sizes: &[u32], level_lengths: &[f64]| {
        let encoding = built_in(name, sizes, rank);
        let bytes = storage_bytes(&encoding, shape, value_bytes, level_lengths);
        formats.push((encoding, bytes));
    };
    add("dense", &[], &[]);
    add("coo", &[], &[entries]);
    if let Some(structure) = structure {
        add("csr", &[], &[entries]);
        add("csc", &[], &[entries]);
        add("dcsr", &[], &[(rows.shape[0] - structure.empty_rows) as f64, entries]);
        add("ell", &[], &[shape[0] as f64 * structure.longest_row as f64]);
        add("dia", &[], &[structure.diagonals as f64]);
        structure.blocks.iter().for_each(|&(side, count)| add("bsr", &[side; 2], &[count as f64]));
        if structure.is_two_of_four {
            add("nm", &[2, 4], &[]);
        }
    } else if rank > 1 {
        // The entries that share their first `depth` coordinates form a band of rows, and one node of the CSF tree.
        let node_count = |depth: usize| {
            let band_height = shape[depth..rank - 1].iter().map(|&size| size as u64).product();
            rows.bands(band_height).count() as f64
        };
        add("csf", &[], &Vec::from_iter((1..rank).map(node_count).chain([entries])));
    }
    formats
}

/// The format that is likely to be fastest, and a reason that completes "since ...".
pub fn suggest(pattern: &RowPattern, shape: &[usize], structure: Option<&MatrixStructure>) -> (Encoding, String) {
    let (entries, [height, width]) = (pattern.entry_count() as f64, pattern.shape.map(|size| size as f64));
    let mostly_occupy = |value_count: f64| entries > 0.0 && entries >= MIN_OCCUPANCY * value_count;
    let largest_block = structure.and_then(|matrix| {
        matrix.blocks.iter().rfind(|(side, count)| mostly_occupy(*count as f64 * f64::from(side * side)))
    });
    let (name, sizes, reason) = match (structure, largest_block) {
        _ if entries >= MIN_DENSITY_FOR_DENSE * height * width => ("dense", vec![], "most of its elements are entries"),
        (None, _) if shape.len() == 1 => ("coo", vec![], "it is a sparse vector"),
        (None, _) => ("csf", vec![], "entries share the coordinates of their fibers"),
        (_, Some(&(side, _))) => ("bsr", vec![side; 2], "those blocks are mostly full"),
        (Some(matrix), _) if matrix.is_two_of_four && mostly_occupy(height * (width / 4.0).ceil() * 2.0) => {
            ("nm", vec![2, 4], "each group of four has two entries at most")
        }
        (Some(matrix), _) if mostly_occupy(matrix.diagonals as f64 * width) => {
            ("dia", vec![], "its diagonals are mostly full")
        }
        (Some(matrix), _) if pattern.shape[0] / HYPERSPARSE_RATIO > pattern.shape[0] - matrix.empty_rows => {
            ("dcsr", vec![], "most of its rows are empty")
        }
        _ => ("csr", vec![], "blocks or diagonals would store many zeros"),
    };
    (built_in(name, &sizes, shape.len()), reason.into())
}
