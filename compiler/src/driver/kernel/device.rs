//! A call of a kernel whose target is a GPU.

use smallvec::SmallVec;
use sparsec_runtime::Tensor;
use sparsec_runtime::gpu::{Device, DeviceTensor};

use crate::backend::Backend;
use crate::driver::statics::Statics;
use crate::{CompileSettings, Error, Kernel, OperandSummary};

impl Kernel {
    fn device(&self) -> Result<Device, Error> {
        self.backend().device().ok_or_else(|| Error::Arguments("the kernel's target is not a GPU".into()))
    }

    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor, Error> {
        Ok(DeviceTensor::upload(self.device()?, tensor)?)
    }

    /// Starts the kernel, taking `static` operands as they are. Its results are ready once the device has caught up.
    pub fn call_on_device(&self, arguments: &[&DeviceTensor]) -> Result<Vec<DeviceTensor>, Error> {
        self.run_on_device(arguments, None)
    }

    /// Checks the arguments; returns the sizes of the named dimensions.
    fn check_on_device(&self, arguments: &[&DeviceTensor]) -> Result<SmallVec<[u64; 8]>, Error> {
        let (params, device, mut sizes) = (&self.signature().params, self.device()?, self.sizes());
        self.check_count(arguments.len(), 0..params.len())?;
        for (param, argument) in params.iter().zip(arguments) {
            if argument.device() != device {
                return Err(Error::Arguments(format!(
                    "`{}` is not on the device of `{}`",
                    param.name,
                    self.backend().name()
                )));
            }
            param.check_type(argument.element(), argument.encoding(), argument.shape())?;
            sizes.bind(param, argument.shape())?;
        }
        Ok(sizes.finish(None)?)
    }

    /// `arguments` are all of them, those that `prepared` holds too.
    pub(crate) fn run_on_device(
        &self,
        arguments: &[&DeviceTensor],
        prepared: Option<&Statics>,
    ) -> Result<Vec<DeviceTensor>, Error> {
        let sizes = self.check_on_device(arguments)?;
        if let Some(library) = &self.library {
            return library.call(arguments, &|source, arguments| self.run_epilogue(source, arguments));
        }
        let operand = |own: &&DeviceTensor| OperandSummary::new(own.shape(), own.occupied() as u64, own.encoding());
        let operands = Vec::from_iter(arguments.iter().map(operand));
        let long_sums = self.long_sums(&sizes, |param| arguments[param]);
        // No plan for a GPU pads an operand, so none needs finite values.
        let code = self.code(&self.key(&sizes, &operands, long_sums, prepared.is_some()))?;
        let more = prepared.map(|prepared| prepared.more_on_device(&code, self.signature(), &sizes)).transpose()?;
        let arguments: Vec<&DeviceTensor> =
            arguments.iter().copied().chain(more.iter().flat_map(|more| more.iter())).collect();
        // SAFETY: the arguments are on the device and fit the signature, with these sizes. The code was made for their key, and
        // the rest by its own setup.
        unsafe { code.call.call_on_device(self.signature(), &sizes, &arguments) }
    }

    /// Runs the kernel in `source`, which finishes what cuSPARSE began. It is the same in every call, and so is compiled once.
    fn run_epilogue(&self, source: &str, arguments: &[&DeviceTensor]) -> Result<Vec<DeviceTensor>, Error> {
        let settings = || CompileSettings { backend: Some(Backend::Cuda), ..CompileSettings::default() };
        let kernel = self.library_epilogue.get_or_init(|| Kernel::compile(source, &settings()).map(Box::new));
        kernel.as_ref().map_err(Error::clone)?.call_on_device(arguments)
    }

    /// Copies `arguments` to the device, but for those that `prepared` holds there, and the results back.
    pub(crate) fn run_from_the_host(
        &self,
        arguments: &[&Tensor],
        prepared: Option<&Statics>,
    ) -> Result<Vec<Tensor<'static>>, Error> {
        self.check(arguments)?;
        let upload = |(number, argument): (usize, &&Tensor)| {
            prepared.and_then(|own| own.on_device(number)).cloned().map_or_else(|| self.upload(argument), Ok)
        };
        let copies = arguments.iter().enumerate().map(upload).collect::<Result<Vec<_>, _>>()?;
        self.run_on_device(&copies.iter().collect::<Vec<_>>(), prepared)?
            .iter()
            .map(|result| Ok(result.download()?))
            .collect()
    }
}
