//! Caches a kernel's compiled code by [`Key`], so that only the first call with a key plans and compiles.

use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use rustc_hash::FxHashMap;

use super::executable::Executable;
use super::pipeline::PlannedFunctions;
use crate::{Error, KernelSignature, Key};

/// The most keys that a kernel caches. One more empties the cache, which then fills again as calls need code.
const MAX_KEYS: usize = 256;

/// The compiled code of one plan, and what it asks of its arguments.
pub(crate) struct CompiledPlan {
    /// The function that runs on each call.
    pub call: Executable,
    /// The function that runs once on the `static` operands, and its signature. Its results are the last arguments of
    /// `call`.
    pub setup: Option<(Executable, KernelSignature)>,
    /// The function that runs once for each run of a loop around the call, its signature, and the positions of its
    /// arguments among those of `call`.
    pub loop_setup: Option<(Executable, KernelSignature, Vec<usize>)>,
    /// The indices of the parameters that must hold no infinity or NaN, because the plan multiplies them by the zeros
    /// that pad a sparse operand.
    pub finite_params: Vec<usize>,
    /// The indices of the parameters that a call should copy, if a copy would align their rows.
    pub aligned_params: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct CodeCache {
    by_key: RwLock<FxHashMap<Key, Arc<CompiledPlan>>>,
    /// The same code, by the text of the plan's IR, so that keys which lead to one plan share its code. This lock is
    /// held while compiling, which keeps two threads from compiling the same plan.
    by_plan: Mutex<FxHashMap<String, Weak<CompiledPlan>>>,
    latest: Mutex<Option<Key>>,
}

impl CodeCache {
    /// The key that was inserted last, or `None` if nothing has been compiled.
    pub fn latest(&self) -> Option<Key> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn get(&self, key: &Key) -> Option<Arc<CompiledPlan>> {
        self.by_key.read().unwrap_or_else(PoisonError::into_inner).get(key).cloned()
    }

    /// Makes the next call with `key` plan again.
    pub fn forget(&self, key: &Key) {
        self.by_key.write().unwrap_or_else(PoisonError::into_inner).remove(key);
    }

    /// Plans, compiles and caches the code for `key`. `compile` is skipped if another key has led to the same plan.
    pub fn insert(
        &self,
        key: &Key,
        plan: impl FnOnce() -> Result<PlannedFunctions, Error>,
        compile: impl FnOnce(PlannedFunctions) -> Result<CompiledPlan, Error>,
    ) -> Result<Arc<CompiledPlan>, Error> {
        let mut by_plan = self.by_plan.lock().unwrap_or_else(PoisonError::into_inner);
        // Another thread may have inserted this key while this one waited for the lock.
        if let Some(code) = self.get(key) {
            return Ok(code);
        }
        let planned = plan()?;
        let text = planned.to_string();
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
