//! The targets that users choose from. Internally a target is either a compiler back end or a simulated accelerator,
//! and this module maps between the two views.

use std::fmt;
use std::str::FromStr;

use sparsec_accelerators::simulated_machine;
use sparsec_accelerators::simulator::Accelerator;
use sparsec_compiler::backend::Backend;

use crate::{Error, ErrorKind, Result};

/// What runs a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// [`Target::Llvm`] where LLVM is found, else [`Target::Cranelift`].
    #[default]
    Cpu,
    /// Machine code from Cranelift, with 128-bit vectors. It is always available, and the quickest to compile.
    Cranelift,
    /// Machine code from LLVM, at the host's full vector width. It needs LLVM 22 at run time.
    Llvm,
    /// A slow interpreter that checks every access.
    Interpreter,
    /// Generated kernels for an NVIDIA GPU. See [`DeviceTensor`](crate::DeviceTensor).
    Cuda,
    /// The kernels of [`Target::Cuda`], run in an interpreter that checks them. It needs no GPU.
    CudaInterpreter,
    /// Generated kernels for AMD's gfx942. It needs LLVM 22 and ROCm at run time, and has never run on a GPU.
    Rocm,
    /// The kernels of [`Target::Rocm`], run in an interpreter that checks them. It needs no GPU.
    RocmInterpreter,
    /// NVIDIA's cuSPARSE, for the few kernels that it has.
    Cusparse,
    /// A simulator of Graphcore's IPU. See [`Kernel::simulate`](crate::Kernel::simulate).
    Ipu,
    /// A simulator of a TPU's SparseCores.
    SparseCore,
    /// A simulator of Flexagon, for a product of two sparse matrices.
    Flexagon,
    /// MLIR's own sparsifier, on one thread. It needs the program `sparsec-mlir`, and compiles afresh in each call.
    Mlir,
}

/// Each target, with its name for `--target` and its line in the command's help.
pub(crate) const TARGETS: [(Target, &str, &str); 13] = [
    (Target::Cpu, "cpu", "llvm where LLVM is found, else cranelift"),
    (Target::Cranelift, "cranelift", "Machine code with 128-bit vectors; always there"),
    (Target::Llvm, "llvm", "Machine code at the host's full vector width; needs LLVM 22"),
    (Target::Interpreter, "interp", "A slow interpreter that checks every access"),
    (Target::Cuda, "cuda", "Generated kernels for an NVIDIA GPU"),
    (Target::CudaInterpreter, "cuda-interp", "The same kernels in an interpreter that checks them; needs no GPU"),
    (Target::Rocm, "rocm", "Generated kernels for AMD's gfx942; needs LLVM 22 and ROCm"),
    (Target::RocmInterpreter, "rocm-interp", "The same kernels in an interpreter that checks them; needs no GPU"),
    (Target::Cusparse, "cusparse", "NVIDIA's cuSPARSE, for SpMV, SpMM, SDDMM and SpGEMM"),
    (Target::Ipu, "ipu", "A simulator of Graphcore's IPU"),
    (Target::SparseCore, "sparsecore", "A simulator of a TPU's SparseCores"),
    (Target::Flexagon, "flexagon", "A simulator of Flexagon, for a product of two sparse matrices"),
    (Target::Mlir, "mlir", "MLIR's own sparsifier, on one thread; needs sparsec-mlir"),
];

/// Prints the name that the command's `--target` takes.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, name, _) = TARGETS.iter().find(|(target, ..)| target == self).expect("each target has a name");
        f.write_str(name)
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Target> {
        TARGETS.iter().find(|(_, known_name, _)| *known_name == name).map(|&(target, ..)| target).ok_or_else(|| {
            let names = TARGETS.map(|(_, name, _)| name).join(", ");
            Error::new(ErrorKind::Arguments, format!("there is no target `{name}`; there are {names}"))
        })
    }
}

impl Target {
    /// The target that runs `kernel`.
    pub(crate) fn of(kernel: &sparsec_compiler::Kernel) -> Target {
        let accelerator = simulated_machine(kernel.simulator()).map(|machine| machine.settings.accelerator);
        let backend = Some(kernel.backend()).filter(|_| accelerator.is_none());
        let runs_kernel = |target: &Target| (target.accelerator(), target.backend()) == (accelerator, backend);
        TARGETS
            .map(|(target, ..)| target)
            .into_iter()
            .find(runs_kernel)
            .expect("each back end and simulator is a target")
    }

    /// The back end that this target needs. `None` leaves the compiler to choose the fastest CPU back end present.
    pub(crate) fn backend(self) -> Option<Backend> {
        match self {
            Target::Cpu | Target::Ipu | Target::SparseCore | Target::Flexagon => None,
            Target::Cranelift => Some(Backend::Cranelift),
            Target::Llvm => Some(Backend::Llvm),
            Target::Interpreter => Some(Backend::Interpreter),
            Target::Cuda => Some(Backend::Cuda),
            Target::CudaInterpreter => Some(Backend::CudaInterpreter),
            Target::Rocm => Some(Backend::Rocm),
            Target::RocmInterpreter => Some(Backend::RocmInterpreter),
            Target::Cusparse => Some(Backend::Cusparse),
            Target::Mlir => Some(Backend::Mlir),
        }
    }

    /// The accelerator that this target simulates, or `None` if it is not a simulator.
    pub(crate) fn accelerator(self) -> Option<Accelerator> {
        match self {
            Target::Ipu => Some(Accelerator::Ipu),
            Target::SparseCore => Some(Accelerator::SparseCore),
            Target::Flexagon => Some(Accelerator::Flexagon),
            _ => None,
        }
    }
}
