//! One DRAM channel, which serves requests in the order of their cycles.
//!
//! The simulator computes a write's cycle as soon as the controller has sent the values on their way, and that cycle
//! may be far ahead of the controller's clock. Reads with earlier cycles may still follow. So writes are queued here,
//! and served only once the controller's clock has reached them.

use std::collections::VecDeque;

use sparsec_runtime::{Error, Result};

pub struct Dram {
    /// The cycles from when the channel has moved the bytes of a request until the request is complete.
    latency: u64,
    bytes_per_cycle: f64,
    /// The cycle, with its fraction, at which the channel has moved all bytes served so far.
    free_at: f64,
    /// The cycle and the size in bytes of each queued write, sorted by cycle.
    writes: VecDeque<(u64, u64)>,
    /// The cycle at which the last write served so far is complete.
    writes_done_at: u64,
}

impl Dram {
    pub fn new(latency: u64, bytes_per_cycle: f64) -> Dram {
        Dram { latency, bytes_per_cycle, free_at: 0.0, writes: VecDeque::new(), writes_done_at: 0 }
    }

    /// Occupies the channel with a request made at `cycle`, and returns the cycle at which it is complete.
    fn serve(&mut self, cycle: u64, bytes: u64) -> u64 {
        self.free_at = self.free_at.max(cycle as f64) + bytes as f64 / self.bytes_per_cycle;
        self.free_at as u64 + self.latency
    }

    /// Serves the queued writes up to `cycle`. The caller promises that no later read has an earlier cycle.
    pub fn advance(&mut self, cycle: u64) {
        while let Some((due, bytes)) = self.writes.pop_front_if(|write| write.0 <= cycle) {
            self.writes_done_at = self.serve(due, bytes);
        }
    }

    /// Requests `bytes` at `cycle`, and returns the cycle at which they arrive.
    pub fn read(&mut self, cycle: u64, bytes: u64) -> u64 {
        self.advance(cycle);
        self.serve(cycle, bytes)
    }

    pub fn write(&mut self, cycle: u64, bytes: u64) -> Result<()> {
        self.writes.try_reserve(1).map_err(|_| Error::memory("there is not enough memory for DRAM's queue"))?;
        let is_last = self.writes.back().is_none_or(|last| last.0 <= cycle);
        let index = if is_last { self.writes.len() } else { self.writes.partition_point(|write| write.0 <= cycle) };
        self.writes.insert(index, (cycle, bytes));
        Ok(())
    }

    /// Serves all queued writes, and returns the cycle at which the last is complete.
    pub fn finish(&mut self) -> u64 {
        self.advance(u64::MAX);
        self.writes_done_at
    }
}
