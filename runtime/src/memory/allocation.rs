//! The memory of arrays: fresh blocks, and for calls, spare ones.
//!
//! Invariant: an [`Allocation`] has a block of at least `bytes` until it is dropped.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::block::Block;
use super::budget;
use super::spare::{self, Use, release_spare_memory};
use crate::system::interrupt;
use crate::{Error, Result};

/// A result may keep a block of this many times its size. Doubling alone can leave it in one of twice its size.
const MOST_ROOM: usize = 3;

/// Room that is not worth a copy to give back.
const SLACK: usize = 64 << 10;

/// Owned raw bytes, 64-byte aligned.
#[derive(Debug)]
pub struct Allocation {
    block: ManuallyDrop<Block>,
    bytes: usize,
    /// What the block is kept for afterwards, if it is a call's.
    used: Option<Use>,
}

impl Allocation {
    pub fn uninit(bytes: usize) -> Result<Allocation> {
        Allocation::fresh(bytes, false, None)
    }

    pub fn zeroed(bytes: usize) -> Result<Allocation> {
        Allocation::fresh(bytes, true, None)
    }

    fn fresh(bytes: usize, zeroed: bool, used: Option<Use>) -> Result<Allocation> {
        if bytes >= budget::LARGE {
            interrupt::check()?;
        }
        let block = insist(bytes, || Block::new(bytes, zeroed))?;
        Ok(Allocation { block: ManuallyDrop::new(block), bytes, used })
    }

    /// For a call, which is likely to be repeated.
    pub(crate) fn reused(bytes: usize, zeroed: bool) -> Result<Allocation> {
        let used = Some(Use::Fixed);
        let Some(block) = spare::take(Use::Fixed, bytes) else { return Allocation::fresh(bytes, zeroed, used) };
        if zeroed {
            // SAFETY: the block has this many bytes, and nothing else can reach it.
            unsafe { block.as_ptr().write_bytes(0, bytes) };
        }
        Ok(Allocation { block: ManuallyDrop::new(block), bytes, used })
    }

    /// Changes the size, keeping the contents. Bytes that are added are `zeroed`, or have any value.
    pub(crate) fn resize(&mut self, bytes: usize, zeroed: bool) -> Result<()> {
        if bytes > self.block.capacity() {
            match spare::take(Use::Growing, bytes) {
                Some(block) => {
                    // SAFETY: the blocks are distinct and ours alone, and the new one is the larger.
                    unsafe { block.as_ptr().copy_from_nonoverlapping(self.as_ptr(), self.bytes) };
                    let outgrown = std::mem::replace(&mut *self.block, block);
                    give_back(self.used, outgrown);
                }
                None => insist(bytes, || self.block.resize(bytes))?,
            }
            self.used = Some(Use::Growing);
        }
        if zeroed && bytes > self.bytes {
            // SAFETY: the block now has `bytes`, and is ours alone.
            unsafe { self.as_ptr().add(self.bytes).write_bytes(0, bytes - self.bytes) };
        }
        self.bytes = bytes;
        Ok(())
    }

    /// The first `bytes`, for a result to keep. They move out of a block that is much larger, if there is the memory.
    pub fn fitted(self: Arc<Allocation>, bytes: usize) -> Arc<Allocation> {
        let bytes = bytes.min(self.bytes);
        if self.block.capacity() <= bytes.saturating_mul(MOST_ROOM).saturating_add(SLACK) {
            return self;
        }
        let Ok(smaller) = Allocation::reused(bytes, false) else { return self };
        // SAFETY: the blocks are distinct and both have this many bytes. Whoever writes through `as_ptr` answers for
        // doing so while another thread is here.
        unsafe { smaller.as_ptr().copy_from_nonoverlapping(self.as_ptr(), bytes) };
        Arc::new(smaller)
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.block.as_ptr()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: nothing uses the block after this.
        give_back(self.used, unsafe { ManuallyDrop::take(&mut self.block) });
    }
}

fn give_back(used: Option<Use>, block: Block) {
    if let Some(used) = used {
        spare::keep(used, block);
    }
}

/// Spare blocks must never be the reason that a request for `bytes` fails.
pub(crate) fn insist<T>(bytes: usize, mut request: impl FnMut() -> Option<T>) -> Result<T> {
    let granted = request().or_else(|| {
        release_spare_memory();
        request()
    });
    granted.ok_or_else(|| out_of_memory::<u8>(bytes))
}

pub(crate) fn out_of_memory<T>(len: usize) -> Error {
    let limit = budget::budget().map_or(String::new(), |bytes| format!(" within the budget of {bytes}"));
    Error::memory(format!("cannot allocate {} bytes of memory{limit}", len as u128 * size_of::<T>() as u128))
}
