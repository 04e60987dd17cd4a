//! Vectors whose size comes from the data, so that running out of memory is an error and not an abort.

use super::allocation::out_of_memory;
use super::budget;
use crate::Result;
use crate::system::interrupt;

pub fn reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<()> {
    let wanted = vector.len().saturating_add(more);
    if wanted <= vector.capacity() {
        return Ok(());
    }
    // A large one moves without a copy, so small steps cost little, and keep the budget's count close.
    let bytes = |len: usize| len.saturating_mul(size_of::<T>());
    let step = if bytes(vector.capacity()) < budget::LARGE { vector.capacity() } else { vector.capacity() / 4 };
    let capacity = wanted.max(vector.capacity() + step);
    // This is where a long job of many passes, such as a conversion, can be stopped.
    if bytes(capacity) >= budget::LARGE {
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

/// `items[place]` for each of `places`.
pub fn gather<T: Copy>(items: &[T], places: &[usize]) -> Result<Vec<T>> {
    collect(places.iter().map(|&place| items[place]))
}

/// The places of the flags that are set.
pub fn places_of(flags: &[bool]) -> Result<Vec<usize>> {
    let mut places = with_capacity(flags.iter().filter(|&&flag| flag).count())?;
    places.extend((0..flags.len()).filter(|&place| flags[place]));
    Ok(places)
}

/// Removes the items whose flags are not set.
pub fn keep<T>(items: &mut Vec<T>, flags: &[bool]) {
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
