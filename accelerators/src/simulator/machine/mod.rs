//! The description of a simulated machine: its sizes and speeds, and the small cost formulas that the simulator and the
//! partitioner's estimates share.
//!
//! Most fields are keys of a machine's file, which `settings` reads and `docs/accelerators.md` explains.

mod settings;
mod unit;

use std::path::PathBuf;

use serde::{Deserialize, Deserializer};
use sparsec_dialects::Scalar;
use sparsec_dialects::tile::Space;
use sparsec_runtime::Error;

use self::settings::MachineSettings;
pub use self::settings::{Accelerator, Changes};
pub use self::unit::FlexagonUnit;
pub(super) use self::unit::MemoryHierarchy;

#[derive(Clone, Debug, Deserialize)]
pub struct MachineDescription {
    #[serde(skip)]
    pub settings: MachineSettings,
    /// The folder in which a Flexagon's runs are cached, or `None` for no cache.
    #[serde(skip)]
    pub cache: Option<PathBuf>,
    pub clock_ghz: f64,
    // The defaults below are for a Flexagon, which counts as one tile with no buffers and no processor.
    #[serde(default = "default_tiles")]
    pub tiles: u64,
    #[serde(default)]
    tile_memory_kib: u64,
    #[serde(default)]
    code_kib: u64,
    /// The fraction of a tile's memory that the partitioner may fill with buffers.
    #[serde(default)]
    pub planner_share: f64,
    #[serde(flatten)]
    pub processor: Processor,
    #[serde(flatten)]
    pub fabric: Fabric,
}

/// A tile's processor. Its *workers* are hardware threads that take turns, one cycle each. A *slot* is one worker's
/// turn to issue instructions, so it comes round once in as many cycles as there are workers.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Processor {
    /// The element types that the hardware supports.
    #[serde(deserialize_with = "scalars")]
    elements: Vec<Scalar>,
    pub workers: u64,
    /// The bytes that one slot can compute with, load and store.
    pub vector_bytes: u64,
    pub load_bytes: u64,
    pub store_bytes: u64,
    /// How many bytes of a result's row are accumulated in registers at once.
    pub accumulator_bytes: u64,
    /// The slots that it takes to enter a loop.
    pub loop_slots: u64,
    /// The slots that it takes to start the workers.
    pub call_slots: u64,
    /// The slots for an operation on a type that the hardware lacks.
    pub emulated_slots: u64,
    /// A fitted factor on the time of every slot.
    pub vector_slowdown: f64,
    pub matrix_unit: Vec<MatrixMode>,
    /// The cycles that are added for each block on the matrix unit.
    block_cycles: f64,
}

/// A kind of square block that the matrix unit can multiply by, and its cost.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MatrixMode {
    #[serde(deserialize_with = "scalar")]
    pub element: Scalar,
    /// The type in which the products are summed.
    #[serde(deserialize_with = "scalar")]
    pub partials: Scalar,
    pub side: u16,
    /// A worker's slots to start a block.
    pub setup: u16,
    /// A worker's slots for each column that the block is multiplied with.
    pub column: u16,
}

/// How data reaches a tile, which is what distinguishes the three kinds of machine.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "target")]
pub enum Fabric {
    #[serde(rename = "ipu")]
    Exchange(Exchange),
    #[serde(rename = "sparsecore")]
    Streams(Streams),
    #[serde(rename = "flexagon")]
    Unit(FlexagonUnit),
}

/// An IPU's interconnect. The tiles hold all the data, and alternate between computing and an *exchange*, in which all
/// of them copy data at once.
#[derive(Clone, Debug, Deserialize)]
pub struct Exchange {
    /// The bytes that one tile sends or receives in a cycle.
    pub exchange_bytes: f64,
    /// The bytes that a tile receives in a cycle if its neighbour receives the same data.
    pub paired_exchange_bytes: f64,
    pub exchange_slowdown: f64,
    pub sync_cycles: u64,
    rearrange_piece_cycles: f64,
    rearrange_byte_cycles: f64,
    /// The cycles for a tile to find its entries in one bucket of a sparse matrix.
    pub lookup_cycles: u64,
    #[serde(deserialize_with = "scalar")]
    pub partials: Scalar,
    pub max_slices: u64,
    pub max_bands: u64,
    pub max_density: f64,
    pub bucket_room: f64,
}

/// A SparseCore's memory system. Each tile has a *channel* that transfers data from and to high-bandwidth memory (HBM),
/// or the memory that its core shares, while the tile computes.
#[derive(Clone, Debug, Deserialize)]
pub struct Streams {
    pub tiles_per_core: u64,
    pub hbm_gb: u64,
    /// HBM's bandwidth for all tiles together.
    pub hbm_gb_per_s: f64,
    pub shared_kib: u64,
    pub channel_gb_per_s: f64,
    pub shared_gb_per_s: f64,
    /// The unit of a transfer. Each contiguous range is rounded up to whole granules.
    pub granule_bytes: u64,
    /// The time from the end of a transfer until the tile can see that it has ended.
    pub latency_ns: f64,
    /// The time added for each contiguous range in a transfer.
    pub row_ns: f64,
    pub issue_cycles: u64,
}

/// The cost of one or more transfers on a machine with streams.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChannelTraffic {
    /// How long the transfers keep a tile's channel busy, if HBM is not overloaded.
    pub channel_ns: f64,
    /// The bytes read from HBM and written to it, rounded up to whole granules.
    pub hbm_bytes: f64,
}

fn default_tiles() -> u64 {
    1
}

fn scalar_named<E: serde::de::Error>(name: String) -> Result<Scalar, E> {
    Scalar::from_name(&name).ok_or_else(|| E::custom(format!("`{name}` is not an element type")))
}

fn scalar<'d, D: Deserializer<'d>>(from: D) -> Result<Scalar, D::Error> {
    scalar_named(String::deserialize(from)?)
}

fn scalars<'d, D: Deserializer<'d>>(from: D) -> Result<Vec<Scalar>, D::Error> {
    Vec::deserialize(from)?.into_iter().map(scalar_named).collect()
}

impl MachineDescription {
    /// Loads a machine of this kind. `machine` is the name of a bundled one or the path of a `.toml` file, and `None`
    /// picks the default. Each value in `changes` is parsed as TOML, or else taken as a string.
    pub fn load(
        accelerator: Accelerator,
        machine: Option<&str>,
        changes: &[(String, String)],
    ) -> sparsec_runtime::Result<MachineDescription> {
        let settings = MachineSettings::load(accelerator, machine, changes)?;
        let malformed =
            |error: toml::de::Error| Error::data(format!("the machine `{}`: {}", settings.name, error.message()));
        let description: MachineDescription = settings.values.clone().try_into().map_err(malformed)?;
        if description.unit().is_none() && description.code_bytes() >= description.tile_memory() {
            return Err(Error::data("`code_kib` must be less than `tile_memory_kib`"));
        }
        description.unit().map_or(Ok(()), FlexagonUnit::check)?;
        Ok(MachineDescription { settings, ..description })
    }

    /// The size of a tile's memory, in bytes.
    pub fn tile_memory(&self) -> u64 {
        self.tile_memory_kib << 10
    }

    pub fn code_bytes(&self) -> u64 {
        self.code_kib << 10
    }

    pub fn exchange(&self) -> Option<&Exchange> {
        if let Fabric::Exchange(exchange) = &self.fabric { Some(exchange) } else { None }
    }

    pub fn streams(&self) -> Option<&Streams> {
        if let Fabric::Streams(streams) = &self.fabric { Some(streams) } else { None }
    }

    pub fn unit(&self) -> Option<&FlexagonUnit> {
        if let Fabric::Unit(unit) = &self.fabric { Some(unit) } else { None }
    }

    /// The most bytes of tensors that the machine can hold, apart from the tiles' buffers.
    pub fn capacity(&self) -> u64 {
        match &self.fabric {
            Fabric::Exchange(_) => (self.tile_memory() - self.code_bytes()) * self.tiles,
            Fabric::Streams(streams) => streams.hbm_gb * 1_000_000_000,
            Fabric::Unit(_) => u64::MAX,
        }
    }

    /// How many tiles a barrier joins.
    pub fn tiles_per_core(&self) -> u64 {
        self.streams().map_or(self.tiles, |streams| streams.tiles_per_core)
    }
}

impl Processor {
    /// Whether the hardware supports this element type.
    pub fn has(&self, element: Scalar) -> bool {
        element == Scalar::Index || self.elements.contains(&element)
    }

    /// The cycles that one slot of a worker lasts.
    pub fn slot_cycles(&self) -> f64 {
        self.workers as f64 * self.vector_slowdown
    }

    /// The smallest mode of the matrix unit that takes blocks of this `side`.
    pub fn matrix_mode(&self, element: Scalar, partials: Scalar, side: u64) -> Option<MatrixMode> {
        let takes =
            |mode: &&MatrixMode| (mode.element, mode.partials) == (element, partials) && u64::from(mode.side) >= side;
        self.matrix_unit.iter().filter(takes).min_by_key(|mode| mode.side).copied()
    }

    /// The cost of a block in this `mode`: the cycles to load and start it, and then the cycles in which every worker
    /// multiplies it with one column.
    pub fn matrix_cycles(&self, mode: MatrixMode) -> [u64; 2] {
        let loading = u64::from(mode.side).pow(2) * mode.element.bytes() as u64 / self.store_bytes;
        [
            self.block_cycles as u64 + loading + self.workers * u64::from(mode.setup),
            self.workers * u64::from(mode.column),
        ]
    }
}

impl Exchange {
    /// The cycles for one tile to move `unpaired` bytes, and `paired` bytes that its neighbour receives at the same
    /// time.
    pub fn cycles(&self, unpaired: f64, paired: f64) -> f64 {
        (unpaired / self.exchange_bytes + paired / self.paired_exchange_bytes) * self.exchange_slowdown
    }

    /// The extra cycles for a copy of `bytes` that also changes their layout, in pieces of `piece` elements.
    pub fn rearranging(&self, bytes: f64, piece: f64) -> f64 {
        bytes * (self.rearrange_byte_cycles + self.rearrange_piece_cycles / piece)
    }
}

impl Streams {
    /// The cost of moving `runs` contiguous ranges, of `bytes` each, between a tile and `space`.
    pub fn traffic(&self, space: Space, runs: f64, bytes: f64) -> ChannelTraffic {
        let (granule, is_hbm) = (self.granule_bytes as f64, space == Space::Hbm);
        let rounded = (bytes / granule).ceil() * granule;
        let rate = if is_hbm { self.channel_gb_per_s } else { self.shared_gb_per_s };
        ChannelTraffic {
            channel_ns: runs * (rounded / rate + self.row_ns),
            hbm_bytes: if is_hbm { runs * rounded } else { 0.0 },
        }
    }
}

impl ChannelTraffic {
    /// The cost of these transfers followed by the `next`.
    pub fn then(self, next: ChannelTraffic) -> ChannelTraffic {
        ChannelTraffic { channel_ns: self.channel_ns + next.channel_ns, hbm_bytes: self.hbm_bytes + next.hbm_bytes }
    }

    pub fn times(self, count: f64) -> ChannelTraffic {
        ChannelTraffic { channel_ns: self.channel_ns * count, hbm_bytes: self.hbm_bytes * count }
    }
}
