//! Vectors whose size comes from the data, so that running out of memory is an error and not an abort.

use crate::allocation::out_of_memory;
use crate::{Result, budget};

pub fn reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<()> {
    let wanted = vector.len().saturating_add(more);
    let is_allowed =
        wanted <= vector.capacity() || budget::allows(size_of_val(&vector[..]), wanted.saturating_mul(size_of::<T>()));
    is_allowed.then(|| vector.try_reserve(more).ok()).flatten().ok_or_else(|| out_of_memory::<T>(wanted))
}

pub fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    reserve(&mut vector, capacity)?;
    Ok(vector)
}

pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = with_capacity(items.len())?;
    vector.extend(items);
    Ok(vector)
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
