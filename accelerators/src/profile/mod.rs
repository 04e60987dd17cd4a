//! The [`Profile`] of a simulated run, and the reports made from it, which show a user where the cycles went.
//!
//! The simulator records what each tile did as a list of [`Interval`]s. `usage` adds those up, `figures` derives the
//! headline numbers, and `bottleneck` says in words what limits the run. There are three reports: `summary` for the
//! terminal, `page` for a browser, and `trace` for a trace viewer. A Flexagon has only one tile, so `product` holds
//! other figures for it.

mod bottleneck;
mod figures;
mod page;
mod product;
mod summary;
mod trace;
mod units;
mod usage;

pub use self::product::{DramTraffic, ProductCounts, ProductProfile};
pub use self::usage::TimeShares;

/// What a tile is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Compute,
    /// Sending or receiving in an exchange, the phase in which all tiles of an IPU copy data at once.
    Exchange,
    /// At a barrier, or before or after an exchange: waiting for the other tiles, and then for the machine's
    /// synchronisation latency.
    Sync,
    /// Waiting for a transfer to finish, or on a Flexagon for DRAM.
    Wait,
    /// The tile's channel to memory is moving bytes. This is the only activity that can overlap the others.
    Transfer,
}

/// The cycles `start..end`, which one tile spent on one activity.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub activity: Activity,
    /// An index into [`Profile::labels`].
    pub label: u32,
    pub start: u64,
    pub end: u64,
}

/// What a tile's memory holds, in bytes of each kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct TileFootprint {
    pub code: u64,
    /// The tile's share of the tensors that an IPU spreads over all its tiles' memories.
    pub spread: u64,
    pub buffers: u64,
    /// What a compute body allocates while it runs.
    pub scratch: u64,
}

impl TileFootprint {
    pub fn total(&self) -> u64 {
        self.code + self.spread + self.buffers + self.scratch
    }
}

#[derive(Clone, Debug, Default)]
pub struct TileProfile {
    /// The tile's memory when it was fullest.
    pub memory: TileFootprint,
    /// The transfers are sorted by start, and so are the other intervals, but the two kinds may be interleaved in any
    /// way. The tile is idle in the gaps.
    pub intervals: Vec<Interval>,
}

/// The cycles `start..end` of one `tile.grid`, which runs a region on many tiles. Grids run one after another.
#[derive(Clone, Debug)]
pub struct GridProfile {
    /// Such as `y: 32 x 46 tiles, 4 steps`.
    pub title: String,
    pub start: u64,
    pub end: u64,
}

/// How much a run used the high-bandwidth memory (HBM) that the tiles share, and the bandwidth that it has.
#[derive(Clone, Copy, Debug)]
pub struct HbmUse {
    /// The bytes read and written, with each transfer rounded up to whole granules, the unit in which HBM is accessed.
    pub bytes: f64,
    pub peak_gb_per_s: f64,
}

/// Everything that was measured in one simulated call of a kernel.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub kernel: String,
    /// The machine's name, such as `bow`.
    pub machine: String,
    /// Each key of the machine's description, with its value.
    pub settings: Vec<(String, String)>,
    pub clock_hz: f64,
    pub cycles: u64,
    /// How many arithmetic operations the kernel does on stored entries, or `None` if that is unknown.
    pub operations: Option<f64>,
    /// The bytes of the results that the machine wrote, each counted once.
    pub result_bytes: u64,
    /// The bytes that went into and out of tiles.
    pub moved_bytes: u64,
    /// `None` on a machine without HBM.
    pub hbm: Option<HbmUse>,
    /// The size of each tile's memory, in bytes.
    pub tile_memory: u64,
    /// Every tile of the machine, used or not.
    pub tiles: Vec<TileProfile>,
    pub grids: Vec<GridProfile>,
    /// The figures of each matrix product that ran on a Flexagon. Empty on other machines.
    pub products: Vec<ProductProfile>,
    /// The names of the intervals, such as `@y.sum` or `exchange x, w`.
    pub labels: Vec<String>,
    /// How many times the fixed-size buckets that hold a sparse matrix on an IPU were passed on to the next tile. This
    /// is 0 unless some buckets overflowed.
    pub bucket_passes: u64,
    /// Sentences on what the run assumed, such as that the machine lacks an element type.
    pub notes: Vec<String>,
}

impl Profile {
    /// Adds a `later` run on the same machine, which starts as this one ends.
    pub fn append(&mut self, later: Profile) {
        let (offset, first_label) = (self.cycles, self.labels.len() as u32);
        self.tiles.resize_with(self.tiles.len().max(later.tiles.len()), TileProfile::default);
        for (tile, later) in self.tiles.iter_mut().zip(later.tiles) {
            tile.memory = std::cmp::max_by_key(tile.memory, later.memory, TileFootprint::total);
            let shift = |it: Interval| Interval {
                label: it.label + first_label,
                start: it.start + offset,
                end: it.end + offset,
                ..it
            };
            tile.intervals.extend(later.intervals.into_iter().map(shift));
        }
        self.grids.extend(later.grids.into_iter().map(|it| GridProfile {
            start: it.start + offset,
            end: it.end + offset,
            ..it
        }));
        self.cycles += later.cycles;
        self.operations = self.operations.zip(later.operations).map(|(first, second)| first + second);
        self.result_bytes += later.result_bytes;
        self.moved_bytes += later.moved_bytes;
        self.hbm = self
            .hbm
            .into_iter()
            .chain(later.hbm)
            .reduce(|first, second| HbmUse { bytes: first.bytes + second.bytes, ..first });
        self.products.extend(later.products);
        self.labels.extend(later.labels);
        self.bucket_passes = self.bucket_passes.max(later.bucket_passes);
        later.notes.into_iter().for_each(|note| self.notes.extend((!self.notes.contains(&note)).then_some(note)));
    }

    pub fn seconds(&self) -> f64 {
        self.cycles as f64 / self.clock_hz
    }
}
