//! The back end for GPUs. The module that it takes has three kinds of function:
//!
//! - The first function is straight-line code that allocates buffers and launches the others. It does so little that
//!   `host` interprets it. `buffers` copies each buffer to whichever side needs it next.
//! - A *kernel*, in this folder, is a function that each GPU thread runs. `ptx` writes it as PTX for a real GPU, and
//!   `interpreter` runs and checks it without one.
//! - A *host function* is a loop nest that a GPU cannot run. A CPU back end compiles it.

mod buffers;
mod host;
mod interpreter;
mod ptx;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_dialects::{Function, Module};
use sparsec_runtime::gpu::{Device, cuda};

pub use self::host::{GpuInput, GpuOutputs};
use super::CompiledCode;
use crate::Error;

/// A module that is ready to run on a GPU, or in the GPU interpreter.
pub struct GpuCode {
    module: Module,
    host_code: FxHashMap<String, CompiledCode>,
    /// The kernels as the CUDA driver has loaded them. `None` if the interpreter runs them.
    loaded: Option<LoadedKernels>,
}

struct LoadedKernels {
    code: cuda::CudaModule,
    /// The message of each `loop.require`. A kernel whose check fails reports its index in this list, plus 1.
    messages: Vec<Arc<str>>,
}

fn is_kernel(function: &Function) -> bool {
    function.attributes.gpu_block_size.is_some()
}

fn kernels(module: &Module) -> impl Iterator<Item = &Function> {
    module.functions.iter().filter(|function| is_kernel(function))
}

/// The functions that run on the host's CPU, because a GPU cannot run their loop nests.
pub fn host_functions(module: &Module) -> impl Iterator<Item = &Function> {
    module.functions[1..].iter().filter(|function| !is_kernel(function))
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
        let load = || -> Result<LoadedKernels, Error> {
            let gpu = cuda::CudaDevice::get()?;
            let ptx::PtxModule { text, names, messages, capability } =
                ptx::emit(&module, ptx::MmaMetadata::for_driver(gpu.driver));
            let too_old = |error: sparsec_runtime::Error| {
                Error::MissingTarget(format!("{error}; `--disable tensor-cores` does without them"))
            };
            gpu.require_capability(capability, "a 2:4 product on the tensor cores").map_err(too_old)?;
            Ok(LoadedKernels { code: gpu.load(&text, &names)?, messages })
        };
        Ok(GpuCode { loaded: (device == Device::Cuda).then(load).transpose()?, module, host_code })
    }

    pub fn device(&self) -> Device {
        if self.loaded.is_some() { Device::Cuda } else { Device::Interpreted }
    }
}
