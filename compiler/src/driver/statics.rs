//! The `static` operands that a prepared kernel holds, and what each plan's setup function has made of them.

use std::sync::{Arc, Mutex, PoisonError};

use sparsec_runtime::analysis::repack::{Packing, Repacked};
use sparsec_runtime::exec::call;
use sparsec_runtime::gpu::DeviceTensor;
use sparsec_runtime::{ErrorKind, Tensor};

use super::cache::CompiledPlan;
use crate::{Error, OperandSummary, Signature};

/// How many plans' worth of prepared tensors are kept. Each may be as large as the operands.
const MAX_SETUPS: usize = 4;

pub(crate) struct Static {
    pub param: usize,
    pub tensor: Tensor<'static>,
    pub repacked: Option<(Packing, Repacked)>,
    /// Whether the packing has older values, since it cannot hold the present ones.
    pub is_stale: bool,
    /// Its copy, where the target is a GPU.
    pub on_device: Option<DeviceTensor>,
}

impl Static {
    pub fn new(param: usize, tensor: &Tensor) -> Result<Static, Error> {
        Ok(Static { param, tensor: tensor.to_static()?, repacked: None, is_stale: false, on_device: None })
    }

    fn packed(&self) -> Option<&(Packing, Repacked)> {
        self.repacked.as_ref().filter(|_| !self.is_stale)
    }

    /// What the code reads.
    pub fn as_read(&self) -> (&Tensor<'_>, OperandSummary) {
        let tensor = self.packed().map_or(&self.tensor, |(_, repacked)| &repacked.tensor);
        (tensor, OperandSummary { packing: self.packed().map(|(packing, _)| *packing), ..OperandSummary::of(tensor) })
    }
}

type Tensors = Arc<[Tensor<'static>]>;

/// The further arguments of each plan in use, the latest last. A setup that has left the range of its floats would do so
/// again, so that outcome is kept too.
type Setups<T> = Mutex<Vec<(Arc<CompiledPlan>, Result<Arc<[T]>, Error>)>>;

/// Those for `code`, which `make` gives unless they are kept.
fn kept<T>(
    setups: &Setups<T>,
    code: &Arc<CompiledPlan>,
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

pub(crate) struct Statics {
    pub operands: Vec<Static>,
    setups: Setups<Tensor<'static>>,
    setups_on_device: Setups<DeviceTensor>,
}

impl Statics {
    pub fn new(operands: Vec<Static>) -> Statics {
        Statics { operands, setups: Mutex::default(), setups_on_device: Mutex::default() }
    }

    /// Drops what the setups made, once an operand's values have changed.
    pub fn clear_setups(&mut self) {
        (self.setups, self.setups_on_device) = (Mutex::default(), Mutex::default());
    }

    pub fn on_device(&self, param: usize) -> Option<&DeviceTensor> {
        self.operands.iter().find(|held| held.param == param)?.on_device.as_ref()
    }

    /// What `code` takes after the kernel's parameters: the orders of sorted rows, and what its setup makes.
    pub fn more_arguments(
        &self,
        code: &Arc<CompiledPlan>,
        declared: &Signature,
        sizes: &[u64],
        threads: usize,
    ) -> Result<Tensors, Error> {
        kept(&self.setups, code, || {
            let setup = code.setup.as_ref().map(|(own, signature)| (&own.code, &own.layout, signature));
            let statics = self.operands.iter().map(|held| held.as_read().0);
            let orders = self.operands.iter().filter_map(|held| held.packed()?.1.rows.as_ref());
            // SAFETY: these are the `static` parameters of the function that the setup was split from, for their key.
            unsafe { call::more_arguments(setup, (declared, sizes), threads, statics, orders) }
        })
    }

    /// The same on a GPU.
    pub fn more_on_device(
        &self,
        code: &Arc<CompiledPlan>,
        declared: &Signature,
        sizes: &[u64],
    ) -> Result<Arc<[DeviceTensor]>, Error> {
        kept(&self.setups_on_device, code, || {
            let Some((setup, signature)) = &code.setup else { return Ok(Vec::new()) };
            let arguments: Vec<&DeviceTensor> = self.operands.iter().flat_map(|held| &held.on_device).collect();
            // SAFETY: as in `more_arguments`, and they are on the kernel's device.
            unsafe { setup.call_on_device(signature, &declared.sizes_for(signature, sizes), &arguments) }
        })
    }
}
