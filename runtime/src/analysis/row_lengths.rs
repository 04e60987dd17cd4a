//! How the entries are spread over the rows. These statistics read only the starts of the rows, and no entry.

use crate::tensor::rows::RowPattern;
use crate::tensor::scan;

/// The extremes of the number of entries in a row.
pub struct RowLengths {
    /// 0 if any row is empty.
    pub shortest: usize,
    pub longest: usize,
    pub empty_rows: u64,
}

impl RowLengths {
    pub fn of(pattern: &RowPattern) -> RowLengths {
        let empty_rows = pattern.shape[0] - listed_lengths(pattern).filter(|&length| length > 0).count() as u64;
        let shortest = if empty_rows > 0 { 0 } else { listed_lengths(pattern).min().unwrap_or(0) };
        RowLengths { shortest, longest: scan::longest_range(pattern.starts()), empty_rows }
    }
}

/// The number of rows whose length differs from that of the row before. The pattern must list every row.
pub fn count_length_changes(pattern: &RowPattern) -> usize {
    debug_assert!(pattern.lists_every_row());
    pattern.starts().windows(3).filter(|starts| starts[1] - starts[0] != starts[2] - starts[1]).count()
}

fn listed_lengths(pattern: &RowPattern) -> impl Iterator<Item = usize> {
    pattern.starts().windows(2).map(|starts| starts[1] - starts[0])
}
