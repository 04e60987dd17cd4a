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
use super::{Backend, Code};
use crate::Error;
use crate::driver::passes::{FOR_A_GPUS_HOST, PassManager};

pub struct Program {
    module: Module,
    on_the_host: FxHashMap<String, Code>,
    /// `None` in the interpreter.
    loaded: Option<Loaded>,
}

struct Loaded {
    code: cuda::Module,
    /// The message of each `loop.require`, by the number that a kernel reports.
    messages: Vec<Arc<str>>,
}

fn is_a_kernel(function: &Function) -> bool {
    function.attributes.get("block").is_some()
}

fn kernels(module: &Module) -> impl Iterator<Item = &Function> {
    module.functions.iter().filter(|function| is_a_kernel(function))
}

/// The kernels as PTX that any driver takes.
pub fn list(module: &Module) -> String {
    ptx::emit(module, false).text
}

impl Program {
    pub fn compile(module: Module, device: Device) -> Result<Program, Error> {
        let backend = if device == Device::Cuda { Backend::choose(None)? } else { Backend::Cranelift };
        let (machine, mut on_the_host) = (backend.machine(), FxHashMap::default());
        for function in module.functions[1..].iter().filter(|function| !is_a_kernel(function)) {
            let manager = PassManager { machine: &machine, verifies: cfg!(debug_assertions), observer: None };
            let lowered = manager.run(Module { functions: vec![function.clone()] }, &FOR_A_GPUS_HOST.concat())?;
            on_the_host.insert(function.name.clone(), backend.compile(lowered)?);
        }
        let load = || -> Result<Loaded, Error> {
            let gpu = cuda::Gpu::get()?;
            let ptx::Emitted { text, names, messages, capability } =
                ptx::emit(&module, gpu.driver >= ptx::ORDERED_METADATA_FROM);
            let too_old = |error: sparsec_runtime::Error| {
                Error::Backend(format!("{error}; `--disable tensor-cores` does without them"))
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
