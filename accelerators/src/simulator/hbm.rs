//! The bandwidth of HBM, which all of a chip's channels share.
//!
//! A transfer asks for the rate at which its channel alone would move it. While those in flight ask for more than HBM has,
//! all are slowed by the same factor. So one count of *progress*, which gains a cycle in each cycle at full speed, tells
//! when each of them ends.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Progress counts in these parts of a cycle, and rates in these parts of a byte. Whole numbers add up without drift.
const PARTS: u128 = 1 << 24;

pub struct Hbm {
    /// The parts of a byte that it moves in a cycle, and those that the transfers in flight ask for.
    bandwidth: u128,
    demand: u128,
    /// The cycle up to which `progress` is counted.
    now: u64,
    progress: u128,
    /// For each transfer: the progress at which it ends, its tile, and its demand.
    in_flight: BinaryHeap<Reverse<(u128, usize, u128)>>,
}

impl Hbm {
    pub fn new(bytes_per_cycle: f64) -> Hbm {
        let bandwidth = ((bytes_per_cycle * PARTS as f64) as u128).max(1);
        Hbm { bandwidth, demand: 0, now: 0, progress: 0, in_flight: BinaryHeap::new() }
    }

    /// The cycles that pass for each cycle of progress, as a numerator over `bandwidth`.
    fn load(&self) -> u128 {
        self.demand.max(self.bandwidth)
    }

    fn advance(&mut self, to: u64) {
        self.progress += u128::from(to - self.now) * PARTS * self.bandwidth / self.load();
        self.now = to;
    }

    /// At `cycle`, a tile starts to move `bytes` that would take this many `cycles`, at least 1, with HBM to itself.
    pub fn start(&mut self, cycle: u64, tile: usize, bytes: u64, cycles: u64) {
        self.advance(cycle);
        let demand = (u128::from(bytes) * PARTS).div_ceil(cycles.into());
        self.demand += demand;
        self.in_flight.push(Reverse((self.progress + u128::from(cycles) * PARTS, tile, demand)));
    }

    /// The cycle at which the next transfer ends unless another starts first, and its tile.
    pub fn next_end(&self) -> Option<(u64, usize)> {
        let &Reverse((goal, tile, _)) = self.in_flight.peek()?;
        let cycles = (goal.saturating_sub(self.progress) * self.load()).div_ceil(PARTS * self.bandwidth);
        Some((self.now.saturating_add(cycles.try_into().unwrap_or(u64::MAX)), tile))
    }

    /// Ends that transfer, at its `cycle`.
    pub fn end(&mut self, cycle: u64) {
        self.advance(cycle);
        self.demand -= self.in_flight.pop().map_or(0, |Reverse((.., demand))| demand);
    }
}
