//! The table of live descriptors. A handle is a number that is never reused, so a stale handle, or one of the wrong
//! kind, is refused.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use super::{CusparseOut, CusparseStatus, Result, put};

/// Far more descriptors than any call needs at once, so that a leak soon causes a failure.
const MAX_LIVE: usize = 64;

struct DescriptorTable {
    live: BTreeMap<usize, Box<dyn Any + Send>>,
    created: usize,
}

fn table() -> MutexGuard<'static, DescriptorTable> {
    static TABLE: Mutex<DescriptorTable> = Mutex::new(DescriptorTable { live: BTreeMap::new(), created: 0 });
    TABLE.lock().expect("a panic in a call from C aborts")
}

pub(super) fn create<T: Any + Send>(handle: CusparseOut<usize>, descriptor: T) -> Result<()> {
    let mut table = table();
    CusparseStatus::AllocFailed.unless(table.live.len() < MAX_LIVE, "descriptors are leaking")?;
    table.created += 1;
    let new_handle = table.created;
    put(handle, new_handle)?;
    table.live.insert(new_handle, Box::new(descriptor));
    Ok(())
}

pub(super) fn change<T: Any, R>(handle: usize, change: impl FnOnce(&mut T) -> R) -> Result<R> {
    let found = table().live.get_mut(&handle).and_then(|descriptor| descriptor.downcast_mut()).map(change);
    found.ok_or_else(|| CusparseStatus::InvalidValue.because("that is not a live descriptor of the right kind"))
}

pub(super) fn get<T: Any + Clone>(handle: usize) -> Result<T> {
    change(handle, |descriptor: &mut T| descriptor.clone())
}

pub(super) fn destroy<T: Any>(handle: usize) -> Result<()> {
    change(handle, |_: &mut T| ())?;
    table().live.remove(&handle);
    Ok(())
}
