//! Unpacks levels into a list of entries.
//!
//! The walk goes up from the values, so its cost follows the entries and not the sizes of empty dense levels.

use crate::indices::{StoredIndex, for_index};
use crate::{Entries, Result, Tensor, fallible};

impl Tensor<'_> {
    /// Every stored entry, in storage order.
    pub fn entries(&self) -> Result<Entries> {
        let coordinates = self.stored_coordinates()?;
        Ok(Entries { shape: self.shape().to_vec(), coordinates, values: self.values().to_static()? })
    }

    /// For each dimension, the coordinates of all the values.
    pub(crate) fn stored_coordinates(&self) -> Result<Vec<Vec<u64>>> {
        self.coordinates_at(fallible::collect(0..self.stored())?)
    }

    /// For each dimension, the coordinates of the values at `places`, which ascend.
    pub(crate) fn coordinates_at(&self, mut places: Vec<usize>) -> Result<Vec<Vec<u64>>> {
        let mut result = vec![Vec::new(); self.shape().len()];
        for (level, arrays) in self.encoding().levels().iter().zip(self.levels()).rev() {
            result[level.dimension] = match &arrays.coordinates {
                None => leave_dense_level(&mut places, self.shape()[level.dimension])?,
                Some(coordinates) => for_index!(coordinates.scalar(), T => {
                    let coordinates = coordinates.typed::<T>();
                    fallible::collect(places.iter().map(|&place| coordinates[place].widen()))?
                }),
            };
            if let Some(positions) = &arrays.positions {
                for_index!(positions.scalar(), T => leave_compressed_level(&mut places, positions.typed::<T>()));
            }
        }
        Ok(result)
    }
}

/// Moves each place to its parent, and returns the coordinates that the places had.
pub(crate) fn leave_dense_level(places: &mut [usize], size: usize) -> Result<Vec<u64>> {
    fallible::collect(places.iter_mut().map(|place| {
        let coordinate = *place % size;
        *place /= size;
        coordinate as u64
    }))
}

fn leave_compressed_level<T: StoredIndex>(places: &mut [usize], positions: &[T]) {
    let mut parent = 0;
    for place in places {
        while positions[parent + 1].widen() <= *place as u64 {
            parent += 1;
        }
        *place = parent;
    }
}
