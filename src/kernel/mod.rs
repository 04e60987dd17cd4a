//! A compiled kernel, and the ways to call it. This wraps the compiler's `Kernel`, which plans, generates and caches
//! the code.

mod parameter;
mod prepared;
mod split;

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use sparsec_compiler as compiler;
use sparsec_runtime as runtime;

pub use self::parameter::Parameter;
pub use self::prepared::Prepared;
pub use self::split::{Combination, Share, Split};
use crate::device::device_tensors;
use crate::{DeviceTensor, Error, ErrorKind, Options, Output, Profile, Result, Target, Tensor};

/// A checked kernel, ready to be called with any shapes and data that fit its signature.
///
/// Machine code is generated on the first call, and again only when arguments fall in a new class of size or density
/// that needs another plan. A kernel can be called from many threads at once. Clones share the code, which is freed
/// when the last clone is dropped.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) compiled: Arc<compiler::Kernel>,
    /// The source text, for error messages to quote.
    source: Arc<str>,
}

impl Kernel {
    /// Parses and checks the one kernel in `source`. It will run on the fastest CPU target present, on all cores.
    pub fn compile(source: &str) -> Result<Kernel> {
        Kernel::compile_with(source, &Options::new())
    }

    /// Parses and checks a kernel in `source`, with `options` to choose the target, the threads and so on.
    pub fn compile_with(source: &str, options: &Options) -> Result<Kernel> {
        let kernel =
            compiler::Kernel::compile(source, &options.settings()?).map_err(|error| Error::compiler(error, source))?;
        Ok(Kernel { compiled: kernel.into(), source: source.into() })
    }

    /// Imports a function of an MLIR module as a kernel. This needs the program `sparsec-mlir`.
    pub fn from_mlir(source: &str, options: &Options) -> Result<Kernel> {
        let kernel =
            compiler::Kernel::import(source, &options.settings()?).map_err(|error| Error::compiler(error, source))?;
        Ok(Kernel { compiled: kernel.into(), source: source.into() })
    }

    /// The kernel as the text of an MLIR module.
    pub fn to_mlir(&self) -> Result<String> {
        self.compiled.to_mlir().map_err(|error| self.error(error))
    }

    /// The kernel's name.
    pub fn name(&self) -> &str {
        self.compiled.name()
    }

    /// The target that runs the kernel. This is never [`Target::Cpu`], but the back end that was chosen for it.
    pub fn target(&self) -> Target {
        Target::of(&self.compiled)
    }

    /// The parameters, in order.
    pub fn parameters(&self) -> Vec<Parameter> {
        let compiler::KernelSignature { params, updated, .. } = self.compiled.signature();
        let wrap = |(param_index, param): (_, &compiler::Parameter)| Parameter {
            inner: param.clone(),
            is_inout: updated.contains(&param_index),
        };
        params.iter().enumerate().map(wrap).collect()
    }

    /// The declared results in order, and then each `inout` parameter.
    pub fn results(&self) -> Vec<Parameter> {
        let signature = self.compiled.signature();
        let wrap = |(result_index, result): (_, &compiler::Parameter)| Parameter {
            inner: result.clone(),
            is_inout: signature.updated_by(result_index).is_some(),
        };
        signature.results.iter().enumerate().map(wrap).collect()
    }

    /// Returns the shape of each result for arguments of these `shapes`. It is an error if they do not fit the
    /// signature.
    pub fn result_shapes(&self, shapes: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        self.compiled.result_shapes(shapes).map_err(|error| self.error(error))
    }

    /// Describes the plan that [`Kernel::prepare`] would choose for these arguments, and why. The text is for people to
    /// read, and may change between releases.
    pub fn explain(&self, arguments: &[&Tensor]) -> Result<String> {
        self.compiled.explain_call(&runtime_tensors(arguments)).map_err(|error| self.error(error))
    }

    /// The loops that the plan for these arguments has, as text that [`Options::schedule`] takes.
    pub fn schedule(&self, arguments: &[&Tensor]) -> Result<String> {
        self.compiled.schedule_for(&runtime_tensors(arguments)).map_err(|error| self.error(error))
    }

    /// Describes the newest plan that a call has needed, and why it was chosen. Before any call, it describes the plan
    /// for the sizes and densities that `sparsec explain` assumes by default.
    pub fn explain_latest(&self) -> Result<String> {
        self.compiled.explain_latest().map_err(|error| self.error(error))
    }

    /// Generates machine code for arguments like these, keeps the `static` arguments, and does all the work that
    /// depends only on them. The [`Prepared`] kernel reuses that work in every call. Calling the `Kernel` itself treats
    /// `static` arguments like any others.
    pub fn prepare(&self, arguments: &[&Tensor]) -> Result<Prepared> {
        let prepared = compiler::Prepared::new(self.compiled.clone(), &runtime_tensors(arguments));
        Ok(Prepared { kernel: self.clone(), prepared: prepared.map_err(|error| self.error(error))? })
    }

    /// The planner's estimate of how many cycles [`Kernel::prepare`] would save in each call with these `arguments`.
    pub fn static_saving(&self, arguments: &[&Tensor]) -> Result<f64> {
        self.compiled.static_saving(&runtime_tensors(arguments)).map_err(|error| self.error(error))
    }

    /// The same kernel with no parameter `static`, for where preparing does not pay.
    pub fn without_static(&self) -> Result<Kernel> {
        let compiled = self.compiled.without_static().map_err(|error| self.error(error))?;
        Ok(Kernel { compiled: compiled.into(), ..self.clone() })
    }

    /// Calls a kernel that has one result. Each argument must have its parameter's element type and format.
    ///
    /// An `inout` parameter is passed as an ordinary argument, which is not modified. Its new value is a result.
    pub fn call(&self, arguments: &[&Tensor]) -> Result<Tensor<'static>> {
        self.caller(None).call(arguments)
    }

    /// Calls a kernel, and returns all its results in order.
    pub fn call_all(&self, arguments: &[&Tensor]) -> Result<Vec<Tensor<'static>>> {
        self.caller(None).call_all(arguments, None)
    }

    /// Calls a kernel, and writes its dense results into `outputs`, which has one buffer for each of them, in order.
    /// Returns the sparse results.
    ///
    /// Wrong arguments, and a gather index out of range, are found before anything is written. A later error, such as a
    /// sparse result that does not fit its format or memory, may leave `outputs` partly written.
    pub fn call_into<'o>(
        &self,
        arguments: &[&Tensor],
        outputs: impl IntoIterator<Item = Output<'o>>,
    ) -> Result<Vec<Tensor<'static>>> {
        self.caller(None).call_into(arguments, outputs)
    }

    /// Runs the kernel on a simulator target. Returns all its results, and a profile of the simulated run. Each call
    /// compiles the simulated machine's program again, for just these arguments.
    pub fn simulate(&self, arguments: &[&Tensor]) -> Result<(Vec<Tensor<'static>>, Profile)> {
        let simulation = sparsec_accelerators::profile(&self.compiled, &runtime_tensors(arguments))
            .map_err(|error| self.error(error))?;
        Ok((simulation.results.into_iter().map(Tensor).collect(), Profile(simulation.profile)))
    }

    /// Copies `tensor` to the GPU of the kernel's target. The copy can be passed to any kernel for that GPU.
    pub fn to_device(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        self.compiled.upload(&tensor.0).map(DeviceTensor).map_err(|error| self.error(error))
    }

    /// Calls the kernel on tensors that are on the GPU, and returns all its results in order, also on the GPU.
    pub fn call_on_device(&self, arguments: &[&DeviceTensor]) -> Result<Vec<DeviceTensor>> {
        let results = self.compiled.call_on_device(&device_tensors(arguments)).map_err(|error| self.error(error))?;
        Ok(results.into_iter().map(DeviceTensor).collect())
    }

    /// Converts a compiler error, quoting this kernel's source where the error points into it.
    pub(crate) fn error(&self, error: compiler::Error) -> Error {
        Error::compiler(error, &self.source)
    }

    fn caller<'k>(&'k self, prepared: Option<&'k compiler::Prepared>) -> KernelCaller<'k> {
        KernelCaller { kernel: self, prepared }
    }
}

/// Calls either a kernel or its prepared form, so that [`Kernel`] and [`Prepared`] share their calling code.
struct KernelCaller<'k> {
    kernel: &'k Kernel,
    prepared: Option<&'k compiler::Prepared>,
}

impl KernelCaller<'_> {
    fn call(self, arguments: &[&Tensor]) -> Result<Tensor<'static>> {
        let count = self.kernel.compiled.signature().results.len();
        if count != 1 {
            return Err(Error::new(
                ErrorKind::Arguments,
                format!("`{}` has {count} results, so it needs `call_all`", self.kernel.name()),
            ));
        }
        let mut only_result = None;
        self.run(arguments, None, &mut |result| only_result = Some(Tensor(result)))?;
        Ok(only_result.expect("the kernel has a result"))
    }

    fn call_all(
        self,
        arguments: &[&Tensor],
        destinations: Option<&mut [compiler::Destination]>,
    ) -> Result<Vec<Tensor<'static>>> {
        let mut results = Vec::new();
        self.run(arguments, destinations, &mut |result| results.push(Tensor(result))).map(|()| results)
    }

    fn call_into<'o>(
        self,
        arguments: &[&Tensor],
        outputs: impl IntoIterator<Item = Output<'o>>,
    ) -> Result<Vec<Tensor<'static>>> {
        self.call_all(arguments, Some(&mut outputs.into_iter().map(|output| output.0).collect::<SmallVec<[_; 4]>>()))
    }

    /// Makes the call, and passes `deliver` each result that is not written to one of the `destinations`.
    fn run(
        &self,
        arguments: &[&Tensor],
        destinations: Option<&mut [compiler::Destination]>,
        deliver: &mut dyn FnMut(runtime::Tensor<'static>),
    ) -> Result<()> {
        match self.prepared {
            Some(prepared) => prepared.call(&runtime_tensors(arguments), destinations, deliver),
            None => self.kernel.compiled.call(&runtime_tensors(arguments), destinations, deliver),
        }
        .map_err(|error| self.kernel.error(error))
    }
}

/// The runtime's tensors that `arguments` wrap.
fn runtime_tensors<'t>(arguments: &[&'t Tensor<'t>]) -> SmallVec<[&'t runtime::Tensor<'t>; 8]> {
    arguments.iter().map(|argument| &argument.0).collect()
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({}, {:?} -> {:?}, {:?})", self.name(), self.parameters(), self.results(), self.target())
    }
}
