use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use sparsec_compiler::Settings;
use sparsec_compiler::backend::Backend;
use sparsec_compiler::passes::{Guidance, Optimisation};
use sparsec_runtime::simulator::{Accelerator, Description};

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

const NAMES: [(Target, &str); 11] = [
    (Target::Cpu, "cpu"),
    (Target::Cranelift, "cranelift"),
    (Target::Llvm, "llvm"),
    (Target::Interpreter, "interp"),
    (Target::Cuda, "cuda"),
    (Target::CudaInterpreter, "cuda-interp"),
    (Target::Cusparse, "cusparse"),
    (Target::Ipu, "ipu"),
    (Target::SparseCore, "sparsecore"),
    (Target::Flexagon, "flexagon"),
    (Target::Mlir, "mlir"),
];

/// Prints the name that the command's `--target` takes.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES.iter().find(|own| own.0 == *self).expect("each has a name").1)
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Target> {
        NAMES.iter().find(|own| own.1 == name).map(|own| own.0).ok_or_else(|| {
            let names = NAMES.map(|own| own.1).join(", ");
            Error::new(ErrorKind::Arguments, format!("there is no target `{name}`; there are {names}"))
        })
    }
}

impl Target {
    pub(crate) fn of(kernel: &sparsec_compiler::Kernel) -> Target {
        match (kernel.simulator().map(|machine| machine.settings.accelerator), kernel.backend()) {
            (Some(Accelerator::Ipu), _) => Target::Ipu,
            (Some(Accelerator::SparseCore), _) => Target::SparseCore,
            (Some(Accelerator::Flexagon), _) => Target::Flexagon,
            (None, Backend::Cranelift) => Target::Cranelift,
            (None, Backend::Cuda) => Target::Cuda,
            (None, Backend::CudaInterpreter) => Target::CudaInterpreter,
            (None, Backend::Cusparse) => Target::Cusparse,
            (None, Backend::Mlir) => Target::Mlir,
            (None, Backend::Llvm) => Target::Llvm,
            (None, Backend::Interpreter) => Target::Interpreter,
        }
    }
}

/// How to compile a kernel.
///
/// ```
/// use sparsec::{Kernel, Options, Target};
///
/// let options = Options::new().target(Target::Cranelift).threads(1).dim("N", 8);
/// let kernel = Kernel::compile_with("kernel ramp() -> (y: f32[N]) { y[i] = i }", &options)?;
/// assert_eq!(kernel.call(&[])?.values::<f32>()?[7], 7.0);
/// # Ok::<(), sparsec::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    target: Target,
    threads: Option<usize>,
    kernel: Option<String>,
    sizes: Vec<(String, u64)>,
    disabled: Vec<String>,
    machine: Option<String>,
    changes: Vec<(String, String)>,
    cache: Option<PathBuf>,
}

impl Options {
    /// The fastest target present, on all cores.
    pub fn new() -> Options {
        Options::default()
    }

    /// What runs the kernel.
    pub fn target(self, target: Target) -> Options {
        Options { target, ..self }
    }

    /// The most threads that one call uses, from 1 to 512.
    pub fn threads(self, threads: usize) -> Options {
        Options { threads: Some(threads), ..self }
    }

    /// Which kernel to take from a source that holds several.
    pub fn kernel(self, name: &str) -> Options {
        Options { kernel: Some(name.into()), ..self }
    }

    /// The size of a named dimension. One that only results have needs this.
    pub fn dim(mut self, name: &str, size: usize) -> Options {
        self.sizes.push((name.into(), size as u64));
        self
    }

    /// Switches off the optimisation with this name, as `sparsec explain --help` lists them. It changes only the speed
    /// and the rounding. An unknown name is an error when a kernel is compiled.
    pub fn disable(mut self, optimisation: &str) -> Options {
        self.disabled.push(optimisation.into());
        self
    }

    /// The machine that a simulator stands for: a bundled one such as `gc200`, or the path of a `.toml` file.
    pub fn machine(self, machine: &str) -> Options {
        Options { machine: Some(machine.into()), ..self }
    }

    /// Changes a key of that machine's description. An unknown key is an error when a kernel is compiled.
    pub fn set(mut self, key: &str, value: impl ToString) -> Options {
        self.changes.push((key.into(), value.to_string()));
        self
    }

    /// A folder in which [`Target::Flexagon`] keeps its results, so that a run is not simulated twice.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Options {
        Options { cache: Some(folder.into()), ..self }
    }

    fn simulator(&self) -> Result<Option<Description>> {
        let accelerator = match self.target {
            Target::Ipu => Accelerator::Ipu,
            Target::SparseCore => Accelerator::SparseCore,
            Target::Flexagon => Accelerator::Flexagon,
            _ if self.machine.is_none() && self.changes.is_empty() => return Ok(None),
            _ => {
                return Err(Error::new(
                    ErrorKind::Arguments,
                    "a machine, and changes to it, need a simulator as the target",
                ));
            }
        };
        let mut machine =
            Description::load(accelerator, self.machine.as_deref(), &self.changes).map_err(Error::runtime)?;
        machine.cache.clone_from(&self.cache);
        Ok(Some(machine))
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        let known = |name: &String| {
            Optimisation::named(name).ok_or_else(|| {
                let names: Vec<&str> = Optimisation::ALL.iter().map(|own| own.name()).collect();
                Error::new(
                    ErrorKind::Arguments,
                    format!("there is no optimisation `{name}`; there are {}", names.join(", ")),
                )
            })
        };
        let guidance =
            Guidance { disabled: self.disabled.iter().map(known).collect::<Result<_>>()?, ..Guidance::default() };
        let backend = match self.target {
            Target::Cpu | Target::Ipu | Target::SparseCore | Target::Flexagon => None,
            Target::Cranelift => Some(Backend::Cranelift),
            Target::Cuda => Some(Backend::Cuda),
            Target::CudaInterpreter => Some(Backend::CudaInterpreter),
            Target::Cusparse => Some(Backend::Cusparse),
            Target::Mlir => Some(Backend::Mlir),
            Target::Llvm => Some(Backend::Llvm),
            Target::Interpreter => Some(Backend::Interpreter),
        };
        Ok(Settings {
            guidance,
            kernel: self.kernel.clone(),
            backend,
            threads: self.threads,
            sizes: self.sizes.clone(),
            simulator: self.simulator()?,
            ..Settings::default()
        })
    }
}
