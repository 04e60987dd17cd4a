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
    /// Machine code with 128-bit vectors. It is always there, and the quickest to compile.
    Cranelift,
    /// Machine code at the host's full vector width. It needs LLVM 22 at run time.
    Llvm,
    /// A slow interpreter that checks every access.
    Interpreter,
    /// Generated kernels for an NVIDIA GPU. See [`DeviceTensor`](crate::DeviceTensor).
    Cuda,
    /// The same kernels in an interpreter that checks them. It needs no GPU.
    CudaInterpreter,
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

/// Each with its name, and its line in the command's help.
pub(crate) const TARGETS: [(Target, &str, &str); 11] = [
    (Target::Cpu, "cpu", "llvm where LLVM is found, else cranelift"),
    (Target::Cranelift, "cranelift", "Machine code with 128-bit vectors; always there"),
    (Target::Llvm, "llvm", "Machine code at the host's full vector width; needs LLVM 22"),
    (Target::Interpreter, "interp", "A slow interpreter that checks every access"),
    (Target::Cuda, "cuda", "Generated kernels for an NVIDIA GPU"),
    (Target::CudaInterpreter, "cuda-interp", "The same kernels in an interpreter that checks them; needs no GPU"),
    (Target::Cusparse, "cusparse", "NVIDIA's cuSPARSE, for SpMV, SpMM, SDDMM and SpGEMM"),
    (Target::Ipu, "ipu", "A simulator of Graphcore's IPU"),
    (Target::SparseCore, "sparsecore", "A simulator of a TPU's SparseCores"),
    (Target::Flexagon, "flexagon", "A simulator of Flexagon, for a product of two sparse matrices"),
    (Target::Mlir, "mlir", "MLIR's own sparsifier, on one thread; needs sparsec-mlir"),
];

/// Prints the name that the command's `--target` takes.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(TARGETS.iter().find(|own| own.0 == *self).expect("each has a name").1)
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Target> {
        TARGETS.iter().find(|own| own.1 == name).map(|own| own.0).ok_or_else(|| {
            let names = TARGETS.map(|own| own.1).join(", ");
            Error::new(ErrorKind::Arguments, format!("there is no target `{name}`; there are {names}"))
        })
    }
}

impl Target {
    pub(crate) fn of(kernel: &sparsec_compiler::Kernel) -> Target {
        let accelerator = simulated_machine(kernel.simulator()).map(|machine| machine.settings.accelerator);
        let backend = Some(kernel.backend()).filter(|_| accelerator.is_none());
        let is_it = |own: &Target| (own.accelerator(), own.backend()) == (accelerator, backend);
        TARGETS.map(|own| own.0).into_iter().find(is_it).expect("each back end and simulator is a target")
    }

    /// `None` is the fastest one present.
    pub(crate) fn backend(self) -> Option<Backend> {
        match self {
            Target::Cpu | Target::Ipu | Target::SparseCore | Target::Flexagon => None,
            Target::Cranelift => Some(Backend::Cranelift),
            Target::Llvm => Some(Backend::Llvm),
            Target::Interpreter => Some(Backend::Interpreter),
            Target::Cuda => Some(Backend::Cuda),
            Target::CudaInterpreter => Some(Backend::CudaInterpreter),
            Target::Cusparse => Some(Backend::Cusparse),
            Target::Mlir => Some(Backend::Mlir),
        }
    }

    pub(crate) fn accelerator(self) -> Option<Accelerator> {
        match self {
            Target::Ipu => Some(Accelerator::Ipu),
            Target::SparseCore => Some(Accelerator::SparseCore),
            Target::Flexagon => Some(Accelerator::Flexagon),
            _ => None,
        }
    }
}
