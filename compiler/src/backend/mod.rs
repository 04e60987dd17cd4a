//! The back ends. Each takes a module of the `loop` stage, whose first function is the kernel, and optimises nothing.

mod complex_vectors;
mod cranelift;
pub mod gpu;
mod interpreter;
#[cfg(llvm)]
mod llvm;
#[cfg(not(llvm))]
#[path = "llvm/absent.rs"]
mod llvm;
mod llvm_setting;
mod object;
mod target_cpu;
mod translate;

use std::sync::Arc;

use sparsec_dialects::Module;
use sparsec_runtime::exec::call::{self, MachineCode};
use sparsec_runtime::gpu::Device;
use sparsec_runtime::{CallContext, EntryPoint};

pub use self::llvm::library as llvm_library;
use self::llvm_setting::NoLlvm;
pub(crate) use self::object::{Export, Fingerprint, Object};
pub use self::target_cpu::TargetCpu;
use crate::Error;
use crate::target::{CacheHints, Cpu, Gpu, Machine, VectorUnit, host};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Interpreter,
    Cranelift,
    Llvm,
    Cuda,
    /// The same kernels, run by an interpreter.
    CudaInterpreter,
    /// Calls of the library, in place of any code.
    Cusparse,
    /// Upstream's sparsifier, in place of all our passes.
    Mlir,
}

/// A back end's own view of a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Ir,
    Assembly,
}

impl Backend {
    /// The back end that is `wanted`, or else the fastest one present. An LLVM that the user has named must load.
    pub fn choose(wanted: Option<Backend>) -> Result<Backend, Error> {
        match wanted {
            None if matches!(llvm_library(), Err(NoLlvm::NotFound(_))) => Ok(Backend::Cranelift),
            None | Some(Backend::Llvm) => llvm_library()
                .map(|_| Backend::Llvm)
                .map_err(|reason| Error::MissingTarget(format!("LLVM was {reason}"))),
            Some(other) => Ok(other),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Backend::Interpreter => "interp",
            Backend::Cranelift => "cranelift",
            Backend::Llvm => "llvm",
            Backend::Cuda => "cuda",
            Backend::CudaInterpreter => "cuda-interp",
            Backend::Cusparse => "cusparse",
            Backend::Mlir => "mlir",
        }
    }

    /// Where its tensors lie, unless on the host.
    pub fn device(self) -> Option<Device> {
        match self {
            Backend::Cuda | Backend::Cusparse => Some(Device::Cuda),
            Backend::CudaInterpreter => Some(Device::Interpreted),
            _ => None,
        }
    }

    /// What the passes may ask of this back end on this host.
    pub fn machine(self) -> Machine {
        self.machine_on(host::cpu())
    }

    fn machine_on(self, processor: Cpu) -> Machine {
        match self {
            Backend::Interpreter | Backend::Mlir => Machine::Cpu(Cpu::TYPICAL),
            Backend::Cranelift => Machine::Cpu(Cpu {
                vectors: VectorUnit {
                    narrowest_bytes: 16,
                    widest_bytes: 16,
                    has_masks: false,
                    has_f16: false,
                    fma_overwrites_a_factor: cfg!(target_arch = "x86_64"),
                    registers: host::BASELINE.registers,
                    overlaps_loads: host::BASELINE.overlaps_loads,
                    ..processor.vectors
                },
                cache_hints: if cranelift::hints::IS_SUPPORTED { CacheHints::Calls } else { CacheHints::Ignored },
                ..processor
            }),
            Backend::Llvm => Machine::Cpu(processor),
            Backend::Cuda | Backend::CudaInterpreter | Backend::Cusparse => Machine::Gpu(Gpu::TYPICAL),
        }
    }

    /// Code for the host's processor.
    pub fn compile(self, module: Module) -> Result<CompiledCode, Error> {
        Ok(CompiledCode(match self {
            Backend::Interpreter => Kind::Interpreted(module),
            Backend::Cranelift => Kind::Native(cranelift::compile(&module).map_err(Error::Bug)?),
            Backend::Llvm => Kind::Native(llvm::compile(&module).map_err(Error::Bug)?),
            other => return Err(Error::Unsupported(format!("`{}` makes no code for a CPU", other.name()))),
        }))
    }

    /// The bytes of an object file.
    pub(crate) fn write(self, object: Object) -> Result<Vec<u8>, Error> {
        match self {
            Backend::Cranelift => cranelift::write(object).map_err(Error::Bug),
            Backend::Llvm => llvm::write(object).map_err(Error::Bug),
            other => Err(Error::Unsupported(format!(
                "`{}` makes no object files; use `cpu`, `llvm` or `cranelift`",
                other.name()
            ))),
        }
    }

    pub fn list(self, module: &Module, listing: Listing) -> Result<String, Error> {
        match self {
            Backend::Interpreter => Err(Error::Unsupported("the interpreter makes no code to show".into())),
            Backend::Mlir => Err(Error::Unsupported("`mlir` takes no loops".into())),
            Backend::Cranelift => cranelift::list(module, listing).map_err(Error::Bug),
            Backend::Llvm => llvm::list(module, listing).map_err(Error::Bug),
            Backend::Cuda | Backend::CudaInterpreter | Backend::Cusparse => Ok(gpu::list(module)),
        }
    }
}

/// A kernel that is ready to run. Dropping it frees its code.
pub struct CompiledCode(Kind);

enum Kind {
    Interpreted(Module),
    Native(Native),
    Gpu(gpu::Program),
}

struct Native {
    entry: EntryPoint,
    /// The message of each `loop.require`, by the number that the code reports.
    messages: Vec<Arc<str>>,
    /// Keeps `entry` mapped.
    _memory: Box<dyn Send + Sync>,
}

impl From<gpu::Program> for CompiledCode {
    fn from(program: gpu::Program) -> CompiledCode {
        CompiledCode(Kind::Gpu(program))
    }
}

impl CompiledCode {
    pub(crate) fn on_a_gpu(&self) -> Option<&gpu::Program> {
        if let Kind::Gpu(program) = &self.0 { Some(program) } else { None }
    }
}

impl call::Code for CompiledCode {
    type Error = Error;

    unsafe fn run(&self, context: &CallContext, slots: &mut [u64], lengths: &[usize]) -> Result<(), Error> {
        match &self.0 {
            Kind::Gpu(_) => Err(Error::Bug("code for a GPU takes only tensors that are there".into())),
            // SAFETY: the caller vouches for the addresses and their lengths.
            Kind::Interpreted(module) => unsafe { interpreter::run(module, context, slots, lengths) },
            Kind::Native(Native { entry, messages, .. }) => {
                // SAFETY: the code is mapped, and the caller vouches for its arguments.
                Ok(unsafe { MachineCode { entry: *entry, messages }.run(context, slots, lengths) }?)
            }
        }
    }

    fn is_checked(&self) -> bool {
        matches!(self.0, Kind::Interpreted(_))
    }
}
