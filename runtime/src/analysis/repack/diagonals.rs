//! The diagonals that hold entries, where they are nearly full.

use sparsec_dialects::IndexWidth;

use super::pattern::Pattern;
use super::sources::{Sources, for_place};
use super::{Layout, compressed};
use crate::Result;
use crate::memory::buffer::BufferMut;
use crate::memory::fallible;
use crate::tensor::indices::{self, StoredIndex, for_index};

/// Beyond this, holes and padding cost more than the coordinates that diagonals save.
const MOST_VALUES_FOR_TEN_ENTRIES: usize = 13;

#[derive(Debug)]
pub struct Diagonals {
    /// Their coordinates in `dia`, in order.
    pub keys: Vec<usize>,
    /// The number of values: each diagonal has one for every column.
    pub length: usize,
    pub has_holes: bool,
    pub coordinate_width: IndexWidth,
}

impl Diagonals {
    /// `None` where they would take too many values.
    pub fn find(pattern: &Pattern) -> Result<Option<Diagonals>> {
        let [rows, columns] = pattern.shape;
        let most = pattern.entries() * MOST_VALUES_FOR_TEN_ENTRIES / 10 / columns;
        // This also keeps a huge number of columns from sizing the flags.
        if most == 0 {
            return Ok(None);
        }
        let (mut is_seen, mut keys) = (BufferMut::<bool>::zeroed(rows + columns)?, Vec::new());
        for_index!(pattern.columns.scalar(), C => {
            let all = pattern.columns.typed::<C>();
            for row in 0..rows {
                for key in all[pattern.row(row)].iter().map(|column| column.widen() as usize + rows - row) {
                    if !is_seen[key] {
                        is_seen[key] = true;
                        fallible::push(&mut keys, key)?;
                    }
                }
                if keys.len() > most {
                    return Ok(None);
                }
            }
        });
        keys.sort_unstable();
        let places_inside: usize = keys.iter().map(|&key| key.min(columns) - key.saturating_sub(rows)).sum();
        Ok(Some(Diagonals {
            length: keys.len() * columns,
            keys,
            has_holes: places_inside > pattern.entries(),
            coordinate_width: IndexWidth::default_for((rows + columns - 1) as u64),
        }))
    }

    pub fn lay_out(&self, pattern: &Pattern) -> Result<Layout> {
        let [rows, columns] = pattern.shape;
        let mut first_slots = BufferMut::<usize>::zeroed(rows + columns)?;
        self.keys.iter().enumerate().for_each(|(position, &key)| first_slots[key] = position * columns);
        let sources = for_index!(pattern.columns.scalar(), C => for_place!(pattern.place_width.scalar(), P => {
            let (all, mut sources) = (pattern.columns.typed::<C>(), Sources::<P>::new(pattern, self.length)?);
            for row in 0..rows {
                for entry in pattern.row(row) {
                    let column = all[entry].widen() as usize;
                    sources.set(first_slots[column + rows - row] + column, entry);
                }
            }
            sources.finish()
        }));
        let coordinates = indices::store(self.keys.iter().map(|&key| key as u64), self.coordinate_width)?;
        Ok(Layout { arrays: compressed(&[0, self.keys.len()], coordinates)?, sources: Some(sources), rows: None })
    }
}
