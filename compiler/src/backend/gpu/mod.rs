//! The back end for GPUs. The module that it takes has three kinds of function:
//!
//! - The first function is straight-line code that allocates buffers and launches the others. It does so little that
//!   `host` interprets it. `buffers` copies each buffer to whichever side needs it next.
//! - A *kernel*, in this folder, is a function that each GPU thread runs. `ptx` writes it for NVIDIA's GPUs,
//!   `llvm::amdgpu` compiles it for AMD's, and `interpreter` runs and checks it without either.
//! - A *host function* is a loop nest that a GPU cannot run. A CPU back end compiles it.

mod buffers;
mod host;
mod interpreter;
mod ptx;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_dialects::Module;
use sparsec_runtime::gpu::{Device, cuda, hip};

pub use self::host::{GpuInput, GpuOutputs};
pub use self::interpreter::{LaunchCounts, count_launches};
use super::CompiledCode;
pub use super::gpu_kernels::host_functions;
use super::gpu_kernels::{CodeObject, kernels, symbol};
use super::llvm::amdgpu;
use crate::Error;
use crate::target::Gpu;

/// A module that is ready to run on a GPU, or in the GPU interpreter.
pub struct GpuCode {
    module: Module,
    host_code: FxHashMap<String, CompiledCode>,
    kernels: LoadedKernels,
    /// The message of each `loop.require`. A kernel whose check fails reports its index in this list, plus 1.
    messages: Vec<Arc<str>>,
}

enum LoadedKernels {
    Cuda(cuda::CudaModule),
    Rocm(hip::HipModule),
    Interpreted,
}

/// The NVIDIA GPU to plan for. That is the one that `SPARSEC_GPU` names, as in `sm_90`, if that is set. Otherwise it is
/// this machine's, if there is one and the code `is_for_the_driver`.
///
/// Only `sm_90a` gets `wgmma`. Its descriptors have not been checked on a GPU, and a wrong one gives wrong numbers.
pub fn description(is_for_the_driver: bool) -> Result<Gpu, Error> {
    let Some(name) = std::env::var_os("SPARSEC_GPU").filter(|name| !name.is_empty()) else {
        let found = is_for_the_driver.then(cuda::CudaDevice::get).and_then(Result::ok);
        return Ok(found.map_or(Gpu::TYPICAL, |gpu| Gpu::with_capability(gpu.capability)));
    };
    let name = name.to_string_lossy();
    let by_capability = name.strip_prefix("sm_").and_then(|digits| digits.parse().ok()).map(Gpu::with_capability);
    by_capability.or((name == "sm_90a").then_some(Gpu::SM_90A)).ok_or_else(|| {
        Error::MissingTarget(format!("SPARSEC_GPU is `{name}`, but must name a GPU as `sm_80` and `sm_90a` do"))
    })
}

/// The kernels as PTX, in the form that every supported driver accepts.
pub fn list(module: &Module) -> String {
    ptx::emit(module, ptx::MmaMetadata::Unordered).text
}

impl GpuCode {
    /// Loads the module's kernels on `device`. `host_code` has the compiled code of each of the module's
    /// [`host_functions`], by name.
    pub fn compile(
        module: Module,
        device: Device,
        host_code: FxHashMap<String, CompiledCode>,
    ) -> Result<GpuCode, Error> {
        let (kernels, messages) = match device {
            Device::Cuda => {
                let gpu = cuda::CudaDevice::get()?;
                let ptx::PtxModule { text, entries, messages } =
                    ptx::emit(&module, ptx::MmaMetadata::for_driver(gpu.driver));
                (LoadedKernels::Cuda(gpu.load(&text, &entries)?), messages)
            }
            Device::Rocm => {
                let (CodeObject { bytes, messages }, symbols) =
                    (amdgpu::compile(&module)?, kernels(&module).map(symbol));
                (LoadedKernels::Rocm(hip::HipModule::load(&bytes, symbols)?), messages)
            }
            Device::Interpreted => (LoadedKernels::Interpreted, Vec::new()),
        };
        Ok(GpuCode { module, host_code, kernels, messages })
    }

    pub fn device(&self) -> Device {
        match self.kernels {
            LoadedKernels::Cuda(_) => Device::Cuda,
            LoadedKernels::Rocm(_) => Device::Rocm,
            LoadedKernels::Interpreted => Device::Interpreted,
        }
    }
}
