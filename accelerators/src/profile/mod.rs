//! What a simulated run took, and where the cycles went.

mod bottleneck;
mod figures;
mod page;
mod product;
mod summary;
mod trace;
mod units;
mod usage;

pub use self::product::{Counts, ProductProfile, Traffic};
pub use self::usage::Shares;

/// What a tile is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Compute,
    /// Sending or receiving in an exchange.
    Exchange,
    /// At a barrier or the edge of an exchange: waiting for the other tiles, and then the latency of the sync.
    Sync,
    /// Waiting on a flag for a transfer.
    Wait,
    /// The tile's channel is moving bytes. This alone overlaps the other activities.
    Transfer,
}

/// The cycles `start..end` of one tile.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub activity: Activity,
    /// The number of its text in [`Profile::labels`].
    pub label: u32,
    pub start: u64,
    pub end: u64,
}

/// The bytes in a tile's memory when it was fullest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    pub code: u64,
    /// Its share of the tensors that are spread over all tiles.
    pub spread: u64,
    pub buffers: u64,
    /// What a compute body allocates for itself.
    pub scratch: u64,
}

impl Footprint {
    pub fn total(&self) -> u64 {
        self.code + self.spread + self.buffers + self.scratch
    }
}

#[derive(Clone, Debug, Default)]
pub struct TileProfile {
    pub memory: Footprint,
    /// In order of their starts, among transfers and among the rest. A tile is idle in the gaps.
    pub intervals: Vec<Interval>,
}

/// One grid of the program. Grids run one after another.
#[derive(Clone, Debug)]
pub struct GridProfile {
    /// Such as `y: 32 x 46 tiles, 4 steps`.
    pub title: String,
    pub start: u64,
    pub end: u64,
}

/// What a run asked of HBM, and what that can do.
#[derive(Clone, Copy, Debug)]
pub struct HbmUse {
    /// Read and written, in whole granules.
    pub bytes: f64,
    pub peak_gb_per_s: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub kernel: String,
    /// Such as `bow`.
    pub machine: String,
    /// Each key of the machine's description, with its value.
    pub settings: Vec<(String, String)>,
    pub clock_hz: f64,
    pub cycles: u64,
    /// The kernel's arithmetic on stored entries, where that is known.
    pub operations: Option<f64>,
    /// The bytes of the results that the machine wrote, each counted once.
    pub result_bytes: u64,
    /// The bytes that went into and out of tiles.
    pub moved_bytes: u64,
    /// On a machine whose tiles share HBM.
    pub hbm: Option<HbmUse>,
    /// The size of each tile's memory, in bytes.
    pub tile_memory: u64,
    /// Every tile of the machine, used or not.
    pub tiles: Vec<TileProfile>,
    pub grids: Vec<GridProfile>,
    /// On a Flexagon, whose one tile says little.
    pub products: Vec<ProductProfile>,
    /// What intervals are called, such as `@y.sum` or `exchange x, w`.
    pub labels: Vec<String>,
    /// How often a dynamic product's buckets were passed on, because some overflowed.
    pub bucket_passes: u64,
    /// Sentences on what the run assumed, such as that the machine lacks an element type.
    pub notes: Vec<String>,
}

impl Profile {
    pub fn seconds(&self) -> f64 {
        self.cycles as f64 / self.clock_hz
    }
}
