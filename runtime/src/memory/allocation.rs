//! Owned, untyped memory for an array. An allocation gets a fresh block from the system, except that one made for a
//! kernel call first looks for a spare block, and leaves its block as a spare when it is dropped.
//!
//! Invariant: an [`Allocation`] has a block of at least `bytes` until it is dropped.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::block::MemoryBlock;
use super::budget::{self, out_of_memory};
use super::spare::{self, BlockUse, release_spare_memory};
use crate::Result;
use crate::system::interrupt;

/// A result may stay in a block of up to this many times its size. Growth by doubling alone can leave it in a block of
/// twice its size, which should not cost a copy.
const MAX_CAPACITY_RATIO: usize = 3;

/// Unused capacity up to this size is never worth a copy to reclaim.
const SLACK_BYTES: usize = 64 << 10;

/// Owned raw bytes, 64-byte aligned.
#[derive(Debug)]
pub struct Allocation {
    block: ManuallyDrop<MemoryBlock>,
    bytes: usize,
    /// The kind of spare that the block becomes when it is dropped. `None` if it goes back to the system.
    reuse_as: Option<BlockUse>,
}

impl Allocation {
    pub fn uninit(bytes: usize) -> Result<Allocation> {
        Allocation::fresh(bytes, false, None)
    }

    pub fn zeroed(bytes: usize) -> Result<Allocation> {
        Allocation::fresh(bytes, true, None)
    }

    fn fresh(bytes: usize, zeroed: bool, reuse_as: Option<BlockUse>) -> Result<Allocation> {
        if bytes >= budget::LARGE_BYTES {
            interrupt::check()?;
        }
        let block = retry_without_spares(bytes, || MemoryBlock::new(bytes, zeroed))?;
        Ok(Allocation { block: ManuallyDrop::new(block), bytes, reuse_as })
    }

    /// An allocation for a kernel call. Calls are likely to be repeated, so it takes a spare block if one fits, and
    /// leaves a spare behind.
    pub(crate) fn reused(bytes: usize, zeroed: bool) -> Result<Allocation> {
        let reuse_as = Some(BlockUse::Fixed);
        let Some(block) = spare::take(BlockUse::Fixed, bytes) else {
            return Allocation::fresh(bytes, zeroed, reuse_as);
        };
        if zeroed {
            // SAFETY: the block has this many bytes, and nothing else can reach it.
            unsafe { block.as_ptr().write_bytes(0, bytes) };
        }
        Ok(Allocation { block: ManuallyDrop::new(block), bytes, reuse_as })
    }

    /// Changes the size and keeps the contents. Added bytes are 0 if `zeroed` is set, and otherwise have any value.
    pub(crate) fn resize(&mut self, bytes: usize, zeroed: bool) -> Result<()> {
        if bytes > self.block.capacity() {
            match spare::take(BlockUse::Growing, bytes) {
                Some(block) => {
                    // SAFETY: the blocks are distinct and ours alone, and the new one is the larger.
                    unsafe { block.as_ptr().copy_from_nonoverlapping(self.as_ptr(), self.bytes) };
                    let outgrown = std::mem::replace(&mut *self.block, block);
                    release(self.reuse_as, outgrown);
                }
                None => retry_without_spares(bytes, || self.block.resize(bytes))?,
            }
            self.reuse_as = Some(BlockUse::Growing);
        }
        if zeroed && bytes > self.bytes {
            // SAFETY: the block now has `bytes`, and is ours alone.
            unsafe { self.as_ptr().add(self.bytes).write_bytes(0, bytes - self.bytes) };
        }
        self.bytes = bytes;
        Ok(())
    }

    /// An allocation that holds the first `bytes`, for a result to keep. If the block is much larger than that, the
    /// bytes are copied to a smaller one, unless there is no memory for the copy.
    pub fn shrink_to(self: Arc<Allocation>, bytes: usize) -> Arc<Allocation> {
        let bytes = bytes.min(self.bytes);
        if self.block.capacity() <= bytes.saturating_mul(MAX_CAPACITY_RATIO).saturating_add(SLACK_BYTES) {
            return self;
        }
        let Ok(smaller) = Allocation::reused(bytes, false) else { return self };
        // SAFETY: the blocks are distinct, and both have this many bytes. Code that writes through `as_ptr` is
        // responsible for not doing so while another thread runs this copy.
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
        release(self.reuse_as, unsafe { ManuallyDrop::take(&mut self.block) });
    }
}

/// Keeps the block as a spare if it is to be reused, and otherwise frees it.
fn release(reuse_as: Option<BlockUse>, block: MemoryBlock) {
    if let Some(reuse_as) = reuse_as {
        spare::keep(reuse_as, block);
    }
}

/// Runs `request`, and if it fails, frees the spare blocks and runs it again. Spare blocks must never be the reason
/// that memory runs out. `bytes` is only for the error message.
fn retry_without_spares<T>(bytes: usize, mut request: impl FnMut() -> Option<T>) -> Result<T> {
    let granted = request().or_else(|| {
        release_spare_memory();
        request()
    });
    granted.ok_or_else(|| out_of_memory::<u8>(bytes))
}

/// Returns the error that allocating this many bytes would give, but allocates nothing.
pub fn check_room_for(bytes: usize) -> Result<()> {
    retry_without_spares(bytes, || budget::allows(0, bytes).then_some(()))
}
