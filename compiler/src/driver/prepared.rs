//! A kernel that holds its `static` operands, and has done the work that depends on them alone.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sparsec_runtime::analysis::repack::{Packing, Repacked};
use sparsec_runtime::exec::call;
use sparsec_runtime::gpu::DeviceTensor;
use sparsec_runtime::{Buffer, ErrorKind, Tensor};

use super::cache::Compiled;
use super::kernel::Route;
use crate::{Destination, Error, Kernel, Operand};

/// How many plans' worth of prepared tensors are kept. Each may be as large as the operands.
const MAX_SETUPS: usize = 4;

pub(crate) struct Static {
    pub param: usize,
    pub tensor: Tensor<'static>,
    repacked: Option<(Packing, Repacked)>,
    /// Whether the packing has older values, since it cannot hold the present ones.
    is_stale: bool,
    /// Its copy, where the target is a GPU.
    on_device: Option<DeviceTensor>,
}

impl Static {
    fn new(param: usize, tensor: &Tensor) -> Result<Static, Error> {
        Ok(Static { param, tensor: tensor.to_static()?, repacked: None, is_stale: false, on_device: None })
    }

    fn packed(&self) -> Option<&(Packing, Repacked)> {
        self.repacked.as_ref().filter(|_| !self.is_stale)
    }

    /// What the code reads.
    pub fn as_read(&self) -> (&Tensor<'_>, Operand) {
        let tensor = self.packed().map_or(&self.tensor, |(_, repacked)| &repacked.tensor);
        (tensor, Operand { packing: self.packed().map(|(packing, _)| *packing), ..Operand::of(tensor) })
    }
}

type Tensors = Arc<[Tensor<'static>]>;

/// The further arguments of each plan in use, the latest last. A setup that has left the range of its floats would do so
/// again, so that outcome is kept too.
type Setups<T> = Mutex<Vec<(Arc<Compiled>, Result<Arc<[T]>, Error>)>>;

/// Those for `code`, which `make` gives unless they are kept.
fn kept<T>(
    setups: &Setups<T>,
    code: &Arc<Compiled>,
    make: impl FnOnce() -> Result<Vec<T>, Error>,
) -> Result<Arc<[T]>, Error> {
    let lock = || setups.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, more)) = lock().iter().find(|(own, _)| Arc::ptr_eq(own, code)) {
        return more.clone();
    }
    // A signal's handler may run meanwhile, and call this kernel, so the lock is not held.
    let more = match make() {
        Err(Error::Runtime(error)) if error.kind == ErrorKind::Regrouped => Err(Error::Runtime(error)),
        made => Ok(made?.into()),
    };
    let mut setups = lock();
    setups.retain(|(own, _)| !Arc::ptr_eq(own, code));
    if setups.len() == MAX_SETUPS {
        drop(setups.remove(0));
    }
    setups.push((code.clone(), more.clone()));
    more
}

pub struct Prepared {
    kernel: Arc<Kernel>,
    statics: Vec<Static>,
    setups: Setups<Tensor<'static>>,
    setups_on_device: Setups<DeviceTensor>,
    /// How much of the time to make this went on planning and compiling.
    pub compiling: Duration,
}

impl Prepared {
    /// Keeps the `static` ones among `arguments`, and makes ready for calls in which the others are like these.
    pub fn new(kernel: Arc<Kernel>, arguments: &[&Tensor]) -> Result<Prepared, Error> {
        let (sizes, mut compiling) = (kernel.check(arguments)?, Duration::ZERO);
        let mut operands: Vec<Operand> = arguments.iter().map(|argument| Operand::of(argument)).collect();
        let keep = |&param: &usize| Static::new(param, arguments[param]);
        let statics = kernel.signature().statics.iter().map(keep).collect::<Result<_, _>>()?;
        let mut prepared = Prepared {
            kernel: kernel.clone(),
            statics,
            setups: Mutex::default(),
            setups_on_device: Mutex::default(),
            compiling,
        };
        if matches!(kernel.route(), Route::Simulator | Route::Upstream) {
            return Ok(prepared);
        }
        let is_on_a_gpu = kernel.route() == Route::Device;
        for held in &mut prepared.statics {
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
                prepared.more_on_device(code, &sizes).map(drop)
            } else {
                prepared.more_arguments(code, &sizes).map(drop)
            }
        })?;
        Ok(prepared)
    }

    /// As [`Kernel::call_on_device`], with no arguments for the `static` parameters.
    pub fn call_on_device(&self, given: &[&DeviceTensor]) -> Result<Vec<DeviceTensor>, Error> {
        let (params, mut rest) = (0..self.kernel.signature().params.len(), given.iter().copied());
        self.kernel.check_count(given.len(), params.clone().filter(|&param| self.on_device(param).is_none()))?;
        let arguments: Vec<&DeviceTensor> =
            params.filter_map(|param| self.on_device(param).or_else(|| rest.next())).collect();
        self.kernel.run_on_device(&arguments, Some(self).filter(|own| !own.statics.is_empty()))
    }

    pub(crate) fn on_device(&self, param: usize) -> Option<&DeviceTensor> {
        self.statics.iter().find(|held| held.param == param)?.on_device.as_ref()
    }

    /// As [`Kernel::call`], with no arguments for the `static` parameters.
    pub fn call(
        &self,
        arguments: &[&Tensor],
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        self.kernel.run(arguments, Some(self).filter(|own| !own.statics.is_empty()), destinations, deliver)
    }

    /// Gives the `static` operand called `name` new values, in the order of its old ones. After an error it has the old.
    pub fn set_values(&mut self, name: &str, values: Buffer) -> Result<(), Error> {
        let params = &self.kernel.signature().params;
        let Some(held) = self.statics.iter_mut().find(|held| *params[held.param].name == *name) else {
            let names: Vec<&str> = self.statics.iter().map(|held| &*params[held.param].name).collect();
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
        (held.tensor, self.setups, self.setups_on_device) = (tensor, Mutex::default(), Mutex::default());
        Ok(())
    }

    pub(crate) fn statics(&self) -> &[Static] {
        &self.statics
    }

    /// What `code` takes after the kernel's parameters: the orders of sorted rows, and what its setup makes.
    pub(crate) fn more_arguments(&self, code: &Arc<Compiled>, sizes: &[u64]) -> Result<Tensors, Error> {
        kept(&self.setups, code, || {
            let setup = code.setup.as_ref().map(|(own, signature)| (&own.code, &own.layout, signature));
            let statics = self.statics.iter().map(|held| held.as_read().0);
            let orders = self.statics.iter().filter_map(|held| held.packed()?.1.rows.as_ref());
            let (kernel, threads) = ((self.kernel.signature(), sizes), self.kernel.machine().threads as usize);
            // SAFETY: these are the `static` parameters of the function that the setup was split from, for their key.
            unsafe { call::more_arguments(setup, kernel, threads, statics, orders) }
        })
    }

    /// The same on a GPU.
    pub(crate) fn more_on_device(&self, code: &Arc<Compiled>, sizes: &[u64]) -> Result<Arc<[DeviceTensor]>, Error> {
        kept(&self.setups_on_device, code, || {
            let Some((setup, signature)) = &code.setup else { return Ok(Vec::new()) };
            let arguments: Vec<&DeviceTensor> = self.statics.iter().flat_map(|held| &held.on_device).collect();
            // SAFETY: as in `more_arguments`, and they are on the kernel's device.
            unsafe { setup.call_on_device(signature, &self.kernel.signature().sizes_for(signature, sizes), &arguments) }
        })
    }
}
