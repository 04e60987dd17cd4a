//! What lies between the unit and its matrices. Each request returns the cycle at which its values arrive.
//!
//! With no hierarchy every access has one latency, and partial sums have no limit. With one, the stationary factor comes through a
//! FIFO that reads ahead, the streaming one through a cache, and partial sums that find no room go to DRAM and back.

use std::collections::VecDeque;
use std::ops::Range;

use super::dram::Dram;
use super::{Hierarchy, Unit};
use crate::profile::{Counts, Traffic};
use crate::simulator::Trouble;

pub struct Memory {
    latency: u64,
    /// Of one value.
    bytes: u64,
    levels: Option<Levels>,
    /// When the last write is done, DRAM apart.
    written: u64,
    /// The bytes of partial sums on the chip.
    held: u64,
    pub counts: Counts,
}

struct Levels {
    sizes: Hierarchy,
    dram: Dram,
    /// The values that are in the FIFO or on their way: how many, and when they come.
    fifo: VecDeque<(u64, u64)>,
    /// The lines in each set, the latest first. A set is added when it is first used, since most of a large cache never is.
    sets: Vec<Vec<u64>>,
    set_count: u64,
    ways: usize,
    traffic: Traffic,
}

impl Hierarchy {
    pub(super) fn dram_latency(&self, clock_ghz: f64) -> u64 {
        (self.dram_latency_ns * clock_ghz).round() as u64
    }

    pub(super) fn lines(&self) -> u64 {
        (self.cache_kib << 10) / self.line_bytes
    }
}

impl Levels {
    /// Whether the cache has the line, which it then does.
    fn look_up(&mut self, line: u64) -> bool {
        let number = (line % self.set_count) as usize;
        if number >= self.sets.len() {
            self.sets.resize_with(number + 1, Vec::new);
        }
        let set = &mut self.sets[number];
        let found = set.iter().position(|&own| own == line);
        match found {
            Some(at) => set[..=at].rotate_right(1),
            None => {
                set.truncate(self.ways - 1);
                set.insert(0, line);
            }
        }
        found.is_some()
    }
}

impl Memory {
    pub fn new(unit: &Unit, clock_ghz: f64, bytes: u64) -> Memory {
        let levels = unit.hierarchy.clone().map(|sizes| Levels {
            dram: Dram::new(sizes.dram_latency(clock_ghz), sizes.dram_gb_per_s / clock_ghz),
            fifo: VecDeque::new(),
            sets: Vec::new(),
            set_count: (sizes.lines() / sizes.ways).max(1),
            ways: sizes.ways.min(sizes.lines()) as usize,
            traffic: Traffic::default(),
            sizes,
        });
        Memory { latency: unit.mem_latency, bytes, levels, written: 0, held: 0, counts: Counts::default() }
    }

    /// The cycle at which a request arrives if nothing misses.
    pub fn soonest(&self, cycle: u64) -> u64 {
        cycle + self.latency
    }

    /// The next `count` values of the stationary factor, after which there are `remaining` more.
    pub fn stationary(&mut self, cycle: u64, count: u64, remaining: u64) -> u64 {
        self.counts.left_reads += count;
        let (mut arrival, bytes, mut missing) = (self.soonest(cycle), self.bytes, count);
        let Some(Levels { dram, fifo, sizes, traffic, .. }) = &mut self.levels else { return arrival };
        dram.advance(cycle);
        while let Some((ready, comes)) = fifo.front_mut().filter(|_| missing > 0) {
            let taken = missing.min(*ready);
            (*ready, missing, arrival) = (*ready - taken, missing - taken, arrival.max(*comes));
            fifo.pop_front_if(|front| front.0 == 0);
        }
        if missing > 0 {
            arrival = arrival.max(dram.read(cycle, missing * bytes));
        }
        let ahead = remaining.min(sizes.fifo_bytes / bytes) - fifo.iter().map(|own| own.0).sum::<u64>();
        // There is room to read ahead only once these values have left.
        fifo.extend((ahead > 0).then(|| (ahead, dram.read(arrival, ahead * bytes))));
        traffic.left += count * bytes;
        arrival
    }

    /// The values of the streaming factor at these `positions`, of which there are some.
    pub fn streaming(&mut self, cycle: u64, positions: Range<usize>) -> u64 {
        self.counts.right_reads += positions.len() as u64;
        let mut arrival = self.soonest(cycle);
        let Some(levels) = &mut self.levels else { return arrival };
        let size = levels.sizes.line_bytes;
        for line in positions.start as u64 * self.bytes / size..(positions.end as u64 * self.bytes).div_ceil(size) {
            if !levels.look_up(line) {
                arrival = arrival.max(levels.dram.read(cycle, size));
                (levels.traffic.right, levels.traffic.misses) =
                    (levels.traffic.right + size, levels.traffic.misses + 1);
            }
        }
        arrival
    }

    /// Keeps `count` partial sums. Returns whether they had to go to DRAM.
    pub fn keep(&mut self, cycle: u64, count: u64) -> Trouble<bool> {
        self.counts.psum_writes += count;
        let bytes = count * self.bytes;
        if let Some(levels) = self.levels.as_mut().filter(|levels| self.held + bytes > levels.sizes.psum_kib << 10) {
            levels.dram.write(cycle, bytes)?;
            levels.traffic.psums += bytes;
            return Ok(true);
        }
        self.held += bytes;
        self.counts.psum_peak_bytes = self.counts.psum_peak_bytes.max(self.held);
        Ok(false)
    }

    /// Takes back what was kept.
    pub fn take(&mut self, cycle: u64, count: u64, is_spilled: bool) -> u64 {
        self.counts.psum_reads += count;
        let bytes = count * self.bytes;
        let Some(levels) = self.levels.as_mut().filter(|_| is_spilled) else {
            self.held -= bytes;
            return cycle;
        };
        levels.traffic.psums += bytes;
        levels.dram.read(cycle, bytes)
    }

    /// Writes `count` values of the product, the last at this `cycle`. Nothing waits for them but the end.
    pub fn write(&mut self, cycle: u64, count: u64) -> Trouble {
        self.counts.product_writes += count;
        self.written = self.written.max(self.soonest(cycle));
        if let Some(levels) = &mut self.levels {
            levels.traffic.product += count * self.bytes;
            levels.dram.write(cycle, count * self.bytes)?;
        }
        Ok(())
    }

    /// The counts of a run whose controller ends at this `cycle`.
    pub fn finish(mut self, cycle: u64) -> Counts {
        let written = self.levels.as_mut().map_or(0, |levels| levels.dram.finish()).max(self.written);
        Counts { cycles: cycle.max(written), dram: self.levels.map(|levels| levels.traffic), ..self.counts }
    }
}
