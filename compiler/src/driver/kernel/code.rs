//! From a call's key to code that is right for the call's values.

use std::sync::Arc;

use sparsec_runtime::{ErrorKind, Tensor};

use super::Kernel;
use crate::driver::cache::Compiled;
use crate::driver::key::Order;
use crate::driver::pipeline::Planned;
use crate::{Error, Key, Signature};

impl Kernel {
    /// The code for `key`, which is made unless it exists. It may need some arguments to be finite.
    pub(crate) fn code(&self, key: &Key) -> Result<Arc<Compiled>, Error> {
        let plan = || {
            let planned = self.pipeline.planned(self.specialized(key)?)?;
            if key.order == Order::Unchecked { planned.without_range_checks() } else { Ok(planned) }
        };
        self.cache.get(key).map_or_else(|| self.cache.insert(key, plan, |planned| self.compile_plan(planned)), Ok)
    }

    /// Has `run` use the code for `arguments`, which have this `key`, whatever their values. If a regrouped step leaves the
    /// range of its floats, that is before any `inout` has changed, and `run` then gets the code for the written order.
    pub(crate) fn with_code_for(
        &self,
        mut key: Key,
        arguments: &[&Tensor],
        mut run: impl FnMut(&Arc<Compiled>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        loop {
            let code = self.code(&key)?;
            if !key.has_infinities && !code.finite.iter().all(|&number| arguments[number].values().is_finite()) {
                key.has_infinities = true;
                continue;
            }
            key.order = match (run(&code), key.order) {
                (Err(Error::Runtime(error)), Order::Cheapest) if error.kind == ErrorKind::Regrouped => Order::Written,
                // A failure may come after an `inout` has changed.
                (Err(Error::Runtime(error)), Order::Written)
                    if error.kind == ErrorKind::Memory && self.signature().updated.is_empty() =>
                {
                    Order::Unchecked
                }
                (outcome, _) => return outcome,
            };
        }
    }

    fn compile_plan(&self, Planned { call, setup }: Planned) -> Result<Compiled, Error> {
        let [finite, aligned] = ["finite", "aligned"].map(|key| call.listed(key));
        let call = self.pipeline.compile(call, self.signature())?;
        let setup = setup.map(|function| {
            let signature = Signature::of(&function);
            self.pipeline.compile(function, &signature).map(|code| (code, signature))
        });
        Ok(Compiled { call, setup: setup.transpose()?, finite, aligned })
    }
}
