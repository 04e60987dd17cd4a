//! One tile's own memory: its buffers, how full it is, and which buffers transfers are still using.

use std::sync::Arc;

use sparsec_dialects::TensorType;
use sparsec_runtime::Tensor;

use super::{Trouble, trouble};
use crate::profile::Footprint;

/// The advice after an overflow. The partitioner only estimates sparse buffers and what bodies allocate.
pub const MORE_ROOM: &str = "with a lower `planner_share` the compiler leaves more room";

/// One copy of what a `tile.allocate` makes. It has the same number on every tile.
pub struct BufferType {
    pub name: Arc<str>,
    pub ty: Arc<TensorType>,
    pub shape: Vec<usize>,
}

#[derive(Clone, Default)]
struct Slot {
    contents: Option<Tensor<'static>>,
    /// The bytes that the contents took to move.
    bytes: u64,
    are_buckets: bool,
    /// The bytes set aside. A sparse buffer takes what it has needed at most.
    room: u64,
    /// How many transfers that have not been waited for fill it, and read it.
    filling: u32,
    draining: u32,
}

pub struct Memory<'g> {
    types: &'g [BufferType],
    slots: Vec<Slot>,
    size: u64,
    now: Footprint,
    pub peak: Footprint,
}

impl<'g> Memory<'g> {
    pub fn new(types: &'g [BufferType], size: u64, taken: Footprint) -> Memory<'g> {
        Memory { types, slots: vec![Slot::default(); types.len()], size, now: taken, peak: taken }
    }

    pub fn free_bytes(&self) -> u64 {
        self.size.saturating_sub(self.now.total())
    }

    pub fn note_scratch(&mut self, scratch: u64) {
        if self.now.total() + scratch > self.peak.total() {
            self.peak = Footprint { scratch, ..self.now };
        }
    }

    /// Sets `bytes` aside for a buffer, unless it has them.
    pub fn reserve(&mut self, buffer: usize, bytes: u64) -> Trouble {
        let (free, own) = (self.free_bytes(), &mut self.slots[buffer].room);
        if bytes.saturating_sub(*own) > free {
            let (name, left, size) = (&self.types[buffer].name, free + *own, self.size);
            return trouble(format!(
                "memory overflow: `{name}` needs {bytes} bytes, but {left} of the tile's {size} are left; {MORE_ROOM}"
            ));
        }
        self.now.buffers += bytes.saturating_sub(*own);
        *own = bytes.max(*own);
        self.note_scratch(0);
        Ok(())
    }

    pub fn read(&self, buffer: usize) -> Trouble<&Tensor<'static>> {
        let name = &self.types[buffer].name;
        match &self.slots[buffer] {
            Slot { filling: 1.., .. } => {
                trouble(format!("`{name}` is read before the wait for the transfer that fills it"))
            }
            Slot { contents: Some(contents), .. } => Ok(contents),
            _ => trouble(format!("`{name}` is read before anything is written to it")),
        }
    }

    /// What the buffer's contents took to move, or would.
    pub fn bytes(&self, buffer: usize) -> u64 {
        self.slots[buffer].bytes
    }

    /// Checks that the buffer can now be given contents of this `shape`.
    pub fn check_writable(&self, buffer: usize, shape: &[usize]) -> Trouble {
        let (BufferType { name, shape: most, .. }, slot) = (&self.types[buffer], &self.slots[buffer]);
        if slot.filling + slot.draining > 0 {
            let verb = if slot.filling > 0 { "fills" } else { "reads" };
            return trouble(format!("a race: `{name}` is written before the wait for a transfer that {verb} it"));
        }
        match shape.iter().zip(most).all(|(size, most)| size <= most) {
            true => Ok(()),
            false => trouble(format!("out of range: `{name}` has room for the shape {most:?}, not {shape:?}")),
        }
    }

    pub fn write(&mut self, buffer: usize, contents: Tensor<'static>, bytes: u64) -> Trouble {
        self.check_writable(buffer, contents.shape())?;
        self.reserve(buffer, bytes)?;
        let slot = &mut self.slots[buffer];
        (slot.contents, slot.bytes, slot.are_buckets) = (Some(contents), bytes, false);
        Ok(())
    }

    /// Says that what has just been written to the buffer came from `tile.buckets`.
    pub fn note_buckets(&mut self, buffer: usize) {
        self.slots[buffer].are_buckets = true;
    }

    pub fn holds_buckets(&self, buffer: usize) -> bool {
        self.slots[buffer].are_buckets
    }

    /// Counts a transfer that `fills` or reads the buffer in, or with a `change` of -1 out again.
    pub fn lock(&mut self, buffer: usize, fills: bool, change: i32) {
        let slot = &mut self.slots[buffer];
        let count = if fills { &mut slot.filling } else { &mut slot.draining };
        *count = count.wrapping_add_signed(change);
    }
}
