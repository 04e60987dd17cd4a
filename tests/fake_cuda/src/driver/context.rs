//! The driver's functions for initialisation, contexts, and queries about the device.

use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::{DriverOut, put, status};
use crate::device::{HAS_CONTEXT, with_device};
use crate::error::{CuResultCode, Result, describe};
use crate::settings::SETTINGS;
use crate::streams;

const CONTEXT: usize = 0xc0;

static STARTED: AtomicBool = AtomicBool::new(false);
static RETAINED: AtomicBool = AtomicBool::new(false);

fn check_device(device: i32) -> Result<()> {
    CuResultCode::NotInitialized.unless(STARTED.load(SeqCst), "cuInit has not succeeded")?;
    CuResultCode::InvalidDevice.unless(device == 0, "there is one device")
}

/// Writes the name (`part` 0) or the description (`part` 1) of an error code.
fn put_description(place: DriverOut<*const c_char>, code: u32, part: usize) -> Result<()> {
    put(place, describe(code).ok_or_else(|| CuResultCode::InvalidValue.because("no such code"))?[part].as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: u32, name: DriverOut<*const c_char>) -> u32 {
    status("cuGetErrorName", || put_description(name, code, 0))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: u32, text: DriverOut<*const c_char>) -> u32 {
    status("cuGetErrorString", || put_description(text, code, 1))
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: DriverOut<u32>) -> u32 {
    status("cuDriverGetVersion", || put(version, SETTINGS.driver))
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> u32 {
    status("cuInit", || {
        CuResultCode::InvalidValue.unless(flags == 0, "the flags must be 0")?;
        CuResultCode::NoDevice.unless(SETTINGS.has_device, "FAKE_CUDA_NO_DEVICE is set")?;
        STARTED.store(true, SeqCst);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: DriverOut<i32>, ordinal: i32) -> u32 {
    status("cuDeviceGet", || check_device(ordinal).and_then(|()| put(device, ordinal)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: DriverOut<u32>, attribute: u32, device: i32) -> u32 {
    const MULTIPROCESSOR_COUNT: u32 = 16;
    const CAPABILITY_MAJOR: u32 = 75;
    const CAPABILITY_MINOR: u32 = 76;
    const MEMORY_POOLS_SUPPORTED: u32 = 115;
    status("cuDeviceGetAttribute", || {
        check_device(device)?;
        match attribute {
            MULTIPROCESSOR_COUNT | MEMORY_POOLS_SUPPORTED => put(value, 1),
            CAPABILITY_MAJOR => put(value, SETTINGS.capability / 10),
            CAPABILITY_MINOR => put(value, SETTINGS.capability % 10),
            _ => Err(CuResultCode::InvalidValue.because(format!("the stand-in lacks attribute {attribute}"))),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut u8, length: i32, device: i32) -> u32 {
    status("cuDeviceGetName", || {
        check_device(device)?;
        CuResultCode::InvalidValue.unless(!name.is_null() && length > 0, "there is no room for the name")?;
        // SAFETY: the caller gives `length` bytes.
        unsafe { super::put_text(name, length as usize, "stand-in GPU") };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: DriverOut<usize>, device: i32) -> u32 {
    status("cuDevicePrimaryCtxRetain", || {
        check_device(device)?;
        RETAINED.store(true, SeqCst);
        put(context, CONTEXT)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: usize) -> u32 {
    status("cuCtxSetCurrent", || {
        check_device(0)?;
        CuResultCode::InvalidContext
            .unless(context == 0 || (context == CONTEXT && RETAINED.load(SeqCst)), "no such context")?;
        HAS_CONTEXT.set(context != 0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: DriverOut<usize>) -> u32 {
    status("cuCtxGetCurrent", || {
        check_device(0).and_then(|()| put(context, if HAS_CONTEXT.get() { CONTEXT } else { 0 }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> u32 {
    status("cuCtxSynchronize", || with_device(|_| Ok(())).map(|()| streams::order().finish_all()))
}
