//! The vector unit of the processor that this program runs on.

use crate::Machine;

/// How many vector registers there are without AVX-512, which Cranelift does not use.
pub const BASE_REGISTERS: u32 = if cfg!(target_arch = "aarch64") { 32 } else { 16 };

pub fn machine() -> Machine {
    let caches = sparsec_runtime::host::caches();
    let base = Machine {
        l1_bytes: caches.l1_bytes.unwrap_or(Machine::TYPICAL.l1_bytes),
        l2_bytes: caches.l2_bytes.unwrap_or(Machine::TYPICAL.l2_bytes),
        narrowest_vector: 16,
        widest_vector: if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) { 16 } else { 0 },
        vector_registers: BASE_REGISTERS,
        has_masks: false,
        has_fma: cfg!(target_arch = "aarch64"),
        has_f16: cfg!(target_arch = "aarch64"),
        ..Machine::TYPICAL
    };
    #[cfg(target_arch = "x86_64")]
    let base =
        match (Machine { has_fma: is_x86_feature_detected!("fma"), has_f16: is_x86_feature_detected!("f16c"), ..base })
        {
            base if is_x86_feature_detected!("avx512vl") => {
                Machine { widest_vector: 64, vector_registers: 32, has_masks: true, ..base }
            }
            base if is_x86_feature_detected!("avx2") => Machine { widest_vector: 32, has_masks: true, ..base },
            base => base,
        };
    base
}
