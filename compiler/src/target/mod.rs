//! What the planner and the optimisation passes know of the hardware that they compile for.
//!
//! A description lists capabilities and sizes, and never names an architecture. Only a back end knows the instructions,
//! so a new processor needs a new description and no new pass.

mod caches;
mod cpu;
mod gpu;
pub mod host;
mod vector_unit;

pub use self::caches::{CACHE_LINE, CacheHints, Caches};
pub use self::cpu::Cpu;
pub use self::gpu::{Gpu, TensorCores};
pub use self::vector_unit::VectorUnit;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Machine {
    Cpu(Cpu),
    Gpu(Gpu),
}

impl Machine {
    pub fn as_cpu(&self) -> Option<&Cpu> {
        match self {
            Machine::Cpu(cpu) => Some(cpu),
            Machine::Gpu(_) => None,
        }
    }

    /// The machine with `change` applied if it is a CPU. A GPU stays as it is.
    pub fn map_cpu(self, change: impl FnOnce(Cpu) -> Cpu) -> Machine {
        match self {
            Machine::Cpu(cpu) => Machine::Cpu(change(cpu)),
            Machine::Gpu(_) => self,
        }
    }

    pub fn vectors(&self) -> &VectorUnit {
        let (Machine::Cpu(Cpu { vectors, .. }) | Machine::Gpu(Gpu { vectors, .. })) = self;
        vectors
    }

    pub fn caches(&self) -> &Caches {
        let (Machine::Cpu(Cpu { caches, .. }) | Machine::Gpu(Gpu { caches, .. })) = self;
        caches
    }

    /// How many times faster than one CPU core it can do fully parallel work: a CPU's threads, or a GPU's equivalent.
    pub fn parallelism(&self) -> u32 {
        match self {
            Machine::Cpu(cpu) => cpu.threads,
            Machine::Gpu(gpu) => gpu.equivalent_cores,
        }
    }

    /// Whether code that was tuned for `other` can run here.
    pub fn can_run(&self, other: &Machine) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other) && self.vectors().includes(other.vectors())
    }
}
