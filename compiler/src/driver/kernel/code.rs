//! From a call's key to code that is right for the call's values.

use std::sync::Arc;

use sparsec_runtime::{ErrorKind, Tensor};

use super::Kernel;
use crate::driver::cache::CompiledPlan;
use crate::driver::key::ProductOrder;
use crate::driver::pipeline::PlannedFunctions;
use crate::{Error, Key, Signature};

impl Kernel {
    /// The code for `key`, which is made unless it exists. It may need some arguments to be finite.
    pub(crate) fn code(&self, key: &Key) -> Result<Arc<CompiledPlan>, Error> {
        let plan = || {
            let planned = self.pipeline.planned(self.specialized(key)?)?;
            if key.order == ProductOrder::Unchecked { planned.without_range_checks() } else { Ok(planned) }
        };
        self.cache.get(key).map_or_else(|| self.cache.insert(key, plan, |planned| self.compile_plan(planned)), Ok)
    }

    /// Has `run` use the code for `arguments`, which have this `key`, whatever their values. If a regrouped step leaves the
    /// range of its floats, that is before any `inout` has changed, and `run` then gets the code for the written order.
    pub(crate) fn with_code_for(
        &self,
        mut key: Key,
        arguments: &[&Tensor],
        mut run: impl FnMut(&Arc<CompiledPlan>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        loop {
            let code = self.code(&key)?;
            if !key.has_infinities && !code.finite.iter().all(|&number| arguments[number].values().is_finite()) {
                key.has_infinities = true;
                continue;
            }
            key.order = match (run(&code), key.order) {
                (Err(Error::Runtime(error)), ProductOrder::Cheapest) if error.kind == ErrorKind::Regrouped => {
                    ProductOrder::Written
                }
                // A failure may come after an `inout` has changed.
                (Err(Error::Runtime(error)), ProductOrder::Written)
                    if error.kind == ErrorKind::Memory && self.signature().updated.is_empty() =>
                {
                    ProductOrder::Unchecked
                }
                (outcome, _) => return outcome,
            };
        }
    }

    fn compile_plan(&self, PlannedFunctions { call, setup }: PlannedFunctions) -> Result<CompiledPlan, Error> {
        let (finite, aligned) = (call.attributes.finite_params.clone(), call.attributes.aligned_params.clone());
        let call = self.pipeline.compile(call, self.signature())?;
        let setup = setup.map(|function| {
            let signature = Signature::of(&function);
            self.pipeline.compile(function, &signature).map(|code| (code, signature))
        });
        Ok(CompiledPlan { call, setup: setup.transpose()?, finite, aligned })
    }
}
