//! One tile's private memory. It holds the tile's buffers, and catches the mistakes that hardware would not report:
//! overflowing the memory, reading a buffer that was never written, and using a buffer while a transfer still does.

use std::sync::Arc;

use sparsec_dialects::TensorType;
use sparsec_runtime::{Error, Result, Tensor};

use crate::profile::TileFootprint;

/// The advice in an error about a memory overflow. Overflows can happen because the partitioner only estimates the
/// sizes of sparse buffers and of what bodies allocate.
pub const MORE_ROOM: &str = "with a lower `planner_share` the compiler leaves more room";

/// Describes a buffer. A `tile.allocate` makes one buffer for each of its `copies`, and a buffer has the same index on
/// every tile.
pub struct BufferType {
    pub name: Arc<str>,
    pub ty: Arc<TensorType>,
    /// The largest shape that the buffer can hold.
    pub shape: Vec<usize>,
}

/// A transfer's use of the buffer with this index, which lasts until the tile waits for the transfer.
#[derive(Clone, Copy)]
pub enum BufferLock {
    Read(usize),
    Write(usize),
}

#[derive(Clone, Default)]
struct BufferState {
    contents: Option<Tensor<'static>>,
    /// The size of the contents as they were transferred. Buckets count at their full size.
    bytes: u64,
    are_buckets: bool,
    /// The memory set aside for the buffer. For a sparse buffer this grows to the largest contents so far.
    reserved_bytes: u64,
    /// How many transfers write the buffer, and how many read it, that the tile has not yet waited for.
    pending_writes: u32,
    pending_reads: u32,
}

pub struct TileMemory<'g> {
    types: &'g [BufferType],
    buffers: Vec<BufferState>,
    /// The size of the whole memory, in bytes.
    size: u64,
    current: TileFootprint,
    pub peak: TileFootprint,
}

impl<'g> TileMemory<'g> {
    /// A memory of `size` bytes, in which `reserved` is already in use and no buffer has been written.
    pub fn new(types: &'g [BufferType], size: u64, reserved: TileFootprint) -> TileMemory<'g> {
        TileMemory {
            types,
            buffers: vec![BufferState::default(); types.len()],
            size,
            current: reserved,
            peak: reserved,
        }
    }

    pub fn free_bytes(&self) -> u64 {
        self.size.saturating_sub(self.current.total())
    }

    /// Raises the peak, if need be, for a body that allocated `scratch` bytes on top of what the memory holds.
    pub fn note_scratch(&mut self, scratch: u64) {
        if self.current.total() + scratch > self.peak.total() {
            self.peak = TileFootprint { scratch, ..self.current };
        }
    }

    /// Makes sure that at least `bytes` are set aside for a buffer, or fails if the memory would overflow.
    pub fn reserve(&mut self, buffer: usize, bytes: u64) -> Result<()> {
        let (free, reserved) = (self.free_bytes(), &mut self.buffers[buffer].reserved_bytes);
        if bytes.saturating_sub(*reserved) > free {
            let (name, left, size) = (&self.types[buffer].name, free + *reserved, self.size);
            return Err(Error::limit(format!(
                "memory overflow: `{name}` needs {bytes} bytes, but {left} of the tile's {size} are left; {MORE_ROOM}"
            )));
        }
        self.current.buffers += bytes.saturating_sub(*reserved);
        *reserved = bytes.max(*reserved);
        self.note_scratch(0);
        Ok(())
    }

    pub fn read(&self, buffer: usize) -> Result<&Tensor<'static>> {
        let name = &self.types[buffer].name;
        match &self.buffers[buffer] {
            BufferState { pending_writes: 1.., .. } => {
                Err(Error::data(format!("`{name}` is read before the wait for the transfer that fills it")))
            }
            BufferState { contents: Some(contents), .. } => Ok(contents),
            _ => Err(Error::data(format!("`{name}` is read before anything is written to it"))),
        }
    }

    /// The bytes that a transfer of the buffer's contents moves.
    pub fn bytes(&self, buffer: usize) -> u64 {
        self.buffers[buffer].bytes
    }

    /// Checks that no transfer is using the buffer, and that contents of this `shape` fit in it.
    pub fn check_writable(&self, buffer: usize, shape: &[usize]) -> Result<()> {
        let (BufferType { name, shape: capacity, .. }, state) = (&self.types[buffer], &self.buffers[buffer]);
        if state.pending_writes + state.pending_reads > 0 {
            let verb = if state.pending_writes > 0 { "fills" } else { "reads" };
            return Err(Error::data(format!(
                "a race: `{name}` is written before the wait for a transfer that {verb} it"
            )));
        }
        match shape.iter().zip(capacity).all(|(size, capacity)| size <= capacity) {
            true => Ok(()),
            false => {
                Err(Error::data(format!("out of range: `{name}` has room for the shape {capacity:?}, not {shape:?}")))
            }
        }
    }

    /// Replaces a buffer's contents, which take up `bytes` of the memory.
    pub fn write(&mut self, buffer: usize, contents: Tensor<'static>, bytes: u64) -> Result<()> {
        self.check_writable(buffer, contents.shape())?;
        self.reserve(buffer, bytes)?;
        let state = &mut self.buffers[buffer];
        (state.contents, state.bytes, state.are_buckets) = (Some(contents), bytes, false);
        Ok(())
    }

    /// Marks the buffer's present contents as buckets from `tile.buckets`, which cost a compute body extra cycles to
    /// search.
    pub fn note_buckets(&mut self, buffer: usize) {
        self.buffers[buffer].are_buckets = true;
    }

    pub fn holds_buckets(&self, buffer: usize) -> bool {
        self.buffers[buffer].are_buckets
    }

    /// Records that a transfer has started to use a buffer.
    pub fn lock(&mut self, lock: BufferLock) {
        *self.pending_count(lock) += 1;
    }

    /// Records that the tile has waited for the transfer that held `lock`.
    pub fn unlock(&mut self, lock: BufferLock) {
        *self.pending_count(lock) -= 1;
    }

    fn pending_count(&mut self, lock: BufferLock) -> &mut u32 {
        match lock {
            BufferLock::Read(buffer) => &mut self.buffers[buffer].pending_reads,
            BufferLock::Write(buffer) => &mut self.buffers[buffer].pending_writes,
        }
    }
}
