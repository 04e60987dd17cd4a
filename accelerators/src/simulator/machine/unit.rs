//! The description of a Flexagon, the accelerator for sparse times sparse. Each field is a key of the machine's file,
//! and `docs/flexagon.md` explains them.

use serde::Deserialize;
use sparsec_dialects::Dataflow;
use sparsec_runtime::{Error, Result};

#[derive(Clone, Debug, Deserialize)]
pub struct FlexagonUnit {
    pub multipliers: usize,
    /// The number of distribution trees, which carry values to the multipliers. More than one for each multiplier add
    /// nothing.
    pub dn_bw: usize,
    /// The number of collection buses, which carry results back.
    pub rn_bw: usize,
    /// The cycles of every memory access, or on a machine with a `hierarchy` those of a cache hit.
    pub(crate) mem_latency: u64,
    dataflow: String,
    /// Whether a product also runs in the other dataflows, for the report.
    pub compare: bool,
    /// `None` on a machine whose memory has one fixed latency.
    #[serde(flatten)]
    pub(crate) hierarchy: Option<MemoryHierarchy>,
}

/// The sizes and speeds of the memories: a FIFO for the left factor, a cache for the right, a buffer for partial sums,
/// and DRAM.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct MemoryHierarchy {
    pub(crate) fifo_bytes: u64,
    pub(crate) cache_kib: u64,
    pub(crate) line_bytes: u64,
    /// The cache's associativity.
    pub(crate) ways: u64,
    pub(crate) psum_kib: u64,
    pub(crate) dram_latency_ns: f64,
    pub(crate) dram_gb_per_s: f64,
}

impl FlexagonUnit {
    /// The dataflow that the user has set. `None` stands for `auto`, which leaves the choice to the compiler.
    pub fn dataflow(&self) -> Option<Dataflow> {
        Dataflow::from_name(&self.dataflow)
    }

    pub(super) fn check(&self) -> Result<()> {
        match &self.hierarchy {
            Some(sizes) if sizes.lines() == 0 => {
                Err(Error::data("`cache_kib` must have room for a line of `line_bytes`"))
            }
            _ => Ok(()),
        }
    }

    /// The distribution tree that feeds a multiplier.
    pub(crate) fn tree(&self, multiplier: usize) -> usize {
        multiplier * self.dn_bw.min(self.multipliers) / self.multipliers
    }
}

impl MemoryHierarchy {
    /// DRAM's latency in cycles.
    pub fn dram_latency(&self, clock_ghz: f64) -> u64 {
        (self.dram_latency_ns * clock_ghz).round() as u64
    }

    /// How many lines the cache holds.
    pub fn lines(&self) -> u64 {
        (self.cache_kib << 10) / self.line_bytes
    }
}
