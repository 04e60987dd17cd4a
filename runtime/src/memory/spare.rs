//! Keeps the large blocks that kernel calls free, for later calls to reuse.
//!
//! The allocator would hand such a block back to the system, and faulting its pages in again can take several times as
//! long as the kernel that fills them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::block::MemoryBlock;

/// Smaller blocks are not kept, because the allocator reuses them itself.
const MIN_BLOCK_BYTES: usize = 128 << 10;

/// The most bytes that are kept in all spare blocks together.
const MAX_TOTAL_BYTES: usize = 512 << 20;

static SPARE: Mutex<SpareBlocks> = Mutex::new(SpareBlocks(Vec::new()));

/// The kind of array that a block held. A block is reused only for the same kind, because growing arrays would
/// otherwise take the blocks that fixed ones fit exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockUse {
    /// An array of a known size. It takes the smallest block that holds it, if that is at most twice its size.
    Fixed,
    /// An array that is being appended to. It takes the largest block, which it is least likely to outgrow.
    Growing,
}

/// The spare blocks, oldest first.
struct SpareBlocks(Vec<(BlockUse, MemoryBlock)>);

impl SpareBlocks {
    fn take(&mut self, wanted: BlockUse, bytes: usize) -> Option<MemoryBlock> {
        let fitting = (self.0.iter().enumerate())
            .filter(|(_, (block_use, block))| *block_use == wanted && block.capacity() >= bytes)
            .map(|(index, (_, block))| (index, block.capacity()));
        // Among blocks of equal size the newest is chosen, since it is the likeliest to be in a cache.
        let (index, _) = match wanted {
            BlockUse::Fixed => {
                fitting.rev().filter(|&(_, capacity)| capacity / 2 <= bytes).min_by_key(|&(_, capacity)| capacity)
            }
            BlockUse::Growing => fitting.max_by_key(|&(_, capacity)| capacity),
        }?;
        Some(self.0.remove(index).1)
    }

    /// Adds a block. Returns the oldest blocks, which are evicted to stay within [`MAX_TOTAL_BYTES`].
    fn keep(&mut self, block_use: BlockUse, block: MemoryBlock) -> Vec<(BlockUse, MemoryBlock)> {
        self.0.push((block_use, block));
        let mut total = 0;
        let overflows = |(_, block): &(BlockUse, MemoryBlock)| {
            total += block.capacity();
            total > MAX_TOTAL_BYTES
        };
        let surplus = self.0.iter().rposition(overflows).map_or(0, |last| last + 1);
        self.0.drain(..surplus).collect()
    }
}

fn spare() -> MutexGuard<'static, SpareBlocks> {
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes and returns a spare block of at least `bytes`, with any contents. Returns `None` if none suits.
pub fn take(wanted: BlockUse, bytes: usize) -> Option<MemoryBlock> {
    (bytes >= MIN_BLOCK_BYTES).then(|| spare().take(wanted, bytes))?
}

/// Keeps a block for reuse, or frees it if it is too small or too large.
pub fn keep(block_use: BlockUse, block: MemoryBlock) {
    if (MIN_BLOCK_BYTES..=MAX_TOTAL_BYTES).contains(&block.capacity()) {
        // Unmapping is slow, so the evicted blocks are dropped after the lock is released.
        let surplus = spare().keep(block_use, block);
        drop(surplus);
    }
}

/// Gives back to the system the memory that is being kept for later calls.
pub fn release_spare_memory() {
    let blocks = std::mem::take(&mut spare().0);
    drop(blocks);
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn spares_of(block_use: BlockUse, sizes: &[usize]) -> SpareBlocks {
        let mut spare = SpareBlocks(Vec::new());
        sizes.iter().for_each(|size| _ = spare.keep(block_use, MemoryBlock::new(size * MIB, false).unwrap()));
        spare
    }

    fn take_mib(spare: &mut SpareBlocks, wanted: BlockUse, size: usize) -> Option<usize> {
        spare.take(wanted, size * MIB).map(|block| block.capacity() / MIB)
    }

    #[test]
    fn a_fixed_array_takes_the_best_fit_up_to_twice_its_size() {
        let mut spare = spares_of(BlockUse::Fixed, &[3, 8, 5, 9]);
        assert_eq!([(); 3].map(|()| take_mib(&mut spare, BlockUse::Fixed, 4)), [Some(5), Some(8), None]);
        assert_eq!(take_mib(&mut spare, BlockUse::Growing, 1), None);
    }

    #[test]
    fn a_growing_array_takes_the_largest_block_that_holds_it() {
        let mut spare = spares_of(BlockUse::Growing, &[3, 20, 1]);
        assert_eq!([(); 3].map(|()| take_mib(&mut spare, BlockUse::Growing, 2)), [Some(20), Some(3), None]);
    }

    #[test]
    fn the_oldest_blocks_make_way() {
        let limit_mib = MAX_TOTAL_BYTES / MIB;
        let spare = spares_of(BlockUse::Fixed, &[1, limit_mib / 2, 2, limit_mib / 2]);
        assert_eq!(spare.0.iter().map(|(_, block)| block.capacity() / MIB).collect::<Vec<_>>(), [2, limit_mib / 2]);
    }
}
