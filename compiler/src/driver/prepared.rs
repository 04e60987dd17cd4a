//! A prepared kernel keeps its `static` operands, such as the weights of a layer. It repacks them and does the work
//! that depends only on them once, so that each call is cheaper.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sparsec_runtime::exec::flow::SectionCall;
use sparsec_runtime::gpu::{DeviceArray, DeviceTensor};
use sparsec_runtime::{Buffer, Tensor};

use super::kernel::CallRoute;
use super::key::StaticWork;
use super::statics::{StaticOperand, StaticOperands};
use crate::{Destination, Error, ExpectedCall, Kernel, OperandSummary};

pub struct Prepared {
    kernel: Arc<Kernel>,
    statics: StaticOperands,
    /// The part of the time in [`Prepared::new`] that went on planning and compiling.
    pub compile_time: Duration,
}

impl Prepared {
    /// Keeps the `static` operands among `arguments`, and repacks them where that pays. Then compiles the kernel and
    /// runs its setup, for calls whose other arguments have the same key as these.
    pub fn new(kernel: Arc<Kernel>, arguments: &[&Tensor]) -> Result<Prepared, Error> {
        let (sizes, mut compiling) = (kernel.check(arguments)?, Duration::ZERO);
        let mut operands: Vec<OperandSummary> = arguments.iter().map(|argument| OperandSummary::of(argument)).collect();
        let keep = |&param: &usize| StaticOperand::new(param, arguments[param]);
        let statics = kernel.signature().statics.iter().map(keep).collect::<Result<_, _>>()?;
        let mut prepared =
            Prepared { kernel: kernel.clone(), statics: StaticOperands::new(statics), compile_time: compiling };
        // These targets compile for each call, so nothing can be done in advance.
        if matches!(kernel.route(), CallRoute::Simulator | CallRoute::Upstream) {
            return Ok(prepared);
        }
        let is_on_a_gpu = kernel.route() == CallRoute::Device;
        if let Some(sections) = &kernel.sections {
            for operand in prepared.statics.operands.iter_mut().filter(|_| is_on_a_gpu) {
                operand.on_device = Some(kernel.upload(&operand.tensor)?);
            }
            let start = Instant::now();
            let expected = kernel.expected_call(sizes.to_vec(), operands, |param| Some(arguments[param]))?.sections;
            prepared.compile_time = start.elapsed();
            for ((section, call), expected) in sections.calls().zip(&expected) {
                let statics = prepared.statics_of_section(section, call, expected)?;
                prepared.statics.sections.push(statics);
            }
            return Ok(prepared);
        }
        for operand in &mut prepared.statics.operands {
            if let Some(inspection) = kernel.inspect(&operand.tensor)? {
                let start = Instant::now();
                let packing = kernel.cheapest_packing(operand.param, &inspection, &sizes, &operands)?.packing;
                compiling += start.elapsed();
                operand.repacked = packing.zip(packing.map(|packing| inspection.repack(packing)).transpose()?);
            }
            operand.on_device = is_on_a_gpu.then(|| kernel.upload(&operand.tensor)).transpose()?;
            operands[operand.param] = operand.as_read().1;
        }
        if kernel.cusparse_call.is_some() {
            return Ok(prepared);
        }
        let start = Instant::now();
        let degrees = kernel.degree_classes(&sizes, |param| arguments[param]);
        kernel.with_code_for(kernel.key(&sizes, &operands, degrees, StaticWork::InSetup), arguments, |code| {
            prepared.compile_time = compiling + start.elapsed();
            if is_on_a_gpu {
                prepared.statics.extra_arguments_on_device(code, kernel.signature(), &sizes).map(drop)
            } else {
                prepared
                    .statics
                    .extra_arguments(code, kernel.signature(), &sizes, kernel.machine().parallelism() as usize)
                    .map(drop)
            }
        })?;
        Ok(prepared)
    }

    /// The `static` operands that `section` reads, packed for the `expected` call. Its code is compiled now if the
    /// call's key is certain, as it is unless a sparse tensor or a size comes from another section.
    fn statics_of_section(
        &mut self,
        section: &Kernel,
        call: &SectionCall,
        expected: &ExpectedCall,
    ) -> Result<StaticOperands, Error> {
        let keep = |&param: &usize| {
            let whole = self
                .statics
                .operands
                .iter()
                .find(|operand| operand.param == call.inputs[param])
                .expect("it is `static`");
            let repack = |packing| {
                let inspection = section.inspect(&whole.tensor)?.expect("the packing came from an inspection");
                Ok::<_, Error>((packing, inspection.repack(packing)?))
            };
            let repacked = expected.as_read[param].packing.map(repack).transpose()?;
            Ok(StaticOperand {
                repacked,
                on_device: whole.on_device.clone(),
                ..StaticOperand::new(param, &whole.tensor)?
            })
        };
        let statics = StaticOperands::new(section.signature().statics.iter().map(keep).collect::<Result<_, Error>>()?);
        let (outer, start) = (self.kernel.signature(), Instant::now());
        let mut inputs = section.signature().params.iter().zip(&call.inputs);
        if inputs.all(|(param, &slot)| param.ty.encoding.is_dense() || slot < outer.params.len())
            && call.dimensions.iter().all(|&dimension| dimension < outer.dimensions.len())
            && section.cusparse_call.is_none()
        {
            section.code_for(&expected.key)?;
        }
        self.compile_time += start.elapsed();
        Ok(statics)
    }

    /// Like [`Kernel::call_on_device`], but `passed` leaves out the `static` parameters.
    pub fn call_on_device(&self, passed: &[&DeviceTensor]) -> Result<Vec<DeviceTensor>, Error> {
        self.call_on_device_into(passed, &[])
    }

    /// Like [`Kernel::call_on_device_into`], but `passed` leaves out the `static` parameters.
    pub fn call_on_device_into(
        &self,
        passed: &[&DeviceTensor],
        destinations: &[Option<DeviceArray>],
    ) -> Result<Vec<DeviceTensor>, Error> {
        let (params, mut remaining) = (0..self.kernel.signature().params.len(), passed.iter().copied());
        self.kernel
            .check_count(passed.len(), params.clone().filter(|&param| self.statics.on_device(param).is_none()))?;
        let arguments: Vec<&DeviceTensor> =
            params.filter_map(|param| self.statics.on_device(param).or_else(|| remaining.next())).collect();
        self.kernel.run_on_device(&arguments, self.statics(), destinations)
    }

    /// Like [`Kernel::call`], but `arguments` leaves out the `static` parameters.
    pub fn call(
        &self,
        arguments: &[&Tensor],
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        self.kernel.run(arguments, self.statics(), destinations, deliver)
    }

    /// Replaces the values of the `static` operand called `name`, and keeps its pattern. The new `values` are in the
    /// order of the old ones. After an error, the operand keeps its old values.
    pub fn set_values(&mut self, name: &str, values: Buffer) -> Result<(), Error> {
        let params = &self.kernel.signature().params;
        let Some(operand) = self.statics.operands.iter().find(|operand| *params[operand.param].name == *name) else {
            let names: Vec<&str> = self.statics.operands.iter().map(|operand| &*params[operand.param].name).collect();
            return Err(Error::arguments(format!(
                "`{name}` is not a `static` parameter; those are [{}]",
                names.join(", ")
            )));
        };
        let tensor =
            operand.tensor.with_values(values.to_static()?).map_err(|error| error.at(format_args!("`{name}`")))?;
        let on_device = operand.on_device.as_ref().map(|_| self.kernel.upload(&tensor)).transpose()?;
        let slot = operand.param;
        for ((_, call), statics) in
            self.kernel.sections.iter().flat_map(|all| all.calls()).zip(&mut self.statics.sections)
        {
            statics.replace(|param| call.inputs[param] == slot, &tensor, &on_device)?;
        }
        self.statics.replace(|param| param == slot, &tensor, &on_device)?;
        Ok(())
    }

    /// The `static` operands, or `None` if the kernel has none. It is then called as if it were not prepared.
    fn statics(&self) -> Option<&StaticOperands> {
        Some(&self.statics).filter(|statics| !statics.operands.is_empty())
    }
}
