//! Counts what a GPU's warps would do, as a measure of a schedule that needs no hardware.
//!
//! The lanes of a warp run in lockstep. So a warp issues a region's operations once for each iteration in which any of
//! its lanes runs them, and the lanes that load in the same iteration share their sectors of memory.

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};

/// The bytes that a GPU fetches from its caches at a time.
const SECTOR_BYTES: usize = 32;

/// What the warps of one launch did.
#[derive(Clone, Debug, Default)]
pub struct LaunchCounts {
    /// How many operations each warp issued.
    pub operations: Vec<u64>,
    /// The bytes of global memory that loads fetched, in whole sectors, and how many of those they asked for.
    pub fetched_bytes: u64,
    pub used_bytes: u64,
    /// The size of all the arrays that the launch was given.
    pub array_bytes: usize,
}

thread_local! {
    static LAUNCHES: RefCell<Option<Vec<LaunchCounts>>> = const { RefCell::new(None) };
}

/// Runs `work`, and returns the counts of each launch that it makes in the interpreter.
pub fn count_launches<T>(work: impl FnOnce() -> T) -> (T, Vec<LaunchCounts>) {
    let outer = LAUNCHES.replace(Some(Vec::new()));
    (work(), LAUNCHES.replace(outer).unwrap_or_default())
}

/// Identifies a run of a region or an operation by a hash of the iterations that lead to it, which lanes in lockstep
/// share.
pub type Moment = u64;

/// The moment of the `step` with this number within `outer`.
pub fn within(outer: Moment, step: u64) -> Moment {
    (outer ^ step).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29)
}

pub struct LaunchCounter {
    warp_size: u64,
    counts: LaunchCounts,
    /// The runs of regions by each warp of the current block.
    runs: FxHashSet<(u64, Moment)>,
    /// A bit for each byte that is asked for, in each sector of each load by a warp of the current block.
    sectors: FxHashMap<(u64, Moment, usize), u32>,
}

impl LaunchCounter {
    /// A counter, if this thread is inside [`count_launches`].
    pub fn if_asked_for(warp_size: u64, array_bytes: usize) -> Option<LaunchCounter> {
        let counts =
            LAUNCHES.with_borrow(Option::is_some).then(|| LaunchCounts { array_bytes, ..LaunchCounts::default() })?;
        Some(LaunchCounter { warp_size, counts, runs: FxHashSet::default(), sectors: FxHashMap::default() })
    }

    pub fn run_region(&mut self, thread: u64, moment: Moment, operations: usize) {
        let warp = thread / self.warp_size;
        if self.runs.insert((warp, moment)) {
            self.counts.operations.resize(self.counts.operations.len().max(warp as usize + 1), 0);
            self.counts.operations[warp as usize] += operations as u64;
        }
    }

    pub fn load(&mut self, thread: u64, moment: Moment, bytes: std::ops::Range<usize>) {
        for byte in bytes {
            let sector = (thread / self.warp_size, moment, byte / SECTOR_BYTES);
            *self.sectors.entry(sector).or_default() |= 1 << (byte % SECTOR_BYTES);
        }
    }

    pub fn finish_block(&mut self) {
        self.runs.clear();
        self.counts.fetched_bytes += (self.sectors.len() * SECTOR_BYTES) as u64;
        self.counts.used_bytes += self.sectors.drain().map(|(_, bits)| u64::from(bits.count_ones())).sum::<u64>();
    }

    pub fn finish_launch(self) {
        LAUNCHES.with_borrow_mut(|launches| launches.as_mut().map(|launches| launches.push(self.counts)));
    }
}
