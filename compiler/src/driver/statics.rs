//! The state of a prepared kernel: its `static` operands, and the results of running each plan's setup function on
//! them. Keeping both means that calls neither repack the operands nor repeat the work that depends only on them.

use std::sync::{Arc, Mutex, PoisonError};

use sparsec_runtime::analysis::repack::{Packing, Repacked};
use sparsec_runtime::exec::call;
use sparsec_runtime::gpu::DeviceTensor;
use sparsec_runtime::{ErrorKind, Tensor};

use super::cache::CompiledPlan;
use crate::{Error, KernelSignature, OperandSummary};

/// The most plans whose setup results are kept. The limit is low because one plan's results may be as large as the
/// operands.
const MAX_SETUPS: usize = 6;

/// A prepared kernel's copy of one `static` operand.
pub(crate) struct StaticOperand {
    /// The index of the parameter.
    pub param: usize,
    /// The operand in the format that the caller gave it in.
    pub tensor: Tensor<'static>,
    /// The operand in a format that the kernel runs faster on, if there is such a format.
    pub repacked: Option<(Packing, Repacked)>,
    /// Whether `repacked` is out of date, because its format cannot hold the values that were set last. Calls then read
    /// `tensor`.
    pub is_stale: bool,
    /// A copy of `tensor` on the GPU, if the target is a GPU.
    pub on_device: Option<DeviceTensor>,
}

impl StaticOperand {
    pub fn new(param: usize, tensor: &Tensor) -> Result<StaticOperand, Error> {
        Ok(StaticOperand { param, tensor: tensor.to_static()?, repacked: None, is_stale: false, on_device: None })
    }

    /// The repacked operand, unless there is none or it is stale.
    fn packed(&self) -> Option<&(Packing, Repacked)> {
        self.repacked.as_ref().filter(|_| !self.is_stale)
    }

    /// The tensor that generated code reads, which is the repacked one if possible, and its summary for the key.
    pub fn as_read(&self) -> (&Tensor<'_>, OperandSummary) {
        let tensor = self.packed().map_or(&self.tensor, |(_, repacked)| &repacked.tensor);
        (tensor, OperandSummary { packing: self.packed().map(|(packing, _)| *packing), ..OperandSummary::of(tensor) })
    }
}

/// The extra arguments of each plan in use, oldest first. If a regrouped step of a setup overflowed or underflowed, the
/// error is cached in their place, because running the setup again would fail again.
type SetupCache<T> = Mutex<Vec<(Arc<CompiledPlan>, Result<Arc<[T]>, Error>)>>;

/// Returns the cached extra arguments of `code`. If there are none, calls `run_setup` and caches what it returns.
fn cached_or_run<T>(
    setups: &SetupCache<T>,
    code: &Arc<CompiledPlan>,
    run_setup: impl FnOnce() -> Result<Vec<T>, Error>,
) -> Result<Arc<[T]>, Error> {
    let lock = || setups.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, arguments)) = lock().iter().find(|(plan, _)| Arc::ptr_eq(plan, code)) {
        return arguments.clone();
    }
    // The lock is not held during the setup, because a signal handler may run meanwhile and call this kernel.
    let arguments = match run_setup() {
        Err(Error::Runtime(error)) if error.kind == ErrorKind::Regrouped => Err(Error::Runtime(error)),
        outcome => Ok(outcome?.into()),
    };
    let mut setups = lock();
    setups.retain(|(plan, _)| !Arc::ptr_eq(plan, code));
    if setups.len() == MAX_SETUPS {
        drop(setups.remove(0));
    }
    setups.push((code.clone(), arguments.clone()));
    arguments
}

/// What a section has computed from the operands that the loop around it leaves unchanged.
#[derive(Default)]
pub(crate) struct LoopSetups {
    on_the_host: SetupCache<Tensor<'static>>,
    on_device: SetupCache<DeviceTensor>,
}

impl LoopSetups {
    /// The last arguments of `code`, which follow these `arguments`. `declared` is the section's signature.
    pub fn extra_arguments(
        &self,
        code: &Arc<CompiledPlan>,
        (declared, sizes): (&KernelSignature, &[u64]),
        threads: usize,
        arguments: &[&Tensor],
    ) -> Result<Option<Arc<[Tensor<'static>]>>, Error> {
        let Some((setup, signature, params)) = &code.loop_setup else { return Ok(None) };
        let unchanging = params.iter().map(|&param| arguments[param]);
        // SAFETY: the setup was split from the function that these arguments were checked for, and takes these of them.
        let run = || unsafe {
            call::extra_arguments(
                Some((&setup.code, &setup.layout, signature)),
                (declared, sizes),
                threads,
                unchanging,
                [].into_iter(),
            )
        };
        cached_or_run(&self.on_the_host, code, run).map(Some)
    }

    /// The same for GPU code.
    pub fn extra_arguments_on_device(
        &self,
        code: &Arc<CompiledPlan>,
        (declared, sizes): (&KernelSignature, &[u64]),
        arguments: &[&DeviceTensor],
    ) -> Result<Option<Arc<[DeviceTensor]>>, Error> {
        let Some((setup, signature, params)) = &code.loop_setup else { return Ok(None) };
        let unchanging = Vec::from_iter(params.iter().map(|&param| arguments[param]));
        // SAFETY: the setup was split from the function that these arguments were checked for, and takes these of them.
        let run =
            || unsafe { setup.call_on_device(signature, &declared.sizes_for(signature, sizes), &unchanging, &[]) };
        cached_or_run(&self.on_device, code, run).map(Some)
    }
}

/// What earlier calls have left for a call to reuse.
#[derive(Clone, Copy, Default)]
pub(crate) struct Retained<'a> {
    pub prepared: Option<&'a StaticOperands>,
    /// Set if the kernel is a section inside a loop.
    pub in_loop: Option<&'a LoopSetups>,
}

/// All the `static` operands of a prepared kernel, and the cached results of its plans' setup functions.
pub(crate) struct StaticOperands {
    pub operands: Vec<StaticOperand>,
    /// The same for each section, if the kernel has sections.
    pub sections: Vec<StaticOperands>,
    setups: SetupCache<Tensor<'static>>,
    setups_on_device: SetupCache<DeviceTensor>,
}

impl StaticOperands {
    pub fn new(operands: Vec<StaticOperand>) -> StaticOperands {
        StaticOperands { operands, sections: Vec::new(), setups: Mutex::default(), setups_on_device: Mutex::default() }
    }

    /// Replaces the operand whose parameter `is_replaced`, if there is one, by `tensor`, which has the same pattern.
    pub fn replace(
        &mut self,
        is_replaced: impl Fn(usize) -> bool,
        tensor: &Tensor<'static>,
        on_device: &Option<DeviceTensor>,
    ) -> Result<(), Error> {
        let Some(operand) = self.operands.iter_mut().find(|operand| is_replaced(operand.param)) else { return Ok(()) };
        if let Some((_, repacked)) = &mut operand.repacked {
            operand.is_stale = repacked.with_values(tensor.values())?.map(|updated| *repacked = updated).is_none();
        }
        (operand.tensor, operand.on_device) = (tensor.clone(), on_device.clone());
        (self.setups, self.setups_on_device) = (Mutex::default(), Mutex::default());
        Ok(())
    }

    /// The GPU's copy of the parameter with the index `param`. `None` if it is not `static`, or the target is not a
    /// GPU.
    pub fn on_device(&self, param: usize) -> Option<&DeviceTensor> {
        self.operands.iter().find(|operand| operand.param == param)?.on_device.as_ref()
    }

    /// The arguments that `code` takes after the kernel's parameters: the row permutation of each operand whose rows
    /// were sorted, then the results of the setup function. `declared` is the kernel's signature.
    pub fn extra_arguments(
        &self,
        code: &Arc<CompiledPlan>,
        declared: &KernelSignature,
        sizes: &[u64],
        threads: usize,
    ) -> Result<Arc<[Tensor<'static>]>, Error> {
        cached_or_run(&self.setups, code, || {
            let setup = code.setup.as_ref().map(|(setup, signature)| (&setup.code, &setup.layout, signature));
            let statics = self.operands.iter().map(|operand| operand.as_read().0);
            let row_orders = self.operands.iter().filter_map(|operand| operand.packed()?.1.rows.as_ref());
            // SAFETY: the setup was split from a function that was planned for the key of these `static` operands, and
            // they are its parameters.
            unsafe { call::extra_arguments(setup, (declared, sizes), threads, statics, row_orders) }
        })
    }

    /// The arguments that the GPU code `code` takes after the kernel's parameters, which are the results of its setup
    /// function.
    pub fn extra_arguments_on_device(
        &self,
        code: &Arc<CompiledPlan>,
        declared: &KernelSignature,
        sizes: &[u64],
    ) -> Result<Arc<[DeviceTensor]>, Error> {
        cached_or_run(&self.setups_on_device, code, || {
            let Some((setup, signature)) = &code.setup else { return Ok(Vec::new()) };
            let arguments: Vec<&DeviceTensor> = self.operands.iter().flat_map(|operand| &operand.on_device).collect();
            // SAFETY: the setup was planned for the key of these `static` operands, and they are on the kernel's
            // device.
            unsafe { setup.call_on_device(signature, &declared.sizes_for(signature, sizes), &arguments, &[]) }
        })
    }
}
