//! Rows in order of length. A short row costs little more than the mispredicted branch that ends its loop.

use super::pattern::Pattern;
use super::sources::{Sources, for_place};
use super::{Layout, compressed};
use crate::memory::buffer::BufferMut;
use crate::memory::fallible;
use crate::tensor::indices::for_index;
use crate::{Result, Tensor};

/// Rows move only within this many, which keeps the locality that their order had.
const WINDOW: usize = 4096;

/// Rows that have this many entries on average hide the cost of their ends.
const LONG_ROW: usize = 64;

/// Rows are sorted by counting up to this length, and the few that are longer by comparing.
const LONGEST_COUNTED: usize = 255;

pub fn suits(pattern: &Pattern) -> bool {
    let rows = pattern.shape[0];
    let changes = || pattern.starts.windows(3).filter(|starts| starts[1] - starts[0] != starts[2] - starts[1]).count();
    u32::try_from(rows).is_ok() && pattern.entries() < LONG_ROW * rows && 4 * changes() > rows - 1
}

pub fn lay_out(pattern: &Pattern) -> Result<Layout> {
    let order = order(pattern)?;
    let mut starts = fallible::with_capacity(order.len() + 1)?;
    let (columns, sources) = for_index!(pattern.columns.scalar(), C => for_place!(pattern.place_width.scalar(), P => {
        let (original, mut slot) = (pattern.columns.typed::<C>(), 0);
        let mut columns = BufferMut::<C>::zeroed(original.len())?;
        let mut sources = Sources::<P>::new(pattern, original.len())?;
        for &row in order.iter() {
            starts.push(slot);
            for entry in pattern.row(row as usize) {
                columns[slot] = original[entry];
                sources.set(slot, entry);
                slot += 1;
            }
        }
        starts.push(slot);
        (columns.freeze(), sources.finish())
    }));
    let rows = Tensor::dense(&[order.len()], order.freeze())?;
    Ok(Layout { arrays: compressed(&starts, columns)?, sources: Some(sources), rows: Some(rows) })
}

/// The rows of each window from the shortest to the longest, with equals in their own order.
fn order(pattern: &Pattern) -> Result<BufferMut<u32>> {
    let mut order = BufferMut::<u32>::zeroed(pattern.shape[0])?;
    let bucket = |row| pattern.row(row).len().min(LONGEST_COUNTED);
    for (first, window) in (0..).step_by(WINDOW).zip(order.chunks_mut(WINDOW)) {
        let rows = first..first + window.len();
        let mut next = [0; LONGEST_COUNTED + 2];
        rows.clone().for_each(|row| next[bucket(row) + 1] += 1);
        (0..LONGEST_COUNTED).for_each(|length| next[length + 1] += next[length]);
        let first_long = next[LONGEST_COUNTED];
        for row in rows {
            window[next[bucket(row)]] = row as u32;
            next[bucket(row)] += 1;
        }
        window[first_long..].sort_unstable_by_key(|&row| (pattern.row(row as usize).len(), row));
    }
    Ok(order)
}
