//! Finds or compiles the code for a call. The fastest plan for a key may be wrong for some values: padding needs finite
//! operands, and a regrouped product may overflow. The call then changes its key, and takes a safer plan.

use std::sync::Arc;

use sparsec_runtime::{ErrorKind, Tensor};

use super::Kernel;
use crate::driver::cache::CompiledPlan;
use crate::driver::key::ProductOrder;
use crate::driver::pipeline::PlannedFunctions;
use crate::{DiskStore, Error, KernelSignature, Key};

impl Kernel {
    /// Returns the code for `key`, and compiles it if it is not cached. The caller must check that the arguments in its
    /// `finite_params` are finite.
    pub(crate) fn code_for(&self, key: &Key) -> Result<Arc<CompiledPlan>, Error> {
        let plan = || {
            let planned = self.pipeline.plan_functions(self.specialize(key)?)?;
            if key.order == ProductOrder::Unchecked { planned.without_range_checks() } else { Ok(planned) }
        };
        self.cache
            .get(key)
            .map_or_else(|| self.cache.insert(key, plan, |planned| self.compile_plan(planned, self.store.as_ref())), Ok)
    }

    /// Calls `run` with code that is correct for the values of `arguments`, which have this `key`.
    ///
    /// `run` may be called again with another plan, in the sequence of [`ProductOrder`]. A regrouped step that
    /// overflows or underflows fails before any `inout` argument has changed, so it is safe to start again.
    pub(crate) fn with_code_for(
        &self,
        mut key: Key,
        arguments: &[&Tensor],
        mut run: impl FnMut(&Arc<CompiledPlan>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        loop {
            let code = self.code_for(&key)?;
            if !key.has_infinities
                && !code.finite_params.iter().all(|&param_index| arguments[param_index].values().is_finite())
            {
                key.has_infinities = true;
                continue;
            }
            key.order = match (run(&code), key.order) {
                (Err(Error::Runtime(error)), ProductOrder::Cheapest) if error.kind == ErrorKind::Regrouped => {
                    ProductOrder::Written
                }
                // Memory can run out after an `inout` argument has changed, so only a kernel with none is retried.
                (Err(Error::Runtime(error)), ProductOrder::Written)
                    if error.kind == ErrorKind::Memory && self.signature().updated.is_empty() =>
                {
                    ProductOrder::Unchecked
                }
                (outcome, _) => return outcome,
            };
        }
    }

    /// Compiles a plan, unless `store` has its code.
    pub(super) fn compile_plan(
        &self,
        PlannedFunctions { call, setup, loop_setup }: PlannedFunctions,
        store: Option<&DiskStore>,
    ) -> Result<CompiledPlan, Error> {
        let (finite_params, aligned_params) =
            (call.attributes.finite_params.clone(), call.attributes.aligned_params.clone());
        let call = self.pipeline.compile_through(store, call, self.signature())?;
        let compile = |function| {
            let signature = KernelSignature::of(&function);
            self.pipeline.compile_through(store, function, &signature).map(|code| (code, signature))
        };
        let loop_setup =
            loop_setup.map(|(function, params)| compile(function).map(|(code, signature)| (code, signature, params)));
        Ok(CompiledPlan {
            call,
            setup: setup.map(compile).transpose()?,
            loop_setup: loop_setup.transpose()?,
            finite_params,
            aligned_params,
        })
    }
}
