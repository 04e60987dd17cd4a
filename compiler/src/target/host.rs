//! The vector unit of the processor that this program runs on.

use super::Machine;

/// What every processor of the architecture has.
pub const BASE: Machine = Machine {
    narrowest_vector: 16,
    widest_vector: if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) { 16 } else { 0 },
    vector_registers: if cfg!(target_arch = "aarch64") { 32 } else { 16 },
    has_masks: false,
    has_fma: cfg!(target_arch = "aarch64"),
    has_f16: cfg!(target_arch = "aarch64"),
    ..Machine::TYPICAL
};

/// The cores that have a first cache of 48 KiB, from Ice Lake and Zen 5 on, load two whole vectors in a cycle. Earlier ones
/// run such a vector as two halves, or lower their clock for it.
pub fn with_avx512(base: Machine) -> Machine {
    let overlaps_loads = base.l1_bytes >= 48 << 10;
    Machine { widest_vector: 64, vector_registers: 32, overlaps_loads, has_masks: true, ..base }
}

pub fn machine() -> Machine {
    let caches = sparsec_runtime::system::host::caches();
    let base = Machine {
        l1_bytes: caches.l1_bytes.unwrap_or(BASE.l1_bytes),
        l2_bytes: caches.l2_bytes.unwrap_or(BASE.l2_bytes),
        ..BASE
    };
    #[cfg(target_arch = "x86_64")]
    let base =
        match (Machine { has_fma: is_x86_feature_detected!("fma"), has_f16: is_x86_feature_detected!("f16c"), ..base })
        {
            base if is_x86_feature_detected!("avx512vl") => with_avx512(base),
            base if is_x86_feature_detected!("avx2") => Machine { widest_vector: 32, has_masks: true, ..base },
            base => base,
        };
    base
}
