//! The description of a GPU, whose loops are mapped onto a grid of threads and not tiled for caches.

use super::{Caches, VectorUnit};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    pub vectors: VectorUnit,
    pub caches: Caches,
    /// About how many CPU cores it is as fast as. The cost model counts the cycles of one such core.
    pub equivalent_cores: u32,
}

impl Gpu {
    /// Serves every NVIDIA GPU, since the driver compiles PTX for the exact model.
    pub const TYPICAL: Gpu = Gpu {
        vectors: VectorUnit {
            narrowest_bytes: 16,
            widest_bytes: 16,
            overlaps_loads: false,
            has_masks: false,
            has_complex_vectors: false,
            ..VectorUnit::TYPICAL
        },
        caches: Caches { l1_bytes: 128 << 10, l2_bytes: 4 << 20, l3_bytes: 32 << 20 },
        equivalent_cores: 256,
    };
}
