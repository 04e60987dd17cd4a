//! The exported functions of the driver, with the names and signatures of `cuda.h`.
//!
//! A pointer to a single value is declared as an `Option` of a reference, which has the same ABI. The `unsafe`
//! functions take longer buffers, which must be as `cuda.h` describes them.

mod context;
mod memory;
mod module;
mod stream;

use std::mem::MaybeUninit;

use crate::error::{CuResultCode, Result};

/// An output parameter: a pointer, possibly null, to where a call writes its answer.
type DriverOut<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn put<T>(place: DriverOut<T>, value: T) -> Result<()> {
    place.ok_or_else(|| CuResultCode::InvalidValue.because("the place for the answer is null"))?.write(value);
    Ok(())
}

/// Runs `call`, and returns its `CUresult`. Misuse is also printed, because a caller may ignore the code, as a
/// destructor must.
fn status(name: &str, call: impl FnOnce() -> Result<()>) -> u32 {
    stream::count_call(name);
    let Err(error) = call() else { return 0 };
    if matches!(
        error.code,
        CuResultCode::InvalidValue
            | CuResultCode::InvalidContext
            | CuResultCode::InvalidHandle
            | CuResultCode::NotInitialized
    ) {
        eprintln!("fake CUDA: {name}: {}", error.reason);
    }
    error.code as u32
}

/// Checks the handle, and makes the memory accesses of this call count as work on that stream.
fn check_stream(stream: usize) -> Result<()> {
    crate::streams::start_work(stream)
}

/// Writes as much of `text` as fits, and a NUL.
///
/// # Safety
///
/// `buffer` must have `capacity` bytes, and `capacity` must not be 0.
unsafe fn put_text(buffer: *mut u8, capacity: usize, text: &str) {
    let length = text.len().min(capacity - 1);
    // SAFETY: `length + 1` is at most `capacity`.
    unsafe {
        buffer.copy_from(text.as_ptr(), length);
        buffer.add(length).write(0);
    }
}
