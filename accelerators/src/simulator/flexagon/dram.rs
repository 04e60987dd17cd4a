//! One DRAM channel, which serves requests in the order of their cycles.
//!
//! The controller's clock lags the values that it has sent on, so a write is known before the reads that precede it.
//! Writes therefore wait here until that clock has reached them.

use std::collections::VecDeque;

use sparsec_runtime::Error;

use crate::simulator::Trouble;

pub struct Dram {
    latency: u64,
    bytes_per_cycle: f64,
    free: f64,
    /// The cycle and the bytes of each write that is still to come, in order.
    writes: VecDeque<(u64, u64)>,
    /// When the last write that has been served is done.
    written: u64,
}

impl Dram {
    pub fn new(latency: u64, bytes_per_cycle: f64) -> Dram {
        Dram { latency, bytes_per_cycle, free: 0.0, writes: VecDeque::new(), written: 0 }
    }

    fn serve(&mut self, cycle: u64, bytes: u64) -> u64 {
        self.free = self.free.max(cycle as f64) + bytes as f64 / self.bytes_per_cycle;
        self.free as u64 + self.latency
    }

    /// Serves the writes up to this `cycle`, before which there will be no more reads.
    pub fn advance(&mut self, cycle: u64) {
        while let Some((due, bytes)) = self.writes.pop_front_if(|write| write.0 <= cycle) {
            self.written = self.serve(due, bytes);
        }
    }

    /// Returns when the bytes arrive.
    pub fn read(&mut self, cycle: u64, bytes: u64) -> u64 {
        self.advance(cycle);
        self.serve(cycle, bytes)
    }

    pub fn write(&mut self, cycle: u64, bytes: u64) -> Trouble {
        self.writes.try_reserve(1).map_err(|_| Error::memory("there is not enough memory for DRAM's queue"))?;
        let is_last = self.writes.back().is_none_or(|last| last.0 <= cycle);
        let place = if is_last { self.writes.len() } else { self.writes.partition_point(|write| write.0 <= cycle) };
        self.writes.insert(place, (cycle, bytes));
        Ok(())
    }

    /// Returns when every write is done.
    pub fn finish(&mut self) -> u64 {
        self.advance(u64::MAX);
        self.written
    }
}
