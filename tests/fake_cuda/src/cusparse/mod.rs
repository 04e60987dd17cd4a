//! A stand-in for cuSPARSE, with the names and signatures of `cusparse.h`. It computes on the CPU, in `f64`.
//!
//! It refuses whatever NVIDIA's reference rules out. Where the reference leaves something open, it does what is worst
//! for the caller: it reads the result even if `beta` is 0, and overwrites scratch memory with garbage.

mod dense;
mod descriptors;
mod multiply;
mod number;
mod sddmm;
mod sparse;
mod spgemm;

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::device::with_device;
use crate::memory::{FakeDeviceMemory, GARBAGE};
use crate::settings::number_from_env;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CusparseStatus {
    NotInitialized = 1,
    AllocFailed = 2,
    InvalidValue = 3,
    ExecutionFailed = 6,
    NotSupported = 10,
    InsufficientResources = 11,
}

struct CusparseFailure(CusparseStatus, String);

type Result<T> = std::result::Result<T, CusparseFailure>;

/// An output parameter: a pointer, possibly null, to where a call writes its answer.
type CusparseOut<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// The one `cusparseHandle_t` that `cusparseCreate` returns.
const HANDLE: usize = 0xc5_0000;

/// The handle's stream.
static STREAM: AtomicUsize = AtomicUsize::new(0);

impl CusparseStatus {
    fn because(self, reason: &str) -> CusparseFailure {
        CusparseFailure(self, reason.into())
    }

    /// Fails with this status unless the condition `holds`.
    fn unless(self, holds: bool, reason: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.because(reason)) }
    }
}

/// The real library cannot see where an allocation ends, so an overrun would show as a failure of one of its kernels.
impl From<crate::error::Error> for CusparseFailure {
    fn from(error: crate::error::Error) -> CusparseFailure {
        CusparseFailure(CusparseStatus::ExecutionFailed, error.reason)
    }
}

fn put<T>(place: CusparseOut<T>, value: T) -> Result<()> {
    place.ok_or_else(|| CusparseStatus::InvalidValue.because("the place for the answer is null"))?.write(value);
    Ok(())
}

/// Runs `call`, and returns its `cusparseStatus_t`. Like the real library, it prints the reason for a refusal.
fn status(name: &str, call: impl FnOnce() -> Result<()>) -> u32 {
    let Err(CusparseFailure(status, reason)) = call() else { return 0 };
    if status != CusparseStatus::InsufficientResources {
        eprintln!("fake cuSPARSE: {name}: {reason}");
    }
    status as u32
}

/// Runs `call` on the device's memory, after checking the handle and this thread's context. Returns its
/// `cusparseStatus_t`.
fn on_device(name: &str, handle: usize, call: impl FnOnce(&mut FakeDeviceMemory) -> Result<()>) -> u32 {
    status(name, || {
        CusparseStatus::NotInitialized.unless(handle == HANDLE, "that is not a handle")?;
        crate::streams::start_work(STREAM.load(SeqCst))?;
        with_device(|device| Ok(call(&mut device.memory)))?
    })
}

fn version() -> u32 {
    number_from_env("FAKE_CUSPARSE_VERSION", 12908)
}

/// Whether a `cusparseOperation_t` transposes. The conjugate transpose is not supported.
fn transposes(operation: u32) -> Result<bool> {
    CusparseStatus::NotSupported.unless(operation < 2, "the operation is neither NON_TRANSPOSE nor TRANSPOSE")?;
    Ok(operation == 1)
}

/// Checks that the caller's scratch memory is valid and large enough, and fills it with garbage.
fn use_workspace(memory: &mut FakeDeviceMemory, address: u64, bytes: usize) -> Result<()> {
    if bytes > 0 {
        CusparseStatus::InvalidValue
            .unless(address != 0 && address.is_multiple_of(16), "the workspace is null or misaligned")?;
        memory.slice_mut(address, bytes)?.fill(GARBAGE);
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cusparseGetProperty(property: u32, value: CusparseOut<u32>) -> u32 {
    status("cusparseGetProperty", || match property {
        0 => put(value, version() / 1000),
        1 => put(value, version() / 100 % 10),
        2 => put(value, version() % 100),
        _ => Err(CusparseStatus::InvalidValue.because("no such property")),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cusparseCreate(handle: CusparseOut<usize>) -> u32 {
    status("cusparseCreate", || {
        with_device(|_| Ok(())).map_err(|error| CusparseStatus::NotInitialized.because(&error.reason))?;
        put(handle, HANDLE)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cusparseSetStream(handle: usize, stream: usize) -> u32 {
    STREAM.store(stream, SeqCst);
    on_device("cusparseSetStream", handle, |_| Ok(()))
}
