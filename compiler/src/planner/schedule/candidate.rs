//! A candidate: one schedule for a statement, with its estimated cost. The search makes many and keeps the cheapest.

use crate::tensor::Statement;

/// Computing and waiting for memory mostly overlap. This share of the shorter of the two is not hidden by the longer.
const UNHIDDEN_SHARE: f64 = 0.3;

/// A statement with its schedule decided, and what that schedule should cost.
#[derive(Clone)]
pub struct Candidate {
    pub statement: Statement,
    /// The estimated cycles of one call, with its conversions and the speedup from threads. The search ranks by this.
    pub cost: f64,
    pub breakdown: CostBreakdown,
    /// The second cheapest schedule, which only `explain` uses.
    pub runner_up: Option<Box<Candidate>>,
}

impl Candidate {
    /// The cycles on one thread that are not spent waiting for the statement's own memory accesses.
    pub fn busy_cycles(&self) -> f64 {
        self.breakdown.computing + self.breakdown.conversions
    }
}

/// Where the estimated cycles of one call of a statement go, if its loops run on one thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct CostBreakdown {
    /// Copying operands into the formats that the schedule needs.
    pub conversions: f64,
    /// Running the loops, if every access hit the first cache.
    pub computing: f64,
    /// Waiting for cache misses.
    pub memory: f64,
}

impl CostBreakdown {
    /// The cycles that the statement's loops take, without its conversions.
    pub fn work(self) -> f64 {
        self.computing.max(self.memory) + UNHIDDEN_SHARE * self.computing.min(self.memory)
    }
}
