//! The state of the one simulated GPU, and the checks that come before any use of it.

use std::cell::Cell;
use std::sync::{LazyLock, Mutex};

use crate::error::{CuResultCode, Error, Result};
use crate::memory::FakeDeviceMemory;
use crate::settings::SETTINGS;

pub(crate) struct FakeDevice {
    pub memory: FakeDeviceMemory,
    /// The error of a kernel that has faulted. As on a GPU, the launch itself succeeds and every later call fails.
    pub fault: Option<Error>,
}

static DEVICE: LazyLock<Mutex<FakeDevice>> =
    LazyLock::new(|| Mutex::new(FakeDevice { memory: FakeDeviceMemory::new(SETTINGS.memory), fault: None }));

thread_local! {
    pub(crate) static HAS_CONTEXT: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` with exclusive access to the device, if this thread has a context and no kernel has faulted.
pub(crate) fn with_device<T>(work: impl FnOnce(&mut FakeDevice) -> Result<T>) -> Result<T> {
    CuResultCode::InvalidContext.unless(HAS_CONTEXT.get(), "no context is current on this thread")?;
    let mut device = DEVICE.lock().expect("a panic in a call from C aborts");
    match &device.fault {
        Some(fault) => Err(fault.clone()),
        None => work(&mut device),
    }
}
