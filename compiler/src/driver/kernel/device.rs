//! Runs a call on a GPU. Arguments that are already on the device stay there, and so do the results. Arguments on the
//! host are copied to the device, and the results are copied back.

use smallvec::SmallVec;
use sparsec_runtime::Tensor;
use sparsec_runtime::gpu::{Device, DeviceArray, DeviceTensor};

use crate::backend::Backend;
use crate::driver::key::StaticWork;
use crate::driver::statics::{Retained, StaticOperands};
use crate::{CompileSettings, Error, ExpectedCall, Kernel, Key, OperandSummary};

impl Kernel {
    fn device(&self) -> Result<Device, Error> {
        self.backend().device().ok_or_else(|| Error::arguments("the kernel's target is not a GPU"))
    }

    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor, Error> {
        Ok(DeviceTensor::upload(self.device()?, tensor)?)
    }

    /// Launches the kernel, and treats `static` parameters like any others. It may return before the GPU has finished
    /// computing the results.
    pub fn call_on_device(&self, arguments: &[&DeviceTensor]) -> Result<Vec<DeviceTensor>, Error> {
        self.call_on_device_into(arguments, &[])
    }

    /// Like [`Kernel::call_on_device`], but where `destinations` has an array at the index of a dense result, the
    /// result is also written to it. Nothing else may refer to a destination's memory.
    pub fn call_on_device_into(
        &self,
        arguments: &[&DeviceTensor],
        destinations: &[Option<DeviceArray>],
    ) -> Result<Vec<DeviceTensor>, Error> {
        self.run_on_device(arguments, None, destinations)
    }

    /// Checks that the arguments are on the kernel's device and fit its signature. Returns the size of each named
    /// dimension.
    fn check_on_device(&self, arguments: &[&DeviceTensor]) -> Result<SmallVec<[u64; 8]>, Error> {
        let (params, device, mut sizes) = (&self.signature().params, self.device()?, self.sizes());
        self.check_count(arguments.len(), 0..params.len())?;
        for (param, argument) in params.iter().zip(arguments) {
            if argument.device() != device {
                return Err(Error::arguments(format!(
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

    /// The key of a call on `arguments`, and the summary of each.
    fn key_on_device(
        &self,
        sizes: &[u64],
        arguments: &[&DeviceTensor],
        static_work: StaticWork,
        retained: Retained,
    ) -> (Key, SmallVec<[OperandSummary; 6]>) {
        let operand =
            |tensor: &&DeviceTensor| OperandSummary::new(tensor.shape(), tensor.occupied() as u64, tensor.encoding());
        let mut operands: SmallVec<_> = arguments.iter().map(operand).collect();
        self.coarsen_varying(&mut operands, retained);
        (self.key(sizes, &operands, self.degree_classes(sizes, |param| arguments[param]), static_work), operands)
    }

    /// Describes the plan for these `arguments`, with the `static` ones prepared.
    pub fn explain_on_device(&self, arguments: &[&DeviceTensor]) -> Result<String, Error> {
        let sizes = self.check_on_device(arguments)?.to_vec();
        let (key, operands) = self.key_on_device(&sizes, arguments, StaticWork::InSetup, Retained::default());
        self.explain(&ExpectedCall { key, ..self.expected_call(sizes, operands.to_vec(), |_| None)? })
    }

    /// Runs a plain or a prepared call. `arguments` has one tensor for every parameter, including the `static` ones.
    pub(crate) fn run_on_device(
        &self,
        arguments: &[&DeviceTensor],
        prepared: Option<&StaticOperands>,
        destinations: &[Option<DeviceArray>],
    ) -> Result<Vec<DeviceTensor>, Error> {
        let sizes = self.check_on_device(arguments)?;
        let mut results = match &self.sections {
            Some(sections) => sections.run_on_device(self, &sizes, arguments, prepared)?,
            None => self.launch(arguments, &sizes, Retained { prepared, in_loop: None }, destinations)?,
        };
        for (result_index, result) in results.iter_mut().enumerate() {
            match destinations.get(result_index) {
                // The result was made elsewhere if its destination is not aligned, or if the host computed it.
                Some(Some(array)) if !array.is_same_as(result.values()) => array.copy_from(result.values())?,
                _ => arguments.iter().for_each(|argument| result.inherit_degrees(argument)),
            }
        }
        Ok(results)
    }

    /// Launches the kernel on `arguments`, which must be on its device and fit its signature with these `sizes`.
    pub(super) fn launch(
        &self,
        arguments: &[&DeviceTensor],
        sizes: &[u64],
        retained @ Retained { prepared, in_loop }: Retained,
        destinations: &[Option<DeviceArray>],
    ) -> Result<Vec<DeviceTensor>, Error> {
        if let Some(library) = &self.cusparse_call {
            arguments.iter().try_for_each(|argument| argument.acquire())?;
            let destination = destinations.first().and_then(Option::as_ref);
            return library.call(arguments, destination, &|source, arguments| self.run_epilogue(source, arguments));
        }
        // A GPU plan never pads a sparse operand with zeros, so the arguments need no check for infinities.
        let code = self.code_for(&self.key_on_device(sizes, arguments, StaticWork::of(prepared), retained).0)?;
        let extra =
            prepared.map(|prepared| prepared.extra_arguments_on_device(&code, self.signature(), sizes)).transpose()?;
        let mut arguments: Vec<&DeviceTensor> =
            arguments.iter().copied().chain(extra.iter().flat_map(|extra| extra.iter())).collect();
        let hoisted =
            in_loop.map(|setups| setups.extra_arguments_on_device(&code, (self.signature(), sizes), &arguments));
        let hoisted = hoisted.transpose()?.flatten();
        arguments.extend(hoisted.iter().flat_map(|hoisted| hoisted.iter()));
        // SAFETY: the arguments are on the device, and fit the signature with these sizes. The code was compiled for
        // their key, and the extra arguments come from its setup function.
        unsafe { code.call.call_on_device(self.signature(), sizes, &arguments, destinations) }
    }

    /// Runs the kernel in `source`, which turns cuSPARSE's product into the final result. Every call passes the same
    /// `source`, so it is compiled only once.
    fn run_epilogue(&self, source: &str, arguments: &[&DeviceTensor]) -> Result<Vec<DeviceTensor>, Error> {
        let settings = || CompileSettings { backend: Some(Backend::Cuda), ..CompileSettings::default() };
        let kernel = self.cusparse_epilogue.get_or_init(|| Kernel::compile(source, &settings()).map(Box::new));
        kernel.as_ref().map_err(Error::clone)?.call_on_device(arguments)
    }

    /// Copies the arguments to the device, runs the kernel, and copies the results back. The operands that `prepared`
    /// keeps on the device are not copied again.
    pub(crate) fn run_from_the_host(
        &self,
        arguments: &[&Tensor],
        prepared: Option<&StaticOperands>,
    ) -> Result<Vec<Tensor<'static>>, Error> {
        self.check(arguments)?;
        let upload = |(param_index, argument): (usize, &&Tensor)| {
            prepared
                .and_then(|statics| statics.on_device(param_index))
                .cloned()
                .map_or_else(|| self.upload(argument), Ok)
        };
        let copies = arguments.iter().enumerate().map(upload).collect::<Result<Vec<_>, _>>()?;
        self.run_on_device(&copies.iter().collect::<Vec<_>>(), prepared, &[])?
            .iter()
            .map(|result| Ok(result.download()?))
            .collect()
    }
}
