//! The back end for GPUs. It takes a module whose first function is a straight line of allocations and launches.
//!
//! The `host` goes through that function itself, and keeps each of its `buffers` wherever it is next needed. A kernel runs as `ptx`
//! on a real GPU, or else in the `interpreter`. The rest is compiled for the host's processor.

mod buffers;
mod host;
mod interpreter;
mod ptx;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_dialects::{Function, Module};
use sparsec_runtime::gpu::{Device, cuda};

pub use self::host::{Input, Outputs};
use super::CompiledCode;
use crate::Error;

pub struct Program {
    module: Module,
    on_the_host: FxHashMap<String, CompiledCode>,
    /// `None` in the interpreter.
    loaded: Option<Loaded>,
}

struct Loaded {
    code: cuda::CudaModule,
    /// The message of each `loop.require`, by the number that a kernel reports.
    messages: Vec<Arc<str>>,
}

fn is_a_kernel(function: &Function) -> bool {
    function.attributes.gpu_block_size.is_some()
}

fn kernels(module: &Module) -> impl Iterator<Item = &Function> {
    module.functions.iter().filter(|function| is_a_kernel(function))
}

/// The loop nests that a GPU cannot run, and leaves to the host's processor.
pub fn host_functions(module: &Module) -> impl Iterator<Item = &Function> {
    module.functions[1..].iter().filter(|function| !is_a_kernel(function))
}

/// The kernels as PTX that any driver takes.
pub fn list(module: &Module) -> String {
    ptx::emit(module, false).text
}

impl Program {
    /// `on_the_host` has the code for each of the module's [`host_functions`], by its name.
    pub fn compile(
        module: Module,
        device: Device,
        on_the_host: FxHashMap<String, CompiledCode>,
    ) -> Result<Program, Error> {
        let load = || -> Result<Loaded, Error> {
            let gpu = cuda::CudaDevice::get()?;
            let ptx::Emitted { text, names, messages, capability } =
                ptx::emit(&module, gpu.driver >= ptx::ORDERED_METADATA_FROM);
            let too_old = |error: sparsec_runtime::Error| {
                Error::MissingTarget(format!("{error}; `--disable tensor-cores` does without them"))
            };
            gpu.needs(capability, "a 2:4 product on the tensor cores").map_err(too_old)?;
            Ok(Loaded { code: gpu.load(&text, &names)?, messages })
        };
        Ok(Program { loaded: (device == Device::Cuda).then(load).transpose()?, module, on_the_host })
    }

    pub fn device(&self) -> Device {
        if self.loaded.is_some() { Device::Cuda } else { Device::Interpreted }
    }
}
