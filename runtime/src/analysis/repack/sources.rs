//! Moves values into a packing.
//!
//! A packing's *sources* hold, for each of its values, a place among the original's values. A hole or padding has a
//! place past their end.

use super::pattern::Pattern;
use crate::memory::buffer::BufferMut;
use crate::tensor::indices::StoredIndex;
use crate::{Buffer, Result, for_element};

/// Evaluates `$body` with `$T` as the Rust type of `$scalar`, which is one that places are stored in.
macro_rules! for_place {
    ($scalar:expr, $T:ident => $body:expr) => {
        $crate::for_scalar!($scalar, [U32: u32, U64: u64], $T => $body)
    };
}
pub(super) use for_place;

/// Sources that are being filled in.
pub struct Sources<'a, P> {
    slots: BufferMut<P>,
    places: Option<&'a [P]>,
}

impl<'a, P: StoredIndex> Sources<'a, P> {
    /// For `length` values, none of which is an entry yet. `P` has the pattern's `place_width`.
    pub fn new(pattern: &'a Pattern, length: usize) -> Result<Self> {
        let mut slots = BufferMut::zeroed(length)?;
        if length > pattern.entries() {
            slots.fill(P::narrow(u64::MAX));
        }
        Ok(Sources { slots, places: pattern.places.as_ref().map(Buffer::typed) })
    }

    /// Makes the value at `slot` that of an entry, which is counted row by row.
    #[inline]
    pub fn set(&mut self, slot: usize, entry: usize) {
        self.slots[slot] = self.places.map_or(P::narrow(entry as u64), |places| places[entry]);
    }

    pub fn finish(self) -> Buffer<'static> {
        self.slots.freeze()
    }
}

pub struct Fetched {
    /// Holes and padding are 0.
    pub values: Buffer<'static>,
    /// Whether an entry is zero, of either sign.
    pub has_zero: bool,
}

pub fn fetch(original: &Buffer, sources: &Buffer) -> Result<Fetched> {
    for_element!(original.scalar(), T => {
        let (original, mut has_zero) = (original.typed::<T>(), false);
        let mut values = BufferMut::<T>::zeroed(sources.len())?;
        for_place!(sources.scalar(), P => {
            for (slot, source) in values.iter_mut().zip(sources.typed::<P>()) {
                if let Some(&value) = original.get(source.widen() as usize) {
                    *slot = value;
                    has_zero |= value == T::default();
                }
            }
        });
        Ok(Fetched { values: values.freeze(), has_zero })
    })
}
