//! The largest blocks that are all full.
//!
//! Blocks are full exactly when the rows of each have the same columns, and each run of columns starts and ends at
//! their sides. So the height and the width are independent, and each is the largest power of two that divides every
//! coordinate at which the pattern changes.

use sparsec_dialects::IndexWidth;

use super::pattern::Pattern;
use super::sources::{Sources, for_place};
use super::{Layout, compressed, narrowest};
use crate::Result;
use crate::memory::fallible;
use crate::tensor::indices::{self, StoredIndex, for_index};

const LARGEST_SIDE: usize = 32;

#[derive(Debug)]
pub struct Blocks {
    pub height: usize,
    pub width: usize,
    /// How many are stored.
    pub count: usize,
    pub coordinate_width: IndexWidth,
}

impl Blocks {
    /// `None` where they would be single entries.
    pub fn find(pattern: &Pattern) -> Option<Blocks> {
        let (height, width) = for_index!(pattern.columns.scalar(), C => {
            let height = height(pattern, pattern.columns.typed::<C>());
            (height, width(pattern, pattern.columns.typed::<C>(), height))
        });
        (height * width > 1).then(|| Blocks {
            height,
            width,
            count: (0..pattern.shape[0]).step_by(height).map(|row| pattern.row(row).len().div_ceil(width)).sum(),
            coordinate_width: narrowest(pattern.shape[1].div_ceil(width)),
        })
    }

    /// The number of values, padding included.
    pub fn length(&self) -> usize {
        self.count * self.height * self.width
    }

    pub fn lay_out(&self, pattern: &Pattern) -> Result<Layout> {
        let (height, width, rows) = (self.height, self.width, pattern.shape[0]);
        let shift = width.trailing_zeros();
        let mut starts = fallible::with_capacity(rows.div_ceil(height) + 1)?;
        let mut coordinates = fallible::with_capacity(self.count)?;
        for_index!(pattern.columns.scalar(), C => {
            for row in (0..rows).step_by(height) {
                starts.push(coordinates.len());
                let columns = &pattern.columns.typed::<C>()[pattern.row(row)];
                coordinates.extend(columns.iter().step_by(width).map(|column| column.widen() >> shift));
            }
        });
        starts.push(coordinates.len());

        let sources = for_place!(pattern.place_width.scalar(), P => {
            let mut sources = Sources::<P>::new(pattern, self.length())?;
            for row in 0..rows {
                let first = (starts[row / height] * height + row % height) * width;
                for (number, entry) in pattern.row(row).enumerate() {
                    sources.set(first + (number >> shift) * height * width + (number & (width - 1)), entry);
                }
            }
            sources.finish()
        });
        let coordinates = indices::store(coordinates.into_iter(), self.coordinate_width)?;
        Ok(Layout { arrays: compressed(&starts, coordinates)?, sources: Some(sources), rows: None })
    }
}

fn height<C: StoredIndex>(pattern: &Pattern, columns: &[C]) -> usize {
    let mut height = LARGEST_SIDE;
    for row in 1..pattern.shape[0] {
        if row & (height - 1) != 0 && columns[pattern.row(row)] != columns[pattern.row(row - 1)] {
            height = 1 << row.trailing_zeros();
            if height == 1 {
                break;
            }
        }
    }
    height
}

/// The first row of each block of this `height` stands for the others.
fn width<C: StoredIndex>(pattern: &Pattern, columns: &[C], height: usize) -> usize {
    // The union of their bits, whose lowest divides them all.
    let mut changes = LARGEST_SIDE as u64;
    for row in (0..pattern.shape[0]).step_by(height) {
        let mut end = 0;
        for column in columns[pattern.row(row)].iter().map(|column| column.widen()) {
            changes |= if column == end { 0 } else { end | column };
            end = column + 1;
        }
        changes |= if end == pattern.shape[1] as u64 { 0 } else { end };
        if changes % 2 == 1 {
            break;
        }
    }
    1 << changes.trailing_zeros()
}
