//! The memories between the unit and its matrices. This models only timing and traffic: a read returns the cycle at
//! which its values arrive, and the controllers fetch the values themselves.
//!
//! On a machine with a [`MemoryHierarchy`], the stationary (left) factor comes through a FIFO that reads ahead, and the
//! streaming (right) factor through a cache. Partial sums that do not fit on the chip go to DRAM and back. On a machine
//! without one, every access has the same latency, and there is room for any number of partial sums.

use std::collections::VecDeque;
use std::ops::Range;

use sparsec_runtime::Result;

use super::dram::Dram;
use crate::profile::{DramTraffic, ProductCounts};
use crate::simulator::machine::{FlexagonUnit, MemoryHierarchy};

pub struct UnitMemory {
    /// The cycles of an access that does not go to DRAM.
    latency: u64,
    value_bytes: u64,
    hierarchy: Option<HierarchyState>,
    /// The cycle at which the last write is complete, not counting its time in DRAM.
    writes_done_at: u64,
    /// The bytes of partial sums that are on the chip.
    psum_bytes: u64,
    pub counts: ProductCounts,
}

/// What the FIFO, the cache and DRAM hold during a run.
struct HierarchyState {
    sizes: MemoryHierarchy,
    dram: Dram,
    /// The groups of values that are in the FIFO or on their way to it, as (number of values, cycle of arrival).
    fifo: VecDeque<(u64, u64)>,
    /// The lines in each cache set, the most recently used first. Sets are added on first use, because most of a large
    /// cache is never used.
    sets: Vec<Vec<u64>>,
    set_count: u64,
    ways: usize,
    traffic: DramTraffic,
}

impl HierarchyState {
    /// Returns whether the cache holds `line`. Either way, the line becomes the most recently used in its set.
    fn look_up(&mut self, line: u64) -> bool {
        let set_index = (line % self.set_count) as usize;
        if set_index >= self.sets.len() {
            self.sets.resize_with(set_index + 1, Vec::new);
        }
        let set = &mut self.sets[set_index];
        let found = set.iter().position(|&cached| cached == line);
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

impl UnitMemory {
    pub fn new(unit: &FlexagonUnit, clock_ghz: f64, value_bytes: u64) -> UnitMemory {
        let hierarchy = unit.hierarchy.clone().map(|sizes| HierarchyState {
            dram: Dram::new(sizes.dram_latency(clock_ghz), sizes.dram_gb_per_s / clock_ghz),
            fifo: VecDeque::new(),
            sets: Vec::new(),
            set_count: (sizes.lines() / sizes.ways).max(1),
            ways: sizes.ways.min(sizes.lines()) as usize,
            traffic: DramTraffic::default(),
            sizes,
        });
        UnitMemory {
            latency: unit.mem_latency,
            value_bytes,
            hierarchy,
            writes_done_at: 0,
            psum_bytes: 0,
            counts: ProductCounts::default(),
        }
    }

    /// The cycle at which a request made at `cycle` arrives if it need not go to DRAM.
    pub fn earliest(&self, cycle: u64) -> u64 {
        cycle + self.latency
    }

    /// Reads the next `count` values of the left factor, which has `remaining` more after them. Returns the cycle at
    /// which they arrive.
    pub fn read_stationary(&mut self, cycle: u64, count: u64, remaining: u64) -> u64 {
        self.counts.left_reads += count;
        let (mut arrival, bytes, mut missing) = (self.earliest(cycle), self.value_bytes, count);
        let Some(HierarchyState { dram, fifo, sizes, traffic, .. }) = &mut self.hierarchy else { return arrival };
        dram.advance(cycle);
        while let Some((ready, arrives_at)) = fifo.front_mut().filter(|_| missing > 0) {
            let taken = missing.min(*ready);
            (*ready, missing, arrival) = (*ready - taken, missing - taken, arrival.max(*arrives_at));
            fifo.pop_front_if(|front| front.0 == 0);
        }
        if missing > 0 {
            arrival = arrival.max(dram.read(cycle, missing * bytes));
        }
        let ahead = remaining.min(sizes.fifo_bytes / bytes) - fifo.iter().map(|&(count, _)| count).sum::<u64>();
        // The FIFO has room to read ahead only once the requested values have left it.
        fifo.extend((ahead > 0).then(|| (ahead, dram.read(arrival, ahead * bytes))));
        traffic.left += count * bytes;
        arrival
    }

    /// Reads a non-empty range of `positions` of the right factor. Returns the cycle at which the values arrive.
    pub fn read_streaming(&mut self, cycle: u64, positions: Range<usize>) -> u64 {
        self.counts.right_reads += positions.len() as u64;
        let mut arrival = self.earliest(cycle);
        let Some(hierarchy) = &mut self.hierarchy else { return arrival };
        let line_bytes = hierarchy.sizes.line_bytes;
        for line in positions.start as u64 * self.value_bytes / line_bytes
            ..(positions.end as u64 * self.value_bytes).div_ceil(line_bytes)
        {
            if !hierarchy.look_up(line) {
                arrival = arrival.max(hierarchy.dram.read(cycle, line_bytes));
                (hierarchy.traffic.right, hierarchy.traffic.misses) =
                    (hierarchy.traffic.right + line_bytes, hierarchy.traffic.misses + 1);
            }
        }
        arrival
    }

    /// Stores `count` partial sums. Returns whether they spilled to DRAM, because the chip had no room for them.
    pub fn store_partial_sums(&mut self, cycle: u64, count: u64) -> Result<bool> {
        self.counts.psum_writes += count;
        let bytes = count * self.value_bytes;
        if let Some(hierarchy) =
            self.hierarchy.as_mut().filter(|hierarchy| self.psum_bytes + bytes > hierarchy.sizes.psum_kib << 10)
        {
            hierarchy.dram.write(cycle, bytes)?;
            hierarchy.traffic.psums += bytes;
            return Ok(true);
        }
        self.psum_bytes += bytes;
        self.counts.psum_peak_bytes = self.counts.psum_peak_bytes.max(self.psum_bytes);
        Ok(false)
    }

    /// Reads back and frees `count` partial sums, and returns the cycle at which they arrive. `is_spilled` is what
    /// [`Self::store_partial_sums`] returned for them.
    pub fn load_partial_sums(&mut self, cycle: u64, count: u64, is_spilled: bool) -> u64 {
        self.counts.psum_reads += count;
        let bytes = count * self.value_bytes;
        let Some(hierarchy) = self.hierarchy.as_mut().filter(|_| is_spilled) else {
            self.psum_bytes -= bytes;
            return cycle;
        };
        hierarchy.traffic.psums += bytes;
        hierarchy.dram.read(cycle, bytes)
    }

    /// Writes `count` values of the product, the last of them at `cycle`. The controller does not wait for writes, but
    /// the run ends only when they are complete.
    pub fn write(&mut self, cycle: u64, count: u64) -> Result<()> {
        self.counts.product_writes += count;
        self.writes_done_at = self.writes_done_at.max(self.earliest(cycle));
        if let Some(hierarchy) = &mut self.hierarchy {
            hierarchy.traffic.product += count * self.value_bytes;
            hierarchy.dram.write(cycle, count * self.value_bytes)?;
        }
        Ok(())
    }

    /// Returns the counts of a run whose controller stops at `cycle`.
    pub fn finish(mut self, cycle: u64) -> ProductCounts {
        let written = self.hierarchy.as_mut().map_or(0, |hierarchy| hierarchy.dram.finish()).max(self.writes_done_at);
        ProductCounts {
            cycles: cycle.max(written),
            dram: self.hierarchy.map(|hierarchy| hierarchy.traffic),
            ..self.counts
        }
    }
}
