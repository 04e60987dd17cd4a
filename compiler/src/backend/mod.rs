//! The back ends, which turn a module of the `loop` stage into something that runs. The module's first function is the
//! kernel. A back end optimises nothing, because the passes have done that already, and so compilation takes only
//! milliseconds.
//!
//! - `interpreter` checks every memory access, and is the reference for the other back ends.
//! - `cranelift` and `llvm` generate machine code, in memory or as an object file. They share one translation of the
//!   IR, `translate`, and each implements the instruction builder in `emitter`.
//! - `gpu` runs GPU kernels: as PTX on NVIDIA's GPUs, through `llvm` on AMD's, or in an interpreter.

mod complex_vectors;
mod cranelift;
mod emitter;
pub mod gpu;
mod gpu_kernels;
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

use serde::{Deserialize, Serialize};
use sparsec_dialects::{Module, Reason};
use sparsec_runtime::exec::call::{self, MachineCode};
use sparsec_runtime::gpu::Device;
use sparsec_runtime::{CallContext, EntryPoint};

pub(crate) use self::llvm::host_description as llvm_host_description;
pub use self::llvm::library as llvm_library;
use self::llvm_setting::NoLlvm;
pub(crate) use self::object::{ExportedFunction, Fingerprint, ObjectContents};
pub use self::target_cpu::TargetCpu;
use crate::Error;
use crate::target::{CacheHints, Cpu, Gpu, Machine, Timings, VectorUnit, host};

/// What runs a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Interpreter,
    Cranelift,
    Llvm,
    Cuda,
    /// The GPU kernels of [`Backend::Cuda`], run by an interpreter on the CPU.
    CudaInterpreter,
    Rocm,
    /// The GPU kernels of [`Backend::Rocm`], run by the same interpreter.
    RocmInterpreter,
    /// Calls to NVIDIA's cuSPARSE library, in place of generated code.
    Cusparse,
    /// Upstream MLIR's sparsifier, in place of all our passes.
    Mlir,
}

/// Which form of a back end's output to print.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeListing {
    /// Cranelift's or LLVM's IR.
    Ir,
    Assembly,
}

impl Backend {
    /// Returns the `wanted` back end, or by default the fastest one available: LLVM if it is found, and otherwise
    /// Cranelift. If `SPARSEC_LLVM` names a library that does not load, that is an error, not a reason to fall back.
    pub fn choose(wanted: Option<Backend>) -> Result<Backend, Error> {
        match wanted {
            None if matches!(llvm_library(), Err(NoLlvm::NotFound(_))) => Ok(Backend::Cranelift),
            None | Some(Backend::Llvm) => llvm_library().map(|_| Backend::Llvm).map_err(Error::from),
            Some(nvidia @ (Backend::Cuda | Backend::CudaInterpreter)) => gpu::description(false).map(|_| nvidia),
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
            Backend::Rocm => "rocm",
            Backend::RocmInterpreter => "rocm-interp",
            Backend::Cusparse => "cusparse",
            Backend::Mlir => "mlir",
        }
    }

    /// The device whose memory holds this back end's tensors. `None` means the host's memory.
    pub fn device(self) -> Option<Device> {
        match self {
            Backend::Cuda | Backend::Cusparse => Some(Device::Cuda),
            Backend::Rocm => Some(Device::Rocm),
            Backend::CudaInterpreter | Backend::RocmInterpreter => Some(Device::Interpreted),
            _ => None,
        }
    }

    /// The machine that the planner and the passes should assume for this back end on this host.
    pub fn machine(self) -> Machine {
        self.machine_for_cpu(host::cpu())
    }

    /// The machine that this back end presents on `processor`. Cranelift can use only some of a processor's features,
    /// and the back ends that generate no machine code for it assume a typical CPU or GPU.
    fn machine_for_cpu(self, processor: Cpu) -> Machine {
        match self {
            Backend::Interpreter | Backend::Mlir => Machine::Cpu(Cpu::TYPICAL),
            Backend::Cranelift => Machine::Cpu(Cpu {
                vectors: VectorUnit {
                    narrowest_bytes: 16,
                    widest_bytes: 16,
                    has_masks: false,
                    has_lane_masks: false,
                    splits_wide_vectors: false,
                    has_f16: false,
                    has_byte_dots: false,
                    fma_overwrites_a_factor: cfg!(target_arch = "x86_64"),
                    registers: host::BASELINE.registers,
                    overlaps_loads: host::BASELINE.overlaps_loads,
                    ..processor.vectors
                },
                cache_hints: if cranelift::hints::IS_SUPPORTED { CacheHints::Calls } else { CacheHints::Ignored },
                ..processor
            }),
            Backend::Llvm => Machine::Cpu(Cpu { timings: Timings::with(&processor.vectors), ..processor }),
            Backend::Rocm | Backend::RocmInterpreter => Machine::Gpu(Gpu::GFX942),
            Backend::Cuda | Backend::CudaInterpreter | Backend::Cusparse => {
                // `choose` has reported any error.
                Machine::Gpu(gpu::description(self == Backend::Cuda).unwrap_or(Gpu::TYPICAL))
            }
        }
    }

    /// Compiles `module` to run in this process, on the host's CPU.
    pub fn compile(self, module: Module) -> Result<CompiledCode, Error> {
        Ok(CompiledCode(match self {
            Backend::Interpreter => CodeKind::Interpreted(module),
            Backend::Cranelift => CodeKind::Native(cranelift::compile(&module)?),
            Backend::Llvm => CodeKind::Native(llvm::compile(&module)?),
            other => return Err(Error::Unsupported(format!("`{}` makes no code for a CPU", other.name()))),
        }))
    }

    /// Compiles `object`, and returns the bytes of an object file.
    pub(crate) fn write_object(self, object: ObjectContents) -> Result<Vec<u8>, Error> {
        match self {
            Backend::Cranelift => cranelift::write(object),
            Backend::Llvm => llvm::write(object),
            other => Err(Error::Unsupported(format!(
                "`{}` makes no object files; use `cpu`, `llvm` or `cranelift`",
                other.name()
            ))),
        }
    }

    /// Returns the code for `module` as text. NVIDIA's back ends give PTX for either kind of `listing`.
    pub fn list(self, module: &Module, listing: CodeListing) -> Result<String, Error> {
        match self {
            Backend::Interpreter => Err(Error::Unsupported("the interpreter makes no code to show".into())),
            Backend::Mlir => Err(Error::Unsupported("`mlir` takes no loops".into())),
            Backend::Cranelift => cranelift::list(module, listing),
            Backend::Llvm => llvm::list(module, listing),
            Backend::Cuda | Backend::CudaInterpreter | Backend::Cusparse => Ok(gpu::list(module)),
            Backend::Rocm | Backend::RocmInterpreter => llvm::amdgpu::list(module, listing),
        }
    }
}

/// An error for a kernel that is too large for a back end or its device.
fn limit_error(message: String) -> Error {
    sparsec_runtime::Error::device(message).because(Reason::Limit).into()
}

/// A kernel that is ready to run. Dropping it frees its code.
pub struct CompiledCode(CodeKind);

enum CodeKind {
    Interpreted(Module),
    Native(NativeCode),
    Gpu(gpu::GpuCode),
}

struct NativeCode {
    entry: EntryPoint,
    /// The message of each `loop.require`. A failed check reports its index in this list.
    messages: Vec<Arc<str>>,
    /// Owns the executable memory that `entry` points into.
    _memory: Box<dyn Send + Sync>,
}

/// The host's machine code before it is linked, which another process can load too. Only LLVM makes it.
#[derive(Serialize, Deserialize)]
pub(crate) struct RelocatableCode {
    symbol: String,
    object: Vec<u8>,
    messages: Vec<Arc<str>>,
}

impl RelocatableCode {
    /// Compiles `module`. No other code may have the same `name`.
    pub fn compile(module: &Module, name: &str) -> Result<RelocatableCode, Error> {
        llvm::relocatable(module, name)
    }

    pub fn load(&self) -> Result<CompiledCode, Error> {
        llvm::load(self).map(|code| CompiledCode(CodeKind::Native(code)))
    }
}

impl From<gpu::GpuCode> for CompiledCode {
    fn from(program: gpu::GpuCode) -> CompiledCode {
        CompiledCode(CodeKind::Gpu(program))
    }
}

impl CompiledCode {
    pub(crate) fn as_gpu_code(&self) -> Option<&gpu::GpuCode> {
        if let CodeKind::Gpu(program) = &self.0 { Some(program) } else { None }
    }
}

impl call::Code for CompiledCode {
    type Error = Error;

    unsafe fn run(&self, context: &CallContext, slots: &mut [u64], lengths: &[usize]) -> Result<(), Error> {
        match &self.0 {
            CodeKind::Gpu(_) => Err(Error::Bug("code for a GPU takes only tensors that are there".into())),
            // SAFETY: the caller guarantees that the addresses and their lengths are valid.
            CodeKind::Interpreted(module) => unsafe { interpreter::run(module, context, slots, lengths) },
            CodeKind::Native(NativeCode { entry, messages, .. }) => {
                // SAFETY: `_memory` keeps the code mapped, and the caller guarantees that the arguments are valid.
                Ok(unsafe { MachineCode { entry: *entry, messages }.run(context, slots, lengths) }?)
            }
        }
    }

    fn is_checked(&self) -> bool {
        matches!(self.0, CodeKind::Interpreted(_))
    }
}
