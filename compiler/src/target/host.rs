//! The description of the CPU that this program runs on, from its feature flags and cache sizes.

use super::{Caches, Cpu, VectorUnit};

/// What every processor of the host's architecture has.
pub const BASELINE: VectorUnit = VectorUnit {
    narrowest_bytes: 16,
    widest_bytes: if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) { 16 } else { 0 },
    registers: if cfg!(target_arch = "aarch64") { 32 } else { 16 },
    has_masks: false,
    has_lane_masks: false,
    has_fma: cfg!(target_arch = "aarch64"),
    has_f16: cfg!(target_arch = "aarch64"),
    ..VectorUnit::TYPICAL
};

pub fn with_avx2(base: VectorUnit) -> VectorUnit {
    VectorUnit { widest_bytes: 32, has_masks: true, has_lane_masks: true, ..base }
}

/// Cores with a 48 KiB first cache, from Ice Lake and Zen 5 on, load two 512-bit vectors in a cycle. Earlier ones run
/// such a vector as two halves, or lower their clock for it.
pub fn with_avx512(base: VectorUnit, caches: &Caches) -> VectorUnit {
    let overlaps_loads = caches.l1_bytes >= 48 << 10;
    VectorUnit { widest_bytes: 64, registers: 32, overlaps_loads, has_masks: true, has_lane_masks: true, ..base }
}

/// A kernel counts on half of the shared cache, and on no more than this. A server reports the sum over many cores, or
/// over chips that one core cannot use.
const MAX_L3_BYTES: u64 = 16 << 20;

pub fn cpu() -> Cpu {
    let (found, typical) = (sparsec_runtime::system::host::caches(), Cpu::TYPICAL.caches);
    let caches = Caches {
        l1_bytes: found.l1_bytes.unwrap_or(typical.l1_bytes),
        l2_bytes: found.l2_bytes.unwrap_or(typical.l2_bytes),
        l3_bytes: found.l3_bytes.map_or(typical.l3_bytes, |shared| (shared / 2).min(MAX_L3_BYTES)),
    };
    let vectors = BASELINE;
    #[cfg(target_arch = "x86_64")]
    let vectors = {
        let (has_fma, has_f16) = (is_x86_feature_detected!("fma"), is_x86_feature_detected!("f16c"));
        match (VectorUnit { has_fma, has_f16, ..vectors }) {
            base if is_x86_feature_detected!("avx512vl") => {
                VectorUnit { has_byte_dots: is_x86_feature_detected!("avx512vnni"), ..with_avx512(base, &caches) }
            }
            base if is_x86_feature_detected!("avx2") => {
                VectorUnit { has_byte_dots: is_x86_feature_detected!("avxvnni"), ..with_avx2(base) }
            }
            base => base,
        }
    };
    Cpu { vectors, caches, ..Cpu::TYPICAL }
}
