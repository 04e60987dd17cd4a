//! A tensor as a plain list of entries, which is the common form that general conversions pass through.
//!
//! To become a tensor, the entries' coordinates in each dimension are mapped to coordinates in each level, then sorted,
//! then packed.

use sparsec_dialects::{Encoding, Level, Part};

use super::canonical::make_canonical;
use super::pack;
use super::validate::{check_coordinates, check_layout};
use crate::memory::fallible;
use crate::{Buffer, Error, Result, Tensor};

/// A tensor as a list of entries, in any order and perhaps with duplicates.
#[derive(Clone, Debug)]
pub struct Entries {
    pub shape: Vec<usize>,
    /// One array for each dimension, as long as `values`.
    pub coordinates: Vec<Vec<u64>>,
    pub values: Buffer<'static>,
}

impl Entries {
    /// Like [`Entries::into_tensor`], but works on a copy of the entries.
    pub fn pack(&self, encoding: &Encoding) -> Result<Tensor<'static>> {
        let copies = self.coordinates.iter().map(|coordinates| fallible::collect(coordinates.iter().copied()));
        Entries { shape: self.shape.clone(), coordinates: copies.collect::<Result<_>>()?, values: self.values.clone() }
            .into_tensor(encoding)
    }

    /// Sorts the entries, sums duplicates, and packs the result. Zeros stay stored, and a sum that the element type
    /// cannot hold is an error.
    pub fn into_tensor(self, encoding: &Encoding) -> Result<Tensor<'static>> {
        self.check(encoding)?;
        let mut keys = level_keys(&self.shape, encoding, self.coordinates)?;
        let values = make_canonical(&mut keys, self.values, 1, &|keys| coordinates_of(&self.shape, encoding, &keys))?;
        pack::pack(&self.shape, encoding, keys, values)
    }

    fn check(&self, encoding: &Encoding) -> Result<()> {
        check_layout(&self.shape, encoding, self.values.scalar())?;
        let (rank, arrays) = (self.shape.len(), self.coordinates.len());
        if arrays != rank {
            return Err(Error::data(format!("expected {rank} arrays of coordinates, found {arrays}")));
        }
        for (dimension, (coordinates, &size)) in self.coordinates.iter().zip(&self.shape).enumerate() {
            let (found, values) = (coordinates.len(), self.values.len());
            if found != values {
                return Err(Error::data(format!("dimension {dimension} has {found} coordinates for {values} values")));
            }
            check_coordinates(&Buffer::borrowed(coordinates), format_args!("dimension {dimension}"), size)?;
        }
        Ok(())
    }
}

/// Turns the entries' coordinates in each dimension into their *keys*: their coordinates in each level.
pub(crate) fn level_keys(
    shape: &[usize],
    encoding: &Encoding,
    mut coordinates: Vec<Vec<u64>>,
) -> Result<Vec<Vec<u64>>> {
    let derive_keys = |level: &Level| {
        let in_dimension = coordinates[level.dimension].iter();
        match level.part {
            Part::Whole => Ok(Vec::new()),
            Part::Quotient(block) => fallible::collect(in_dimension.map(|coordinate| coordinate / u64::from(block))),
            Part::Remainder(block) => fallible::collect(in_dimension.map(|coordinate| coordinate % u64::from(block))),
            Part::Diagonal(other) => {
                let size = shape[level.dimension] as u64;
                fallible::collect(
                    in_dimension.zip(&coordinates[other]).map(|(coordinate, other)| other + size - coordinate),
                )
            }
        }
    };
    let mut keys = encoding.levels().iter().map(derive_keys).collect::<Result<Vec<_>>>()?;
    for (key, level) in keys.iter_mut().zip(encoding.levels()).filter(|(_, level)| level.part == Part::Whole) {
        *key = std::mem::take(&mut coordinates[level.dimension]);
    }
    Ok(keys)
}

/// The inverse of [`level_keys`], for one entry.
fn coordinates_of(shape: &[usize], encoding: &Encoding, keys: &[u64]) -> Vec<u64> {
    let (mut coordinates, mut diagonals) = (vec![0; shape.len()], Vec::new());
    for (level, &key) in encoding.levels().iter().zip(keys) {
        match level.part {
            Part::Whole | Part::Remainder(_) => coordinates[level.dimension] += key,
            Part::Quotient(block) => coordinates[level.dimension] += key * u64::from(block),
            Part::Diagonal(other) => diagonals.push((level.dimension, other, key)),
        }
    }
    for (dimension, other, key) in diagonals {
        coordinates[dimension] = coordinates[other] + shape[dimension] as u64 - key;
    }
    coordinates
}
