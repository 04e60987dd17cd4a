//! Removes stored entries: those that are zero, or that a mask rejects.
//!
//! A tensor that loses nothing is only scanned, and keeps sharing its arrays.

use sparsec_dialects::{LevelKind, Number};

use super::element::NumericElement;
use super::indices::{self, StoredIndex, for_index};
use crate::memory::buffer::BufferMut;
use crate::memory::fallible;
use crate::{Buffer, Entries, Error, Native, Result, Tensor, for_element};

impl<'a> Tensor<'a> {
    /// The tensor without its stored zeros. A block, a diagonal or a dense row goes only if it is all zeros. Where absent
    /// entries stand for another value, a zero cannot be left out, and stays.
    pub fn eliminate_zeros(&self) -> Result<Tensor<'a>> {
        match self.encoding().fill == Number::ZERO {
            true => self.retain(self),
            false => Ok(self.clone()),
        }
    }

    /// The entries at which `mask`, which stores the same ones in the same order, is not zero. A block, a diagonal or a
    /// dense row stays whole if any of it stays.
    pub fn retain(&self, mask: &Tensor) -> Result<Tensor<'a>> {
        if self.has_pattern_of(mask) {
            if self.encoding().is_dense() || !has_a_zero(mask.values()) {
                return Ok(self.clone());
            }
            if let Some(level) = self.only_compressed_level() {
                return self.retain_positions(level, mask.values());
            }
        }
        let (Entries { shape, mut coordinates, values }, mask) = (self.entries()?, mask.entries()?);
        if (&shape, &coordinates) != (&mask.shape, &mask.coordinates) {
            return Err(Error::data("the mask must store the same entries as the tensor, in the same order"));
        }
        let stays = mask.values.differs_from(Number::ZERO)?;
        coordinates.iter_mut().for_each(|axis| fallible::keep(axis, &stays));
        let values = values.gather(&fallible::places_of(&stays)?)?;
        Entries { shape, coordinates, values }.into_tensor(self.encoding())
    }

    /// The compressed level, where the levels are any dense ones, that one, any singletons and any dense ones again, as in
    /// `csr`, `coo` and `bsr`. Each of its positions then stands for a stretch of the values, and can be removed alone.
    fn only_compressed_level(&self) -> Option<usize> {
        let kinds = || self.encoding().levels().iter().map(|level| level.kind);
        let first = kinds().position(|kind| kind != LevelKind::Dense)?;
        let mut inner = kinds().skip(first + 1).skip_while(|&kind| kind == LevelKind::Singleton);
        let fits = kinds().nth(first) == Some(LevelKind::Compressed) && inner.all(|kind| kind == LevelKind::Dense);
        (fits && !self.may_have_padding()).then_some(first)
    }

    /// Keeps the positions of `level` that have a non-zero in `mask`, which is as long as the values and not empty.
    fn retain_positions(&self, level: usize, mask: &Buffer) -> Result<Tensor<'a>> {
        let mut levels = self.levels().to_vec();
        let old = levels[level].positions.take().expect("a compressed level has positions");
        let count = old.last_index().unwrap_or_default() as usize;
        let block = mask.len() / count;
        let stays = for_element!(mask.scalar(), T => {
            let is_not_zero = |value: &T| *value != T::default();
            match block {
                1 => fallible::collect(mask.typed::<T>().iter().map(is_not_zero)),
                _ => fallible::collect(mask.typed::<T>().chunks_exact(block).map(|own| own.iter().any(is_not_zero))),
            }
        })?;
        let count_kept = |stays: &[bool]| stays.iter().filter(|&&stays| stays).count();
        let kept = count_kept(&stays);
        if kept == count {
            return Ok(self.clone());
        }
        levels[level].positions = Some(for_index!(old.scalar(), T => {
            let (mut start, mut total) = (0, 0);
            let ends = old.typed::<T>().iter().map(|end| {
                let end = end.widen() as usize;
                total += count_kept(&stays[std::mem::replace(&mut start, end)..end]);
                total as u64
            });
            indices::store(ends, indices::width_of(&old).expect("positions are unsigned"))?
        }));
        for coordinates in levels.iter_mut().filter_map(|arrays| arrays.coordinates.as_mut()) {
            *coordinates = for_index!(coordinates.scalar(), T => compacted(coordinates.typed::<T>(), 1, &stays, kept)?);
        }
        let values = for_element!(self.element(), T => compacted(self.values().typed::<T>(), block, &stays, kept)?);
        Ok(Tensor::assemble(self.shape(), self.encoding().clone(), levels, values))
    }
}

fn has_a_zero(values: &Buffer) -> bool {
    // With no early way out of a chunk, its loop is vectorised.
    fn scan<T: NumericElement>(values: &[T]) -> bool {
        values.chunks(1024).any(|chunk| chunk.iter().fold(false, |found, value| found | (*value == T::default())))
    }
    for_element!(values.scalar(), T => scan(values.typed::<T>()))
}

/// The `kept` stretches of `items`, each `block` long, whose flags are set.
fn compacted<T: Native>(items: &[T], block: usize, stays: &[bool], kept: usize) -> Result<Buffer<'static>> {
    let mut result = BufferMut::<T>::zeroed(kept * block)?;
    if block == 1 {
        // Each item is written, and the next overwrites one that does not stay, so that no branch depends on the flags.
        let (slots, mut next) = (&mut *result, 0);
        for (&item, &stays) in items.iter().zip(stays) {
            let Some(slot) = slots.get_mut(next) else { break };
            *slot = item;
            next += usize::from(stays);
        }
    } else {
        let sources = items.chunks_exact(block).zip(stays).filter(|(_, stays)| **stays);
        result.chunks_exact_mut(block).zip(sources).for_each(|(slots, (source, _))| slots.copy_from_slice(source));
    }
    Ok(result.freeze())
}
