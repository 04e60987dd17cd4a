//! How the entries of a matrix cluster into blocks, which decides whether `bsr` or `nm` would store it well.
//!
//! Blocks are aligned: one of height `h` starts at a row that is a multiple of `h`, and likewise for columns.

use crate::Result;
use crate::memory::fallible;
use crate::tensor::buffer::indices::{StoredIndex, for_index};
use crate::tensor::rows::RowPattern;

/// The largest height or width of full blocks.
const MAX_FULL_SIDE: usize = 32;

/// An array with an element for each block column may be this much longer than the number of entries.
const STAMP_ALLOWANCE: u64 = 1 << 16;

/// The number of `SIDE` x `SIDE` blocks that hold an entry. The side is a constant so that dividing by it is cheap.
pub fn count_occupied_blocks<const SIDE: u32>(pattern: &RowPattern) -> Result<usize> {
    let side = u64::from(SIDE);
    let mut block_columns = DistinctCounter::new(pattern.shape[1].div_ceil(side), pattern.entry_count())?;
    for_index!(pattern.columns.scalar(), C => {
        let columns = pattern.columns.typed::<C>();
        pattern.bands(side).try_fold(0, |count, (_, entries)| {
            Ok(count + block_columns.count(columns[entries].iter().map(|column| column.widen() / side))?)
        })
    })
}

/// The least share of the elements of its stored blocks that must be entries for a matrix to be padded to those blocks.
const LEAST_FILL: f64 = 0.75;
/// Visiting a block costs about as much as this many of its values.
const VALUES_PER_VISIT: usize = 4;

/// The square blocks that cover the entries at the least cost, if any are nearly full.
pub fn nearly_full_blocks(pattern: &RowPattern) -> Result<Option<StoredBlocks>> {
    // Nearly full blocks need many runs of neighbours, which are far quicker to count.
    let neighbours = for_index!(pattern.columns.scalar(), C => {
        pattern.columns.typed::<C>().windows(2).filter(|pair| pair[0].widen() + 1 == pair[1].widen()).count()
    });
    if 4 * neighbours < pattern.entry_count() {
        return Ok(None);
    }
    let counts = [
        (2, count_occupied_blocks::<2>(pattern)?),
        (3, count_occupied_blocks::<3>(pattern)?),
        (4, count_occupied_blocks::<4>(pattern)?),
        (8, count_occupied_blocks::<8>(pattern)?),
        (16, count_occupied_blocks::<16>(pattern)?),
    ];
    let nearly_full = counts
        .into_iter()
        .filter(|(side, count)| LEAST_FILL * (count * side * side) as f64 <= pattern.entry_count() as f64);
    let cheapest = nearly_full.min_by_key(|(side, count)| count * (side * side + VALUES_PER_VISIT));
    Ok(cheapest.map(|(side, count)| StoredBlocks { height: side, width: side, count }))
}

/// Whether no aligned group of four columns has more than two entries in any row.
pub fn fits_two_of_four(pattern: &RowPattern) -> bool {
    for_index!(pattern.columns.scalar(), C => {
        let columns = pattern.columns.typed::<C>();
        let share_a_group = |three: &[C]| three[0].widen() / 4 == three[2].widen() / 4;
        !pattern.nonempty_rows().any(|(_, entries)| columns[entries].windows(3).any(share_a_group))
    })
}

/// A size of block, and how many such blocks the entries need.
#[derive(Debug)]
pub struct StoredBlocks {
    pub height: usize,
    pub width: usize,
    /// The number of blocks that are not empty.
    pub count: usize,
}

impl StoredBlocks {
    /// The largest blocks of which each is either empty, or full as far as it lies inside the matrix. Returns `None` if
    /// they are 1 x 1. The pattern must list every row.
    ///
    /// Blocks are full exactly when the rows of a block have the same columns, and every run of consecutive columns
    /// starts and ends at the edge of a block. So the height and the width can be found independently, without counting
    /// the blocks of each size: each divides every coordinate at which the pattern changes.
    /// Each search stops as soon as it is down to 1.
    pub fn largest_full(pattern: &RowPattern) -> Option<StoredBlocks> {
        debug_assert!(pattern.lists_every_row());
        let (height, width) = for_index!(pattern.columns.scalar(), C => {
            let height = full_height(pattern, pattern.columns.typed::<C>());
            (height, full_width(pattern, pattern.columns.typed::<C>(), height))
        });
        let first_rows = (0..pattern.shape[0] as usize).step_by(height);
        (height * width > 1).then(|| StoredBlocks {
            height,
            width,
            count: first_rows.map(|row| pattern.row(row).len().div_ceil(width)).sum(),
        })
    }
}

/// The side for blocks whose edges include all multiples of `period`, where 0 means that there is no edge. A power of
/// two fills vectors best, so it is preferred unless it is very short.
fn side_dividing(period: u64) -> usize {
    let power = 1 << (period | MAX_FULL_SIDE as u64).trailing_zeros();
    let largest = || (1..=MAX_FULL_SIDE).rfind(|&side| period.is_multiple_of(side as u64)).expect("1 divides it");
    if power >= 4 { power } else { largest() }
}

/// The greatest common divisor, which is quick to find where `divisor` divides `number` already.
fn common_divisor(divisor: u64, number: u64) -> u64 {
    if number.is_multiple_of(divisor) { divisor } else { num_integer::gcd(divisor, number) }
}

/// A height that divides every row whose columns differ from those of the row before.
fn full_height<C: StoredIndex>(pattern: &RowPattern, columns: &[C]) -> usize {
    let mut period = 0;
    for row in 1..pattern.shape[0] as usize {
        if !(row as u64).is_multiple_of(period) && columns[pattern.row(row)] != columns[pattern.row(row - 1)] {
            period = common_divisor(period, row as u64);
            if period == 1 {
                break;
            }
        }
    }
    side_dividing(period)
}

/// A width that divides the start and the end of every run of consecutive columns, except an end at the edge of the
/// matrix. The rows of a block of this `height` are alike, so only the first is read.
fn full_width<C: StoredIndex>(pattern: &RowPattern, columns: &[C], height: usize) -> usize {
    let mut period = 0;
    for row in (0..pattern.shape[0] as usize).step_by(height) {
        let mut run_end = 0;
        for column in columns[pattern.row(row)].iter().map(|column| column.widen()) {
            if column != run_end {
                period = common_divisor(common_divisor(period, run_end), column);
            }
            run_end = column + 1;
        }
        if run_end != pattern.shape[1] {
            period = common_divisor(period, run_end);
        }
        if period == 1 {
            break;
        }
    }
    side_dividing(period)
}

/// Counts the distinct keys in one group after another, in memory that follows the entries.
enum DistinctCounter {
    /// For each key, the serial number of the last group that had it, so that nothing is cleared between groups.
    Stamps { stamps: Vec<u32>, group: u32 },
    /// Scratch storage in which each group is sorted, for where there are far more possible keys than entries.
    Sort(Vec<u64>),
}

impl DistinctCounter {
    /// A counter for keys below `key_bound`, in at most `entry_count` groups.
    fn new(key_bound: u64, entry_count: usize) -> Result<DistinctCounter> {
        Ok(match key_bound <= entry_count as u64 + STAMP_ALLOWANCE && entry_count < u32::MAX as usize {
            true => DistinctCounter::Stamps { stamps: fallible::zeros(key_bound as usize)?, group: 0 },
            false => DistinctCounter::Sort(Vec::new()),
        })
    }

    /// The number of distinct `keys` in one group.
    fn count(&mut self, keys: impl ExactSizeIterator<Item = u64>) -> Result<usize> {
        match self {
            DistinctCounter::Stamps { stamps, group } => {
                *group += 1;
                let (stamps, group) = (&mut stamps[..], *group);
                Ok(keys.map(|key| usize::from(std::mem::replace(&mut stamps[key as usize], group) != group)).sum())
            }
            DistinctCounter::Sort(scratch) => {
                scratch.clear();
                fallible::extend(scratch, keys)?;
                scratch.sort_unstable();
                scratch.dedup();
                Ok(scratch.len())
            }
        }
    }
}
