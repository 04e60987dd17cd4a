//! Keeps memory alive until the whole GPU has been idle, where no one stream orders its release after its last use.
//!
//! That is so of memory that sparsec has handed over to a library whose streams it cannot see, and of the source of a
//! copy that the host does not wait for. Waiting for the GPU is costly, so such memory is released in batches.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::CudaDevice;
use super::stream::ForeignOwner;
use crate::Result;

/// A batch is full once it has this many bytes, or this many arrays.
const MAX_BYTES: usize = 512 << 20;
const MAX_ARRAYS: usize = 1024;

#[derive(Default)]
struct RetiredBatch {
    owners: Vec<ForeignOwner>,
    bytes: usize,
}

static BATCH: Mutex<RetiredBatch> = Mutex::new(RetiredBatch { owners: Vec::new(), bytes: 0 });
/// Lets every call ask whether the batch is full without taking its lock.
static IS_FULL: AtomicBool = AtomicBool::new(false);

fn batch() -> MutexGuard<'static, RetiredBatch> {
    BATCH.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps `owner`, which holds `bytes` of the GPU's memory, until all the work that has been queued on any stream is
/// done. This never waits, so a destructor may call it.
pub fn retire(owner: ForeignOwner, bytes: usize) {
    let mut batch = batch();
    batch.owners.push(owner);
    let bytes_before = batch.bytes;
    batch.bytes = bytes_before.saturating_add(bytes);
    IS_FULL.store(batch.bytes >= MAX_BYTES || batch.owners.len() >= MAX_ARRAYS, Ordering::Relaxed);
    // There may be no later call to release this much memory, and other libraries need it. If the thread cannot start,
    // the next call releases it.
    if bytes_before < MAX_BYTES && batch.bytes >= MAX_BYTES {
        _ = std::thread::Builder::new().spawn(|| release_if_full().and_then(|()| CudaDevice::get()?.synchronize()));
    }
}

/// Waits for the GPU, and then releases all that had been retired.
pub(super) fn release() -> Result<()> {
    // A caller that is short of memory must also wait for the batch that another thread is releasing.
    static RELEASING: Mutex<()> = Mutex::new(());
    let (gpu, _turn) = (CudaDevice::get()?, RELEASING.lock().unwrap_or_else(PoisonError::into_inner));
    IS_FULL.store(false, Ordering::Relaxed);
    let _released = std::mem::take(&mut *batch());
    gpu.synchronize()
}

pub(super) fn release_if_full() -> Result<()> {
    if IS_FULL.load(Ordering::Relaxed) { release() } else { Ok(()) }
}
