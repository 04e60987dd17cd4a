//! What the planner and the optimisation passes know of the hardware that they compile for.
//!
//! A description lists capabilities and sizes, and never names an architecture. Only a back end knows the instructions,
//! so a new processor needs a new description and no new pass.

mod caches;
mod cpu;
mod gpu;
pub mod host;
mod timings;
mod vector_unit;

use sparsec_dialects::{MathFunction, Scalar};

pub use self::caches::{CACHE_LINE, CacheHints, Caches};
pub use self::cpu::Cpu;
pub use self::gpu::{Gpu, TensorCores};
pub use self::timings::Timings;
pub use self::vector_unit::VectorUnit;

#[derive(Clone, Debug, PartialEq)]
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

    /// Whether it is a real CPU: neither a GPU, nor a tile of a simulator, which meters only the plainest vector code.
    pub fn is_a_real_cpu(&self) -> bool {
        self.as_cpu().is_some_and(|cpu| !cpu.is_simulated)
    }

    /// Whether `function` of an `element` is written out as arithmetic. Otherwise it is a call of the runtime, which a
    /// GPU cannot make and a loop cannot vectorise. The expansions rely on fused multiply-adds, and on a CPU those
    /// that are slower or much less accurate than the runtime's version are left out.
    pub fn expands(&self, function: MathFunction, element: Scalar) -> bool {
        let is_better_called =
            function == MathFunction::Remainder || (function, element) == (MathFunction::Pow, Scalar::F64);
        self.as_cpu().is_none_or(|cpu| !cpu.is_simulated && cpu.vectors.has_fma && !is_better_called)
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

    /// A GPU's costs are counted in the cycles of a typical CPU core.
    pub fn timings(&self) -> &Timings {
        self.as_cpu().map_or(&Timings::TYPICAL, |cpu| &cpu.timings)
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
