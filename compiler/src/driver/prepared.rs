//! A kernel that holds its `static` operands, and has done the work that depends on them alone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sparsec_runtime::gpu::DeviceTensor;
use sparsec_runtime::{Buffer, Tensor};

use super::kernel::Route;
use super::statics::{Static, Statics};
use crate::{Destination, Error, Kernel, OperandSummary};

pub struct Prepared {
    kernel: Arc<Kernel>,
    statics: Statics,
    /// How much of the time to make this went on planning and compiling.
    pub compiling: Duration,
}

impl Prepared {
    /// Keeps the `static` ones among `arguments`, and makes ready for calls in which the others are like these.
    pub fn new(kernel: Arc<Kernel>, arguments: &[&Tensor]) -> Result<Prepared, Error> {
        let (sizes, mut compiling) = (kernel.check(arguments)?, Duration::ZERO);
        let mut operands: Vec<OperandSummary> = arguments.iter().map(|argument| OperandSummary::of(argument)).collect();
        let keep = |&param: &usize| Static::new(param, arguments[param]);
        let statics = kernel.signature().statics.iter().map(keep).collect::<Result<_, _>>()?;
        let mut prepared = Prepared { kernel: kernel.clone(), statics: Statics::new(statics), compiling };
        if matches!(kernel.route(), Route::Simulator | Route::Upstream) {
            return Ok(prepared);
        }
        let is_on_a_gpu = kernel.route() == Route::Device;
        for held in &mut prepared.statics.operands {
            if let Some(inspection) = kernel.inspect(&held.tensor)? {
                let start = Instant::now();
                let packing = kernel.cheapest_packing(held.param, &inspection, &sizes, &operands)?.packing;
                compiling += start.elapsed();
                held.repacked = packing.zip(packing.map(|packing| inspection.repack(packing)).transpose()?);
            }
            held.on_device = is_on_a_gpu.then(|| kernel.upload(&held.tensor)).transpose()?;
            operands[held.param] = held.as_read().1;
        }
        if kernel.library.is_some() {
            return Ok(prepared);
        }
        let start = Instant::now();
        let long_sums = kernel.long_sums(&sizes, |param| arguments[param]);
        kernel.with_code_for(kernel.key(&sizes, &operands, long_sums, true), arguments, |code| {
            prepared.compiling = compiling + start.elapsed();
            if is_on_a_gpu {
                prepared.statics.more_on_device(code, kernel.signature(), &sizes).map(drop)
            } else {
                prepared
                    .statics
                    .more_arguments(code, kernel.signature(), &sizes, kernel.machine().parallelism() as usize)
                    .map(drop)
            }
        })?;
        Ok(prepared)
    }

    /// As [`Kernel::call_on_device`], with no arguments for the `static` parameters.
    pub fn call_on_device(&self, given: &[&DeviceTensor]) -> Result<Vec<DeviceTensor>, Error> {
        let (params, mut rest) = (0..self.kernel.signature().params.len(), given.iter().copied());
        self.kernel
            .check_count(given.len(), params.clone().filter(|&param| self.statics.on_device(param).is_none()))?;
        let arguments: Vec<&DeviceTensor> =
            params.filter_map(|param| self.statics.on_device(param).or_else(|| rest.next())).collect();
        self.kernel.run_on_device(&arguments, self.statics())
    }

    /// As [`Kernel::call`], with no arguments for the `static` parameters.
    pub fn call(
        &self,
        arguments: &[&Tensor],
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        self.kernel.run(arguments, self.statics(), destinations, deliver)
    }

    /// Gives the `static` operand called `name` new values, in the order of its old ones. After an error it has the old.
    pub fn set_values(&mut self, name: &str, values: Buffer) -> Result<(), Error> {
        let params = &self.kernel.signature().params;
        let Some(held) = self.statics.operands.iter_mut().find(|held| *params[held.param].name == *name) else {
            let names: Vec<&str> = self.statics.operands.iter().map(|held| &*params[held.param].name).collect();
            return Err(Error::Arguments(format!(
                "`{name}` is not a `static` parameter; those are [{}]",
                names.join(", ")
            )));
        };
        let tensor =
            held.tensor.with_values(values.to_static()?).map_err(|error| error.at(format_args!("`{name}`")))?;
        held.on_device = held.on_device.as_ref().map(|_| self.kernel.upload(&tensor)).transpose()?;
        if let Some((_, repacked)) = &mut held.repacked {
            held.is_stale = repacked.with_values(tensor.values())?.map(|new| *repacked = new).is_none();
        }
        held.tensor = tensor;
        self.statics.clear_setups();
        Ok(())
    }

    /// `None` if the kernel has no `static` parameter, and so is called as if it were not prepared.
    fn statics(&self) -> Option<&Statics> {
        Some(&self.statics).filter(|statics| !statics.operands.is_empty())
    }
}
