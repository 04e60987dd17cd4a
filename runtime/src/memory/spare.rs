//! Large blocks that calls have freed, kept for the next ones.
//!
//! The allocator hands such a block back to the system, and faulting its pages in again can take several times as long
//! as the kernel that fills them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::block::Block;

/// The allocator reuses smaller blocks itself.
const SMALLEST: usize = 128 << 10;

/// The most bytes that are kept.
const LIMIT: usize = 512 << 20;

static SPARE: Mutex<Spare> = Mutex::new(Spare(Vec::new()));

/// What a block is for. Each use has blocks of its own, or arrays that grow would take those that others fit exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// An array of a known size, which takes the best fit up to twice that.
    Fixed,
    /// An array that is being appended to. It takes the largest block, in which it is likeliest to stay.
    Growing,
}

/// The oldest comes first.
struct Spare(Vec<(Use, Block)>);

impl Spare {
    fn take(&mut self, wanted: Use, bytes: usize) -> Option<Block> {
        let fitting = (self.0.iter().enumerate())
            .filter(|(_, (own, block))| *own == wanted && block.capacity() >= bytes)
            .map(|(number, (_, block))| (number, block.capacity()));
        // Of equals, the newest is the likeliest to be in a cache.
        let (number, _) = match wanted {
            Use::Fixed => fitting.rev().filter(|&(_, room)| room / 2 <= bytes).min_by_key(|&(_, room)| room),
            Use::Growing => fitting.max_by_key(|&(_, room)| room),
        }?;
        Some(self.0.remove(number).1)
    }

    /// Returns the blocks that have to make way.
    fn keep(&mut self, used: Use, block: Block) -> Vec<(Use, Block)> {
        self.0.push((used, block));
        let mut total = 0;
        let overflows = |(_, block): &(Use, Block)| {
            total += block.capacity();
            total > LIMIT
        };
        let surplus = self.0.iter().rposition(overflows).map_or(0, |last| last + 1);
        self.0.drain(..surplus).collect()
    }
}

fn spare() -> MutexGuard<'static, Spare> {
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A block of at least `bytes`, with any contents.
pub fn take(wanted: Use, bytes: usize) -> Option<Block> {
    (bytes >= SMALLEST).then(|| spare().take(wanted, bytes))?
}

pub fn keep(used: Use, block: Block) {
    if (SMALLEST..=LIMIT).contains(&block.capacity()) {
        // Unmapping is slow, so it waits until the lock is free.
        let surplus = spare().keep(used, block);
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

    fn holding(used: Use, sizes: &[usize]) -> Spare {
        let mut spare = Spare(Vec::new());
        sizes.iter().for_each(|size| _ = spare.keep(used, Block::new(size * MIB, false).unwrap()));
        spare
    }

    fn taken(spare: &mut Spare, wanted: Use, size: usize) -> Option<usize> {
        spare.take(wanted, size * MIB).map(|block| block.capacity() / MIB)
    }

    #[test]
    fn a_fixed_array_takes_the_best_fit_up_to_twice_its_size() {
        let mut spare = holding(Use::Fixed, &[3, 8, 5, 9]);
        assert_eq!([(); 3].map(|()| taken(&mut spare, Use::Fixed, 4)), [Some(5), Some(8), None]);
        assert_eq!(taken(&mut spare, Use::Growing, 1), None);
    }

    #[test]
    fn a_growing_array_takes_the_largest_block_that_holds_it() {
        let mut spare = holding(Use::Growing, &[3, 20, 1]);
        assert_eq!([(); 3].map(|()| taken(&mut spare, Use::Growing, 2)), [Some(20), Some(3), None]);
    }

    #[test]
    fn the_oldest_blocks_make_way() {
        let whole = LIMIT / MIB;
        let spare = holding(Use::Fixed, &[1, whole / 2, 2, whole / 2]);
        assert_eq!(spare.0.iter().map(|(_, block)| block.capacity() / MIB).collect::<Vec<_>>(), [2, whole / 2]);
    }
}
