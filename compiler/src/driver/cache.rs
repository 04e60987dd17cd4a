//! The code that a kernel has made, for each class of arguments.

use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use rustc_hash::FxHashMap;
use sparsec_dialects::Function;

use super::executable::Executable;
use super::pipeline::PlannedFunctions;
use crate::{Error, Key, Signature};

/// How many keys a kernel remembers. Past this it forgets them all, and makes again what it needs.
const MAX_KEYS: usize = 256;

/// The code for one plan.
pub(crate) struct CompiledPlan {
    pub call: Executable,
    /// Makes the last arguments of `call` from the `static` operands.
    pub setup: Option<(Executable, Signature)>,
    /// The numbers of the arguments that must be finite.
    pub finite: Vec<usize>,
    /// Those of the arguments that are worth an aligned copy.
    pub aligned: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct CodeCache {
    by_key: RwLock<FxHashMap<Key, Arc<CompiledPlan>>>,
    /// Many keys lead to one plan, and share its code. The lock also keeps two threads from compiling the same thing.
    by_plan: Mutex<FxHashMap<String, Weak<CompiledPlan>>>,
    latest: Mutex<Option<Key>>,
}

impl CodeCache {
    /// The newest of the keys.
    pub fn latest(&self) -> Option<Key> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn get(&self, key: &Key) -> Option<Arc<CompiledPlan>> {
        self.by_key.read().unwrap_or_else(PoisonError::into_inner).get(key).cloned()
    }

    /// Makes and keeps the code for `key`. `compile` runs only if no other key has led to the same plan.
    pub fn insert(
        &self,
        key: &Key,
        plan: impl FnOnce() -> Result<PlannedFunctions, Error>,
        compile: impl FnOnce(PlannedFunctions) -> Result<CompiledPlan, Error>,
    ) -> Result<Arc<CompiledPlan>, Error> {
        let mut by_plan = self.by_plan.lock().unwrap_or_else(PoisonError::into_inner);
        // Each thread that waited for the lock would otherwise plan again.
        if let Some(code) = self.get(key) {
            return Ok(code);
        }
        let planned = plan()?;
        let text: String = [&planned.call].into_iter().chain(&planned.setup).map(Function::to_string).collect();
        let code = by_plan.get(&text).and_then(Weak::upgrade).map_or_else(|| compile(planned).map(Arc::new), Ok)?;
        let mut by_key = self.by_key.write().unwrap_or_else(PoisonError::into_inner);
        if by_key.len() >= MAX_KEYS {
            by_key.clear();
            by_plan.clear();
        }
        by_plan.insert(text, Arc::downgrade(&code));
        by_key.insert(key.clone(), code.clone());
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(key.clone());
        Ok(code)
    }
}
