//! The back ends and settings that the kernels run under.
//!
//! A configuration varies its settings with the seed, so that one pass over the seeds covers many thread counts, vector
//! widths and machines. The settings use different moduli, so that their combinations occur too.

use std::sync::Arc;

use sparsec_accelerators::simulator::{Accelerator, MachineDescription};
use sparsec_compiler::CompileSettings;
use sparsec_compiler::backend::Backend;
use sparsec_compiler::planner::{Guidance, Optimisation};
use sparsec_compiler::target::{Caches, Cpu, Machine, VectorUnit};

use crate::harness::Configuration;

/// The interpreter, planning for a machine with any width of vector, or with none.
pub const INTERPRETER: Configuration = Configuration {
    name: "interpreter",
    settings: |seed| {
        let (widest_bytes, has_masks) = ([0, 8, 16, 32, 64][seed as usize % 5], seed % 7 < 4);
        let vectors = VectorUnit {
            widest_bytes,
            has_masks,
            has_lane_masks: has_masks,
            splits_wide_vectors: has_masks,
            has_fma: has_masks,
            has_f16: has_masks,
            has_byte_dots: has_masks,
            ..VectorUnit::TYPICAL
        };
        let machine = Machine::Cpu(Cpu { vectors, ..Cpu::TYPICAL });
        CompileSettings { machine: Some(scaled_down(machine)), ..on_cpu(Backend::Interpreter, seed) }
    },
};

/// The loops as they are written. A kernel that fails here too does not fail because of the planner.
pub const UNPLANNED: Configuration = Configuration {
    name: "unplanned",
    settings: |seed| CompileSettings { skips_planning: true, ..on_cpu(Backend::Interpreter, seed) },
};

/// Noise on the planner's cost estimates, so that it picks plans that it would reject. A third of the seeds also
/// disable one optimisation, and a quarter run as machine code.
pub const RANDOM_PLANS: Configuration = Configuration {
    name: "random plans",
    settings: |seed| {
        let native =
            [Backend::Cranelift, Backend::choose(None).expect("there is always one")].get(seed as usize % 8).copied();
        let settings = native.map_or_else(
            || (INTERPRETER.settings)(seed),
            |backend| CompileSettings { machine: Some(scaled_down(backend.machine())), ..on_cpu(backend, seed) },
        );
        let disabled =
            Optimisation::ALL.get(seed as usize % (3 * Optimisation::ALL.len())).into_iter().copied().collect();
        CompileSettings { guidance: Guidance { disabled, shuffle: Some(seed), ..Guidance::default() }, ..settings }
    },
};

pub const CRANELIFT: Configuration =
    Configuration { name: "cranelift", settings: |seed| on_cpu(Backend::Cranelift, seed) };

pub const LLVM: Configuration = Configuration { name: "llvm", settings: |seed| on_cpu(Backend::Llvm, seed) };

/// Settings for GPU code, with a random plan for every other seed.
fn on_gpu(backend: Backend, seed: u64) -> CompileSettings {
    let guidance = Guidance { shuffle: (seed % 2 == 1).then_some(seed), ..Guidance::default() };
    CompileSettings {
        backend: Some(backend),
        guidance,
        large_from_values: large_threshold(seed),
        ..CompileSettings::default()
    }
}

/// Code for NVIDIA's GPUs. It runs in the GPU interpreter unless `SPARSEC_CUDA` is set.
pub const GPU: Configuration = Configuration {
    name: "gpu",
    settings: |seed| {
        on_gpu(if std::env::var_os("SPARSEC_CUDA").is_some() { Backend::Cuda } else { Backend::CudaInterpreter }, seed)
    },
};

pub const AMD_GPU: Configuration =
    Configuration { name: "rocm-interp", settings: |seed| on_gpu(Backend::RocmInterpreter, seed) };

pub const IPU: Configuration = Configuration { name: "ipu", settings: |seed| on_simulator(Accelerator::Ipu, seed) };

pub const SPARSECORE: Configuration =
    Configuration { name: "sparsecore", settings: |seed| on_simulator(Accelerator::SparseCore, seed) };

/// Settings for an object file. `from_c` picks the processor and the sizes to plan for.
pub const OBJECT: Configuration = Configuration {
    name: "object",
    settings: |seed| CompileSettings {
        backend: seed.is_multiple_of(2).then_some(Backend::Cranelift),
        threads: Some(1 + seed as usize % 3),
        ..CompileSettings::default()
    },
};

/// MLIR's own sparsifier.
pub const UPSTREAM: Configuration = Configuration {
    name: "mlir",
    settings: |_| CompileSettings { backend: Some(Backend::Mlir), ..CompileSettings::default() },
};

/// A simulator of the whole machine for one seed in eleven. The other seeds get a few tiles with tiny buffers, so that
/// small data takes many steps.
fn on_simulator(accelerator: Accelerator, seed: u64) -> CompileSettings {
    let small = [
        ("tiles", [1, 2, 6, 12][seed as usize % 4].to_string()),
        ("planner_share", [0.0005, 0.002, 1.0][seed as usize % 3].to_string()),
    ];
    let changes: Vec<_> =
        small.into_iter().filter(|_| !seed.is_multiple_of(11)).map(|(key, value)| (key.into(), value)).collect();
    let backend = if seed.is_multiple_of(5) { Backend::Cranelift } else { Backend::Interpreter };
    let machine = MachineDescription::load(accelerator, None, &changes).expect("the settings are valid");
    CompileSettings {
        backend: Some(backend),
        threads: Some(1),
        simulator: Some(Arc::new(machine)),
        ..CompileSettings::default()
    }
}

/// Returns `machine` with tiny caches, and with threads that cost nothing to start. The planner then chooses cache
/// tiles and threads even for small data.
fn scaled_down(machine: Machine) -> Machine {
    let caches = Caches { l1_bytes: 256, l2_bytes: 1024, l3_bytes: 4096 };
    machine.map_cpu(|cpu| Cpu { min_parallel_cycles: 0, caches, ..cpu })
}

/// For eight seeds in thirteen, a threshold so low that most calls count as large.
///
/// Only a large call is planned for its exact dense widths and for its operands' densities, and the generated data is
/// almost always far below the usual threshold.
fn large_threshold(seed: u64) -> Option<u64> {
    (seed % 13 < 8).then_some(12)
}

/// Settings for `backend` with one to three threads. Every other seed plans for a scaled-down machine.
fn on_cpu(backend: Backend, seed: u64) -> CompileSettings {
    CompileSettings {
        backend: Some(backend),
        threads: Some(1 + seed as usize % 3),
        machine: seed.is_multiple_of(2).then(|| scaled_down(backend.machine())),
        large_from_values: large_threshold(seed),
        ..CompileSettings::default()
    }
}
