//! The description of a GPU, whose loops are mapped onto a grid of threads and not tiled for caches.

use sparsec_dialects::{WARP_SIZE, WAVE_SIZE};

use super::{Caches, VectorUnit};

/// The instructions that a GPU has for products of matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorCores {
    Absent,
    /// NVIDIA's `mma`.
    Warp,
    /// NVIDIA's `mma` and `wgmma`.
    Warpgroup,
    /// AMD's `mfma` and `smfmac`.
    Wave,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    pub vectors: VectorUnit,
    pub caches: Caches,
    /// About how many CPU cores it is as fast as. The cost model counts the cycles of one such core.
    pub equivalent_cores: u32,
    /// How many threads run in lockstep.
    pub warp_size: i64,
    pub tensor_cores: TensorCores,
    /// The most shared memory that one block can have, in bytes.
    pub shared_bytes: i64,
}

impl Gpu {
    /// Serves every NVIDIA GPU from compute capability 8.0 on, since the driver compiles PTX for the exact model.
    pub const TYPICAL: Gpu = Gpu {
        vectors: VectorUnit {
            has_lane_masks: false,
            splits_wide_vectors: false,
            narrowest_bytes: 16,
            widest_bytes: 16,
            overlaps_loads: false,
            has_masks: false,
            has_complex_vectors: false,
            ..VectorUnit::TYPICAL
        },
        caches: Caches { l1_bytes: 128 << 10, l2_bytes: 4 << 20, l3_bytes: 32 << 20 },
        equivalent_cores: 256,
        warp_size: WARP_SIZE,
        tensor_cores: TensorCores::Warp,
        shared_bytes: 99 << 10,
    };

    /// AMD's CDNA 3, as in the MI300.
    pub const GFX942: Gpu =
        Gpu { warp_size: WAVE_SIZE, tensor_cores: TensorCores::Wave, shared_bytes: 64 << 10, ..Gpu::TYPICAL };

    /// An H100 or H200, with the instructions that only they have.
    pub const SM_90A: Gpu = Gpu { tensor_cores: TensorCores::Warpgroup, shared_bytes: 227 << 10, ..Gpu::TYPICAL };

    /// The NVIDIA GPU with this compute capability, given as ten times the major version plus the minor.
    pub fn with_capability(capability: u32) -> Gpu {
        match capability {
            ..80 => Gpu { tensor_cores: TensorCores::Absent, shared_bytes: 48 << 10, ..Gpu::TYPICAL },
            90 => Gpu { tensor_cores: TensorCores::Warp, ..Gpu::SM_90A },
            _ => Gpu::TYPICAL,
        }
    }
}
