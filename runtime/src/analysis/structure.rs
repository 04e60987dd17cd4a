//! Gathers the statistics of a matrix into one summary. The passes that read every entry run in parallel.

use std::sync::OnceLock;

use super::blocks::{count_occupied_blocks, fits_two_of_four};
use super::diagonals::OccupiedDiagonals;
use super::row_lengths::RowLengths;
use super::symmetry::{SymmetryKind, find_symmetry};
use crate::Result;
use crate::system::host;
use crate::system::pool::run_tasks;
use crate::tensor::rows::{RowEntries, RowPattern};

/// The sides of the square blocks that are counted.
const BLOCK_SIDES: [u32; 5] = [2, 3, 4, 8, 16];

/// With fewer entries than this, starting threads would take longer than the counting.
const MIN_ENTRIES_FOR_THREADS: usize = 1 << 16;

/// The row lengths, symmetry, blocks and diagonals of a matrix.
pub struct MatrixStructure {
    /// The fewest entries in a row, which is 0 if any row is empty.
    pub shortest_row: usize,
    pub longest_row: usize,
    pub empty_rows: u64,
    /// `None` if not even the pattern is symmetric.
    pub symmetry: Option<SymmetryKind>,
    /// Each side of a square block, ascending, with the number of such blocks that hold an entry.
    pub blocks: [(u32, usize); BLOCK_SIDES.len()],
    /// The number of diagonals that hold an entry.
    pub diagonals: usize,
    /// Whether the matrix fits 2:4 sparsity.
    pub is_two_of_four: bool,
}

impl MatrixStructure {
    pub(super) fn of(rows: &RowEntries) -> Result<MatrixStructure> {
        let passes: [fn(&RowPattern) -> Result<usize>; BLOCK_SIDES.len() + 1] = [
            count_occupied_blocks::<{ BLOCK_SIDES[0] }>,
            count_occupied_blocks::<{ BLOCK_SIDES[1] }>,
            count_occupied_blocks::<{ BLOCK_SIDES[2] }>,
            count_occupied_blocks::<{ BLOCK_SIDES[3] }>,
            count_occupied_blocks::<{ BLOCK_SIDES[4] }>,
            |pattern| Ok(OccupiedDiagonals::of(pattern)?.count()),
        ];
        let threads = if rows.entry_count() < MIN_ENTRIES_FOR_THREADS { 1 } else { host::cores() };
        let counts = passes.map(|_| OnceLock::new());
        run_tasks(threads, passes.len(), &|pass| _ = counts[pass].set(passes[pass](rows)));
        let counts = counts.into_iter().filter_map(OnceLock::into_inner).collect::<Result<Vec<usize>>>()?;

        let lengths = RowLengths::of(rows);
        Ok(MatrixStructure {
            shortest_row: lengths.shortest,
            longest_row: lengths.longest,
            empty_rows: lengths.empty_rows,
            symmetry: find_symmetry(rows)?,
            blocks: std::array::from_fn(|side_index| (BLOCK_SIDES[side_index], counts[side_index])),
            diagonals: counts[BLOCK_SIDES.len()],
            is_two_of_four: fits_two_of_four(rows),
        })
    }
}
