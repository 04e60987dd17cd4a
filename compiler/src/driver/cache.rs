//! The code that a kernel has made, for each class of arguments.

use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use rustc_hash::FxHashMap;
use sparsec_dialects::Function;
use sparsec_runtime::{ErrorKind, Tensor};

use super::key::Order;
use super::pipeline::{Executable, Planned};
use crate::{Error, Kernel, Key, Signature};

/// How many keys a kernel remembers. Past this it forgets them all, and makes again what it needs.
const MAX_KEYS: usize = 256;

/// The code for one plan.
pub(crate) struct Compiled {
    pub call: Executable,
    /// Makes the last arguments of `call` from the `static` operands.
    pub setup: Option<(Executable, Signature)>,
    /// The numbers of the arguments that must be finite.
    finite: Vec<usize>,
    /// Those of the arguments that are worth an aligned copy.
    pub aligned: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Cache {
    by_key: RwLock<FxHashMap<Key, Arc<Compiled>>>,
    /// Many keys lead to one plan, and share its code. The lock also keeps two threads from compiling the same thing.
    by_plan: Mutex<FxHashMap<String, Weak<Compiled>>>,
    latest: Mutex<Option<Key>>,
}

impl Cache {
    /// The newest of the keys.
    pub fn latest(&self) -> Option<Key> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Kernel {
    /// The code for `key`, which is made unless it exists. It may need some arguments to be finite.
    pub(crate) fn code(&self, key: &Key) -> Result<Arc<Compiled>, Error> {
        let known = self.cache.by_key.read().unwrap_or_else(PoisonError::into_inner).get(key).cloned();
        known.map_or_else(|| self.make_code(key), Ok)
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

    fn make_code(&self, key: &Key) -> Result<Arc<Compiled>, Error> {
        let mut by_plan = self.cache.by_plan.lock().unwrap_or_else(PoisonError::into_inner);
        // Each thread that waited for the lock would otherwise plan again.
        if let Some(code) = self.cache.by_key.read().unwrap_or_else(PoisonError::into_inner).get(key) {
            return Ok(code.clone());
        }
        let planned = self.pipeline.planned(self.specialized(key)?)?;
        let planned = if key.order == Order::Unchecked { planned.without_range_checks()? } else { planned };
        let text: String = [&planned.call].into_iter().chain(&planned.setup).map(Function::to_string).collect();
        let code = by_plan.get(&text).and_then(Weak::upgrade).map_or_else(|| self.compile_plan(planned), Ok)?;
        let mut by_key = self.cache.by_key.write().unwrap_or_else(PoisonError::into_inner);
        if by_key.len() >= MAX_KEYS {
            by_key.clear();
            by_plan.clear();
        }
        by_plan.insert(text, Arc::downgrade(&code));
        by_key.insert(key.clone(), code.clone());
        *self.cache.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(key.clone());
        Ok(code)
    }

    fn compile_plan(&self, Planned { call, setup }: Planned) -> Result<Arc<Compiled>, Error> {
        let [finite, aligned] = ["finite", "aligned"].map(|key| call.listed(key));
        let call = self.pipeline.compile(call, self.signature())?;
        let setup = setup.map(|function| {
            let signature = Signature::of(&function);
            self.pipeline.compile(function, &signature).map(|code| (code, signature))
        });
        Ok(Arc::new(Compiled { call, setup: setup.transpose()?, finite, aligned }))
    }
}
