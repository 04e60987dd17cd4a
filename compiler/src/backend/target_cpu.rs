//! The processors that `--cpu` can name. An object file may run on another machine than the one that compiles it, so
//! its instruction set and cache sizes come from a table, unless the name is `native`.

use sparsec_dialects::closest;
use sparsec_runtime::exec::object::InstructionSet;
use sparsec_runtime::exec::object::InstructionSet::{Base, V2, V3, V4};

use super::Backend;
use crate::Error;
use crate::target::{Caches, Cpu, Machine, VectorUnit, host};

#[derive(Clone, Debug)]
pub struct TargetCpu {
    pub instructions: InstructionSet,
    /// LLVM's name for the processor, for which LLVM schedules instructions. `None` means the host's processor.
    #[cfg_attr(not(feature = "llvm"), expect(dead_code))]
    pub(super) name: Option<&'static str>,
    l1_bytes: u64,
    l2_bytes: u64,
}

/// Each row has a name as GCC and LLVM spell it, an instruction set, and the sizes of one core's L1 and L2 data caches
/// in KiB.
const X86_64: &[(&str, InstructionSet, u64, u64)] = &[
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

const KNOWN_CPUS: &[(&str, InstructionSet, u64, u64)] =
    if cfg!(target_arch = "x86_64") { X86_64 } else { &[("generic", Base, 64, 1024)] };

impl TargetCpu {
    pub fn named(name: &str) -> Result<TargetCpu, Error> {
        if name == "native" {
            let Caches { l1_bytes, l2_bytes, .. } = host::cpu().caches;
            return Ok(TargetCpu { instructions: InstructionSet::of_the_host(), name: None, l1_bytes, l2_bytes });
        }
        let Some(&(name, instructions, l1_kib, l2_kib)) = KNOWN_CPUS.iter().find(|&&(known, ..)| known == name) else {
            let names = || ["native"].into_iter().chain(KNOWN_CPUS.iter().map(|&(known, ..)| known));
            let suggestion = closest(name, names()).map(|near| format!("did you mean `{near}`? ")).unwrap_or_default();
            let choices = Vec::from_iter(names()).join(", ");
            return Err(Error::arguments(format!("there is no CPU `{name}`; {suggestion}`--cpu` takes {choices}")));
        };
        Ok(TargetCpu { instructions, name: Some(name), l1_bytes: l1_kib << 10, l2_bytes: l2_kib << 10 })
    }

    /// The machine that the planner and the passes should assume for `backend` on this processor, with up to `threads`
    /// threads.
    pub fn machine(&self, backend: Backend, threads: u32) -> Machine {
        let caches = Caches { l1_bytes: self.l1_bytes, l2_bytes: self.l2_bytes, ..Cpu::TYPICAL.caches };
        let avx2 = VectorUnit { has_fma: true, has_f16: true, ..host::with_avx2(host::BASELINE) };
        let vectors = match self.instructions {
            Base | V2 => host::BASELINE,
            V3 => avx2,
            V4 => host::with_avx512(avx2, &caches),
        };
        // Without SSSE3, Cranelift compiles a shuffle to a call of a function that no library provides, so vectors are
        // turned off.
        let lacks_shuffles = cfg!(target_arch = "x86_64") && (backend, self.instructions) == (Backend::Cranelift, Base);
        backend.machine_for_cpu(Cpu { vectors, caches, ..Cpu::TYPICAL }).map_cpu(|cpu| {
            let widest_bytes = if lacks_shuffles { 0 } else { cpu.vectors.widest_bytes };
            Cpu { vectors: VectorUnit { widest_bytes, ..cpu.vectors }, threads, ..cpu }
        })
    }
}
