//! Removes stored entries: those that are zero, or those that a mask rejects.
//!
//! A tensor that loses nothing is only scanned, and keeps sharing its arrays. Common formats are compacted array by
//! array, and the others are unpacked into entries and packed again.

use sparsec_dialects::{LevelKind, Number};

use super::buffer::BufferMut;
use super::buffer::indices::{self, StoredIndex, for_index};
use crate::memory::fallible;
use crate::{Buffer, Entries, Error, Native, Result, Tensor, for_element};

impl<'a> Tensor<'a> {
    /// The tensor without its stored zeros. A block, a diagonal or a dense row is removed only if it is all zeros. If
    /// the fill value is not 0, the zeros stay, because removing them would change the tensor's value.
    pub fn eliminate_zeros(&self) -> Result<Tensor<'a>> {
        match self.encoding().fill == Number::ZERO {
            true => self.retain(self),
            false => Ok(self.clone()),
        }
    }

    /// Keeps the entries at which `mask` is not zero. The mask must store the same entries in the same order. A block,
    /// a diagonal or a dense row is kept whole if any of its entries is kept.
    pub fn retain(&self, mask: &Tensor) -> Result<Tensor<'a>> {
        if self.has_pattern_of(mask) {
            if self.encoding().is_dense() || !mask.values().has_zero() {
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
        let is_kept = mask.values.differs_from(Number::ZERO)?;
        coordinates.iter_mut().for_each(|array| fallible::retain_flagged(array, &is_kept));
        let values = values.gather(&fallible::true_indices(&is_kept)?)?;
        Entries { shape, coordinates, values }.into_tensor(self.encoding())
    }

    /// The index of the one compressed level, if the tensor has no padding and its levels match `dense* compressed
    /// singleton* dense*`, as `csr`, `coo` and `bsr` do. Each position of that level then owns a contiguous block of
    /// the values, and can be removed independently of the others.
    fn only_compressed_level(&self) -> Option<usize> {
        let kinds = || self.encoding().levels().iter().map(|level| level.kind);
        let first = kinds().position(|kind| kind != LevelKind::Dense)?;
        let mut inner = kinds().skip(first + 1).skip_while(|&kind| kind == LevelKind::Singleton);
        let fits = kinds().nth(first) == Some(LevelKind::Compressed) && inner.all(|kind| kind == LevelKind::Dense);
        (fits && !self.may_have_padding()).then_some(first)
    }

    /// Keeps each position of `level` whose block has a non-zero in `mask`. The mask is as long as the values, and not
    /// empty.
    fn retain_positions(&self, level: usize, mask: &Buffer) -> Result<Tensor<'a>> {
        let mut levels = self.levels().to_vec();
        let old_positions = levels[level].positions.take().expect("a compressed level has positions");
        let count = old_positions.last_index().unwrap_or_default() as usize;
        let block = mask.len() / count;
        let is_kept = for_element!(mask.scalar(), T => {
            let (mask, is_not_zero) = (mask.typed::<T>(), |value: &T| *value != T::default());
            match block {
                1 => fallible::collect(mask.iter().map(is_not_zero)),
                _ => fallible::collect(mask.chunks_exact(block).map(|block_values| block_values.iter().any(is_not_zero))),
            }
        })?;
        let count_kept = |is_kept: &[bool]| is_kept.iter().filter(|&&is_kept| is_kept).count();
        let kept_count = count_kept(&is_kept);
        if kept_count == count {
            return Ok(self.clone());
        }
        levels[level].positions = Some(for_index!(old_positions.scalar(), T => {
            let (mut start, mut total) = (0, 0);
            let ends = old_positions.typed::<T>().iter().map(|end| {
                let end = end.widen() as usize;
                total += count_kept(&is_kept[std::mem::replace(&mut start, end)..end]);
                total as u64
            });
            indices::store(ends, indices::width_of(&old_positions).expect("positions are unsigned"))?
        }));
        for coordinates in levels.iter_mut().filter_map(|arrays| arrays.coordinates.as_mut()) {
            *coordinates =
                for_index!(coordinates.scalar(), T => compact(coordinates.typed::<T>(), 1, &is_kept, kept_count)?);
        }
        let values =
            for_element!(self.element(), T => compact(self.values().typed::<T>(), block, &is_kept, kept_count)?);
        Ok(Tensor::assemble(self.shape(), self.encoding().clone(), levels, values))
    }
}

/// Cuts `items` into blocks of length `block`, and joins the `kept_count` blocks whose flags are set.
fn compact<T: Native>(items: &[T], block: usize, is_kept: &[bool], kept_count: usize) -> Result<Buffer<'static>> {
    let mut result = BufferMut::<T>::zeroed(kept_count * block)?;
    if block == 1 {
        // Every item is written, and one that is not kept is overwritten by the next, so that no branch depends on the
        // flags.
        let (slots, mut next) = (&mut *result, 0);
        for (&item, &is_kept) in items.iter().zip(is_kept) {
            let Some(slot) = slots.get_mut(next) else { break };
            *slot = item;
            next += usize::from(is_kept);
        }
    } else {
        let sources = items.chunks_exact(block).zip(is_kept).filter(|(_, is_kept)| **is_kept);
        result.chunks_exact_mut(block).zip(sources).for_each(|(slots, (source, _))| slots.copy_from_slice(source));
    }
    Ok(result.freeze())
}
