//! The processors that an object file can be made for.

use sparsec_dialects::closest;
use sparsec_runtime::exec::object::Instructions;
use sparsec_runtime::exec::object::Instructions::{Base, V2, V3, V4};

use super::Backend;
use crate::Error;
use crate::target::{Caches, Cpu, Machine, VectorUnit, host};

#[derive(Clone, Debug)]
pub struct TargetCpu {
    pub instructions: Instructions,
    /// LLVM's name for it, which decides how instructions are scheduled. `None` is the host.
    #[cfg_attr(not(feature = "llvm"), expect(dead_code))]
    pub(super) name: Option<&'static str>,
    l1_bytes: u64,
    l2_bytes: u64,
}

/// The names are those of GCC and LLVM. The sizes are of one core's data caches, in KiB.
const X86_64: &[(&str, Instructions, u64, u64)] = &[
    ("x86-64", Base, 32, 512),
    ("x86-64-v2", V2, 32, 512),
    ("x86-64-v3", V3, 32, 512),
    ("x86-64-v4", V4, 32, 1024),
    ("haswell", V3, 32, 256),
    ("broadwell", V3, 32, 256),
    ("skylake", V3, 32, 256),
    ("alderlake", V3, 48, 1280),
    ("skylake-avx512", V4, 32, 1024),
    ("cascadelake", V4, 32, 1024),
    ("icelake-server", V4, 48, 1280),
    ("sapphirerapids", V4, 48, 2048),
    ("emeraldrapids", V4, 48, 2048),
    ("graniterapids", V4, 48, 2048),
    ("znver1", V3, 32, 512),
    ("znver2", V3, 32, 512),
    ("znver3", V3, 32, 512),
    ("znver4", V4, 32, 1024),
    ("znver5", V4, 48, 1024),
];

const NAMED: &[(&str, Instructions, u64, u64)] =
    if cfg!(target_arch = "x86_64") { X86_64 } else { &[("generic", Base, 64, 1024)] };

impl TargetCpu {
    pub fn named(name: &str) -> Result<TargetCpu, Error> {
        if name == "native" {
            let Caches { l1_bytes, l2_bytes, .. } = host::cpu().caches;
            return Ok(TargetCpu { instructions: Instructions::of_the_host(), name: None, l1_bytes, l2_bytes });
        }
        let Some(&(name, instructions, l1, l2)) = NAMED.iter().find(|own| own.0 == name) else {
            let names = || ["native"].into_iter().chain(NAMED.iter().map(|own| own.0));
            let near = closest(name, names()).map(|near| format!("did you mean `{near}`? ")).unwrap_or_default();
            let all = Vec::from_iter(names()).join(", ");
            return Err(Error::Arguments(format!("there is no CPU `{name}`; {near}`--cpu` takes {all}")));
        };
        Ok(TargetCpu { instructions, name: Some(name), l1_bytes: l1 << 10, l2_bytes: l2 << 10 })
    }

    /// What the passes may ask of `backend` on this processor, with up to `threads` threads.
    pub fn machine(&self, backend: Backend, threads: u32) -> Machine {
        let caches = Caches { l1_bytes: self.l1_bytes, l2_bytes: self.l2_bytes, ..Cpu::TYPICAL.caches };
        let avx2 = VectorUnit { has_fma: true, has_f16: true, ..host::with_avx2(host::BASELINE) };
        let vectors = match self.instructions {
            Base | V2 => host::BASELINE,
            V3 => avx2,
            V4 => host::with_avx512(avx2, &caches),
        };
        // Without SSSE3, Cranelift leaves each shuffle to a function that no library has.
        let lacks_shuffles = cfg!(target_arch = "x86_64") && (backend, self.instructions) == (Backend::Cranelift, Base);
        backend.machine_on(Cpu { vectors, caches, ..Cpu::TYPICAL }).map_cpu(|cpu| {
            let widest_bytes = if lacks_shuffles { 0 } else { cpu.vectors.widest_bytes };
            Cpu { vectors: VectorUnit { widest_bytes, ..cpu.vectors }, threads, ..cpu }
        })
    }
}
