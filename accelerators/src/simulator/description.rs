//! What a simulated machine is made of. `settings` reads it, and `docs/accelerators.md` explains each key.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer};
use sparsec_dialects::Scalar;
use sparsec_dialects::tile::Space;

use super::flexagon::Unit;
use super::settings::Settings;

#[derive(Clone, Debug, Deserialize)]
pub struct MachineDescription {
    #[serde(skip)]
    pub settings: Settings,
    /// Where a Flexagon's results are kept for later runs.
    #[serde(skip)]
    pub cache: Option<PathBuf>,
    pub clock_ghz: f64,
    // A Flexagon is one tile, with no buffers and no processor.
    #[serde(default = "one")]
    pub tiles: u64,
    #[serde(default)]
    pub(super) tile_memory_kib: u64,
    #[serde(default)]
    pub(super) code_kib: u64,
    /// How much of a tile's memory the partitioner may fill with buffers.
    #[serde(default)]
    pub planner_share: f64,
    #[serde(flatten)]
    pub processor: Processor,
    #[serde(flatten)]
    pub fabric: Fabric,
}

/// A tile's processor. Its workers take turns, so a *slot* of one lasts as many cycles as there are workers.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Processor {
    #[serde(deserialize_with = "scalars")]
    elements: Vec<Scalar>,
    pub workers: u64,
    /// The bytes of operands that a slot computes with, loads and stores.
    pub vector_bytes: u64,
    pub load_bytes: u64,
    pub store_bytes: u64,
    /// How many bytes of a row a register tile spans.
    pub accumulator_bytes: u64,
    /// The slots to enter a loop, to start the workers, and for an operation on a type that the machine lacks.
    pub loop_slots: u64,
    pub call_slots: u64,
    pub emulated_slots: u64,
    pub vector_slowdown: f64,
    pub matrix_unit: Vec<MatrixMode>,
    block_cycles: f64,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MatrixMode {
    #[serde(deserialize_with = "scalar")]
    pub element: Scalar,
    #[serde(deserialize_with = "scalar")]
    pub partials: Scalar,
    pub side: u16,
    pub setup: u16,
    pub column: u16,
}

/// How bytes reach a tile.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "target")]
pub enum Fabric {
    #[serde(rename = "ipu")]
    Exchange(Exchange),
    #[serde(rename = "sparsecore")]
    Streams(Streams),
    #[serde(rename = "flexagon")]
    Unit(Unit),
}

#[derive(Clone, Debug, Deserialize)]
pub struct Exchange {
    pub exchange_bytes: f64,
    pub paired_exchange_bytes: f64,
    pub exchange_slowdown: f64,
    pub sync_cycles: u64,
    rearrange_piece_cycles: f64,
    rearrange_byte_cycles: f64,
    /// What it takes to find a tile's part in one bucket.
    pub lookup_cycles: u64,
    #[serde(deserialize_with = "scalar")]
    pub partials: Scalar,
    pub max_slices: u64,
    pub max_bands: u64,
    pub max_density: f64,
    pub bucket_room: f64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Streams {
    pub tiles_per_core: u64,
    pub hbm_gb: u64,
    /// For all the tiles together.
    pub hbm_gb_per_s: f64,
    pub shared_kib: u64,
    pub channel_gb_per_s: f64,
    pub shared_gb_per_s: f64,
    pub granule_bytes: u64,
    pub latency_ns: f64,
    pub row_ns: f64,
    pub issue_cycles: u64,
}

/// What transfers ask of a machine with streams.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// How long they keep a tile's channel busy, if HBM keeps up.
    pub channel_ns: f64,
    /// What they read from HBM and write to it, in whole granules.
    pub hbm_bytes: f64,
}

fn one() -> u64 {
    1
}

fn named<E: serde::de::Error>(name: String) -> Result<Scalar, E> {
    Scalar::from_name(&name).ok_or_else(|| E::custom(format!("`{name}` is not an element type")))
}

fn scalar<'d, D: Deserializer<'d>>(from: D) -> Result<Scalar, D::Error> {
    named(String::deserialize(from)?)
}

fn scalars<'d, D: Deserializer<'d>>(from: D) -> Result<Vec<Scalar>, D::Error> {
    Vec::deserialize(from)?.into_iter().map(named).collect()
}

impl MachineDescription {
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

    pub fn unit(&self) -> Option<&Unit> {
        if let Fabric::Unit(unit) = &self.fabric { Some(unit) } else { None }
    }

    /// The bytes of tensors that it can hold outside the tiles' buffers.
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

    /// The cycles of a block in this `mode`: those to load it and start, and those for each column of each worker.
    pub fn matrix_cycles(&self, mode: MatrixMode) -> [u64; 2] {
        let loading = u64::from(mode.side).pow(2) * mode.element.bytes() as u64 / self.store_bytes;
        [
            self.block_cycles as u64 + loading + self.workers * u64::from(mode.setup),
            self.workers * u64::from(mode.column),
        ]
    }
}

impl Exchange {
    /// The cycles for one tile to move bytes that are its own, and bytes that its neighbour takes too.
    pub fn cycles(&self, own: f64, paired: f64) -> f64 {
        (own / self.exchange_bytes + paired / self.paired_exchange_bytes) * self.exchange_slowdown
    }

    /// What it adds to a copy of these many `bytes` to rearrange them in pieces of this many elements.
    pub fn rearranging(&self, bytes: f64, piece: f64) -> f64 {
        bytes * (self.rearrange_byte_cycles + self.rearrange_piece_cycles / piece)
    }
}

impl Streams {
    /// That of moving `runs` stretches of `bytes` each between a tile and `space`.
    pub fn traffic(&self, space: Space, runs: f64, bytes: f64) -> Traffic {
        let (granule, is_hbm) = (self.granule_bytes as f64, space == Space::Hbm);
        let rounded = (bytes / granule).ceil() * granule;
        let rate = if is_hbm { self.channel_gb_per_s } else { self.shared_gb_per_s };
        Traffic {
            channel_ns: runs * (rounded / rate + self.row_ns),
            hbm_bytes: if is_hbm { runs * rounded } else { 0.0 },
        }
    }
}

impl Traffic {
    /// This, and then the `next`.
    pub fn then(self, next: Traffic) -> Traffic {
        Traffic { channel_ns: self.channel_ns + next.channel_ns, hbm_bytes: self.hbm_bytes + next.hbm_bytes }
    }

    pub fn times(self, count: f64) -> Traffic {
        Traffic { channel_ns: self.channel_ns * count, hbm_bytes: self.hbm_bytes * count }
    }
}
