//! The driver's functions for streams and events, and a count of calls, with which a test can show that a path makes no
//! events and never waits.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};

use super::{DriverOut, put, status};
use crate::device::with_device;
use crate::streams::order;

fn call_counts() -> MutexGuard<'static, BTreeMap<String, u64>> {
    static COUNTS: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());
    COUNTS.lock().expect("a panic in a call from C aborts")
}

pub(super) fn count_call(name: &str) {
    *call_counts().entry(name.into()).or_default() += 1;
}

/// How often the driver's function `name` has been called. A real driver has no such function.
#[unsafe(no_mangle)]
unsafe extern "C" fn fakeCudaCallCount(name: *const c_char) -> u64 {
    // SAFETY: the name ends in a NUL.
    call_counts().get(&*unsafe { CStr::from_ptr(name) }.to_string_lossy()).copied().unwrap_or(0)
}

/// Every stream is made as with `CU_STREAM_NON_BLOCKING`, so none is ordered with the default stream.
#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: DriverOut<usize>, _flags: u32) -> u32 {
    status("cuStreamCreate", || put(stream, with_device(|_| Ok(order().create_stream()))?))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: usize) -> u32 {
    status("cuStreamDestroy", || with_device(|_| order().destroy_stream(stream)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: usize) -> u32 {
    status("cuStreamSynchronize", || with_device(|_| order().finish(stream)))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: DriverOut<usize>, _flags: u32) -> u32 {
    status("cuEventCreate", || put(event, with_device(|_| Ok(order().create_event()))?))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: usize) -> u32 {
    status("cuEventDestroy", || with_device(|_| order().destroy_event(event)))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: usize, stream: usize) -> u32 {
    status("cuEventRecord", || with_device(|_| order().record(event, stream)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: usize, event: usize, _flags: u32) -> u32 {
    status("cuStreamWaitEvent", || with_device(|_| order().wait(stream, event)))
}

/// The stream that is being captured, or 0. Nothing is recorded: its work runs as any other's does.
static CAPTURED: AtomicUsize = AtomicUsize::new(0);

/// Marks `stream` as being captured in a graph, or none if it is 0. A real driver has no such function.
#[unsafe(no_mangle)]
extern "C" fn fakeCudaCapture(stream: usize) -> u32 {
    CAPTURED.store(stream, Ordering::Relaxed);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: usize, is_capturing: DriverOut<u32>) -> u32 {
    status("cuStreamIsCapturing", || {
        put(is_capturing, (stream != 0 && stream == CAPTURED.load(Ordering::Relaxed)).into())
    })
}
