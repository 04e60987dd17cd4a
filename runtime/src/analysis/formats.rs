//! How large a tensor would be in each format, and which to take.

use sparsec_dialects::{Encoding, IndexWidth, LevelKind};

use super::Structure;
use crate::tensor::rows::Rows;

/// From this density on, dense loops are as fast as sparse ones.
const DENSE_FROM: f64 = 0.6;
/// Blocks, diagonals or groups that are this full save more on indices than they spend on zeros.
const FULL_FROM: f64 = 0.75;
/// With this many rows for each that has entries, a loop over them all is mostly wasted.
const HYPERSPARSE_FROM: u64 = 8;

fn named(name: &str, sizes: &[u32], rank: usize) -> Encoding {
    Encoding::sized(name, sizes, rank).expect("it is built in, and suits the rank")
}

/// `lengths` are those of the levels that have positions.
fn bytes(encoding: &Encoding, shape: &[usize], value_bytes: usize, lengths: &[f64]) -> f64 {
    let (mut given, mut length, mut positions, mut coordinates, mut largest) = (lengths.iter(), 1.0, 0.0, 0.0, 0);
    for level in encoding.levels() {
        match level.kind {
            LevelKind::Dense => length *= level.size(shape) as f64,
            LevelKind::Structured(kept) => length *= f64::from(kept),
            LevelKind::Singleton => {}
            _ => {
                positions += length * if level.has_gaps() { 2.0 } else { 1.0 } + 1.0;
                length = *given.next().expect("each has a length");
            }
        }
        if level.has_coordinates() {
            (coordinates, largest) = (coordinates + length, largest.max(level.size(shape) as u64 - 1));
        }
    }
    let longest = lengths.iter().copied().fold(0.0, f64::max) as u64;
    let widths = [IndexWidth::default_for(longest), encoding.default_coordinate_width(largest)];
    let [position, coordinate] = widths.map(|width| f64::from(width.bits() / 8));
    positions * position + coordinates * coordinate + length * value_bytes as f64
}

pub fn sizes(rows: &Rows, shape: &[usize], structure: Option<&Structure>) -> Vec<(Encoding, f64)> {
    let (entries, rank) = (rows.values.len() as f64, shape.len());
    let mut all = vec![(named("dense", &[], rank), vec![]), (named("coo", &[], rank), vec![entries])];
    if let Some(structure) = structure {
        let mut add = |name, sizes: &[u32], lengths: &[f64]| all.push((named(name, sizes, rank), lengths.to_vec()));
        add("csr", &[], &[entries]);
        add("csc", &[], &[entries]);
        add("dcsr", &[], &[rows.numbers.len() as f64, entries]);
        add("ell", &[], &[shape[0] as f64 * structure.longest_row as f64]);
        add("dia", &[], &[structure.diagonals as f64]);
        structure.blocks.iter().for_each(|&(side, count)| add("bsr", &[side; 2], &[count as f64]));
        structure.is_two_of_four.then(|| add("nm", &[2, 4], &[]));
    } else if rank > 1 {
        let fibers =
            |level: usize| rows.bands(shape[level..rank - 1].iter().map(|&size| size as u64).product()).count() as f64;
        all.push((named("csf", &[], rank), (1..rank).map(fibers).chain([entries]).collect()));
    }
    let value_bytes = rows.values.scalar().bytes();
    all.into_iter()
        .map(|(encoding, lengths)| (encoding.clone(), bytes(&encoding, shape, value_bytes, &lengths)))
        .collect()
}

pub fn suggest(rows: &Rows, shape: &[usize], structure: Option<&Structure>) -> (Encoding, String) {
    let (entries, [height, width]) = (rows.values.len() as f64, rows.shape.map(|size| size as f64));
    let fills = |places: f64| entries > 0.0 && entries >= FULL_FROM * places;
    let block = structure
        .and_then(|own| own.blocks.iter().rfind(|(side, count)| fills(*count as f64 * f64::from(side * side))));
    let (name, sizes, reason) = match (structure, block) {
        _ if entries >= DENSE_FROM * height * width => ("dense", vec![], "most of its elements are entries"),
        (None, _) if shape.len() == 1 => ("coo", vec![], "it is a sparse vector"),
        (None, _) => ("csf", vec![], "entries share the coordinates of their fibers"),
        (_, Some(&(side, _))) => ("bsr", vec![side; 2], "those blocks are mostly full"),
        (Some(own), _) if own.is_two_of_four && fills(height * (width / 4.0).ceil() * 2.0) => {
            ("nm", vec![2, 4], "each group of four has two entries at most")
        }
        (Some(own), _) if fills(own.diagonals as f64 * width) => ("dia", vec![], "its diagonals are mostly full"),
        _ if rows.shape[0] / HYPERSPARSE_FROM > rows.numbers.len() as u64 => {
            ("dcsr", vec![], "most of its rows are empty")
        }
        _ => ("csr", vec![], "blocks or diagonals would store many zeros"),
    };
    (named(name, &sizes, shape.len()), reason.into())
}
