//! Shares the bandwidth of high-bandwidth memory (HBM) among the transfers in flight, and tells when each ends.
//!
//! A transfer *demands* the rate at which its channel alone would move it. While the demands add up to more than HBM's
//! bandwidth, all transfers are slowed by the same factor. So one counter, *progress*, serves for all of them: it gains
//! 1 per cycle at full speed and less under overload, and a transfer that would take n cycles alone ends when progress
//! has gained n.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// The fixed-point form of 1, for progress and for rates. Integers add up without the drift that floats would have.
const FIXED_ONE: u128 = 1 << 24;

pub struct Hbm {
    /// HBM's rate in bytes per cycle, in fixed point.
    bandwidth: u128,
    /// The sum of the rates that the transfers in flight demand, in the same unit as `bandwidth`.
    demand: u128,
    /// The cycle up to which `progress` is counted.
    now: u64,
    progress: u128,
    /// For each transfer: the progress at which it ends, its tile, and the rate that it demands.
    in_flight: BinaryHeap<Reverse<(u128, usize, u128)>>,
}

impl Hbm {
    pub fn new(bytes_per_cycle: f64) -> Hbm {
        let bandwidth = ((bytes_per_cycle * FIXED_ONE as f64) as u128).max(1);
        Hbm { bandwidth, demand: 0, now: 0, progress: 0, in_flight: BinaryHeap::new() }
    }

    /// The demand, but at least the bandwidth. Transfers are slowed by this divided by `bandwidth`.
    fn effective_demand(&self) -> u128 {
        self.demand.max(self.bandwidth)
    }

    fn advance(&mut self, to: u64) {
        self.progress += u128::from(to - self.now) * FIXED_ONE * self.bandwidth / self.effective_demand();
        self.now = to;
    }

    /// Starts a transfer of `bytes` for `tile` at `cycle`. `cycles`, at least 1, is how long it would take with HBM to
    /// itself.
    pub fn start(&mut self, cycle: u64, tile: usize, bytes: u64, cycles: u64) {
        self.advance(cycle);
        let demand = (u128::from(bytes) * FIXED_ONE).div_ceil(cycles.into());
        self.demand += demand;
        self.in_flight.push(Reverse((self.progress + u128::from(cycles) * FIXED_ONE, tile, demand)));
    }

    /// The cycle and the tile of the next transfer to end, provided that no other starts before then. `None` if none is
    /// in flight.
    pub fn next_end(&self) -> Option<(u64, usize)> {
        let &Reverse((goal, tile, _)) = self.in_flight.peek()?;
        let cycles =
            (goal.saturating_sub(self.progress) * self.effective_demand()).div_ceil(FIXED_ONE * self.bandwidth);
        Some((self.now.saturating_add(cycles.try_into().unwrap_or(u64::MAX)), tile))
    }

    /// Ends the transfer that [`Self::next_end`] has reported, at the `cycle` that it gave.
    pub fn end(&mut self, cycle: u64) {
        self.advance(cycle);
        self.demand -= self.in_flight.pop().map_or(0, |Reverse((.., demand))| demand);
    }
}
