//! Detects data races: accesses to one byte by two threads that no barrier orders. Threads run one at a time here, so
//! results alone would hide most races.
//!
//! Three patterns are allowed because they are harmless on a GPU: a store that does not change the value; a load that
//! races with atomics, such as the one before an `atom.cas` loop; and a store that only a shuffle separates from
//! earlier loads. Only two loads of each byte are remembered, so a race can be missed.

use super::WARP;
use crate::error::{CuResultCode, Result};
use crate::settings::SETTINGS;

/// Histories are allocated in pages of this many bytes. It is a multiple of the widest access, so that none straddles
/// two pages.
const PAGE: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MemoryUse {
    Load,
    NonCoherentLoad,
    Store { changes: bool },
    Atomic,
}

/// Which thread accessed a byte, and when.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct AccessStamp {
    block: u32,
    thread: u32,
    /// The value of [`BarrierOrder`]'s clock at the access. 0 means that there has been no access.
    time: u32,
}

/// Records the barriers that the running block has passed, to decide whether two accesses are ordered. Its clock,
/// `time`, ticks at each barrier or other collective instruction.
pub(super) struct BarrierOrder {
    block: u32,
    time: u32,
    /// The time of the latest barrier of the whole block.
    block_barrier: u32,
    /// For each thread, when it last passed a barrier with each lane of its warp.
    fenced: Vec<[u32; WARP]>,
    /// For each thread, when it last ran any collective instruction, such as a shuffle, with each lane of its warp.
    met: Vec<[u32; WARP]>,
}

impl BarrierOrder {
    pub fn new(threads: usize) -> BarrierOrder {
        let never = vec![[0; WARP]; threads];
        BarrierOrder { block: 0, time: 1, block_barrier: 1, fenced: never.clone(), met: never }
    }

    pub fn start_block(&mut self, block: u32) {
        self.block = block;
        self.pass_block_barrier();
    }

    pub fn pass_block_barrier(&mut self) {
        self.time += 1;
        self.block_barrier = self.time;
    }

    /// Records that these `lanes` of the warp that starts at thread `first` have run a collective instruction together.
    pub fn meet(&mut self, first: usize, lanes: u32, is_barrier: bool) {
        self.time += 1;
        let times: [u32; WARP] = std::array::from_fn(|lane| self.time * (lanes >> lane & 1));
        for table in [&mut self.met, &mut self.fenced].into_iter().take(1 + usize::from(is_barrier)) {
            for lane in (0..WARP).filter(|&lane| times[lane] != 0) {
                let old = &mut table[first + lane];
                *old =
                    if lanes == u32::MAX { times } else { std::array::from_fn(|other| old[other].max(times[other])) };
            }
        }
    }

    /// Fails unless the `earlier` access is ordered before the current access of `thread`. `meetings` is `fenced` or
    /// `met`, and `kind` describes the earlier access for the message.
    #[inline]
    fn check(&self, earlier: AccessStamp, kind: &str, thread: usize, meetings: &[[u32; WARP]]) -> Result<()> {
        let other = earlier.thread as usize;
        let in_warp = || other / WARP == thread / WARP && earlier.time < meetings[thread][other % WARP];
        let in_block = || other == thread || earlier.time < self.block_barrier || in_warp();
        if earlier.time == 0 || (earlier.block == self.block && in_block()) || SETTINGS.allows_races {
            return Ok(());
        }
        Err(CuResultCode::LaunchFailed.because(format!("race with {kind} by block {}, thread {other}", earlier.block)))
    }
}

#[derive(Clone, Copy, Default)]
struct ByteHistory {
    store: AccessStamp,
    atomic: AccessStamp,
    /// The latest load, and the earlier load that is most likely to race: the one whose thread is furthest away.
    loads: [AccessStamp; 2],
    non_coherent: bool,
}

/// The accesses that this launch has made to the bytes of one allocation or shared variable.
#[derive(Default)]
pub(super) struct RaceHistory {
    pages: Vec<Option<Box<[ByteHistory; PAGE]>>>,
}

impl RaceHistory {
    pub fn record(
        &mut self,
        offset: usize,
        length: usize,
        usage: MemoryUse,
        thread: usize,
        order: &BarrierOrder,
    ) -> Result<()> {
        if self.pages.len() <= offset / PAGE {
            self.pages.resize(offset / PAGE + 1, None);
        }
        let page = self.pages[offset / PAGE].get_or_insert_with(|| Box::new([ByteHistory::default(); PAGE]));
        let now = AccessStamp { block: order.block, thread: thread as u32, time: order.time };
        for byte in &mut page[offset % PAGE..][..length] {
            match usage {
                MemoryUse::NonCoherentLoad => byte.non_coherent = true,
                MemoryUse::Load => {
                    order.check(byte.store, "a store", thread, &order.fenced)?;
                    let distance = |load: AccessStamp| {
                        let is_recent = load.time >= order.block_barrier;
                        (load.time != 0, load.block != now.block, is_recent, load.thread ^ now.thread)
                    };
                    let [latest, other] = byte.loads;
                    byte.loads = [now, if distance(latest) >= distance(other) { latest } else { other }];
                }
                MemoryUse::Store { changes } => {
                    order.check(byte.atomic, "an atomic", thread, &order.fenced)?;
                    if changes {
                        order.check(byte.store, "a store", thread, &order.fenced)?;
                        byte.loads.iter().try_for_each(|&load| order.check(load, "a load", thread, &order.met))?;
                    }
                    byte.store = now;
                }
                MemoryUse::Atomic => {
                    order.check(byte.store, "a store", thread, &order.fenced)?;
                    byte.atomic = now;
                }
            }
            if byte.non_coherent && (byte.store.time != 0 || byte.atomic.time != 0) {
                return Err(CuResultCode::IllegalAddress.because("`ld.global.nc` reads memory that this launch writes"));
            }
        }
        Ok(())
    }
}
