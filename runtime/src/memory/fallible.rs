//! Vector operations that respect the memory budget and return an error where `Vec` would abort. Use them for any
//! vector whose size comes from the data.

use super::budget::{self, out_of_memory};
use crate::Result;
use crate::system::interrupt;

/// Makes room for `additional` items, with amortised growth. A large request also checks for an interrupt.
pub fn reserve<T>(vector: &mut Vec<T>, additional: usize) -> Result<()> {
    let needed = vector.len().saturating_add(additional);
    if needed <= vector.capacity() {
        return Ok(());
    }
    // A large vector is remapped without a copy, so it grows by a quarter and does not double. That costs little, and
    // keeps the capacity that the budget is asked for close to what is used.
    let bytes = |len: usize| len.saturating_mul(size_of::<T>());
    let growth = if bytes(vector.capacity()) < budget::LARGE_BYTES { vector.capacity() } else { vector.capacity() / 4 };
    let capacity = needed.max(vector.capacity() + growth);
    // Checking here lets a long job of many passes, such as a conversion, be stopped between them.
    if bytes(capacity) >= budget::LARGE_BYTES {
        interrupt::check()?;
    }
    if !budget::allows(bytes(vector.len()), bytes(capacity))
        || vector.try_reserve_exact(capacity - vector.len()).is_err()
    {
        return Err(out_of_memory::<T>(capacity));
    }
    #[cfg(target_os = "linux")]
    crate::memory::block::ask_for_huge_pages(vector.as_mut_ptr().cast(), bytes(capacity));
    Ok(())
}

pub fn extend<T>(vector: &mut Vec<T>, items: impl ExactSizeIterator<Item = T>) -> Result<()> {
    reserve(vector, items.len()).map(|()| vector.extend(items))
}

pub fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    reserve(&mut vector, capacity)?;
    Ok(vector)
}

pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    extend(&mut vector, items).map(|()| vector)
}

pub fn zeros<T: Default + Clone>(len: usize) -> Result<Vec<T>> {
    collect(std::iter::repeat_n(T::default(), len))
}

/// `items[index]` for each of `indices`.
pub fn gather<T: Copy>(items: &[T], indices: &[usize]) -> Result<Vec<T>> {
    collect(indices.iter().map(|&index| items[index]))
}

/// The indices of the flags that are set, ascending.
pub fn true_indices(flags: &[bool]) -> Result<Vec<usize>> {
    let mut indices = with_capacity(flags.iter().filter(|&&flag| flag).count())?;
    indices.extend((0..flags.len()).filter(|&index| flags[index]));
    Ok(indices)
}

/// Removes the items whose flags are not set.
pub fn retain_flagged<T>(items: &mut Vec<T>, flags: &[bool]) {
    let mut flags = flags.iter();
    items.retain(|_| flags.next() == Some(&true));
}

#[inline]
pub fn push<T>(vector: &mut Vec<T>, item: T) -> Result<()> {
    if vector.len() == vector.capacity() {
        reserve(vector, 1)?;
    }
    vector.push(item);
    Ok(())
}
