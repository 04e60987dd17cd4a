//! The runtime library that sparsec's object files are linked with. It checks a call's arguments, picks a plan, and
//! gives the generated code memory and threads. It has no compiler in it, so that it stays small.
//!
//! `docs/c.md` describes the C interface, and [`sparsec_runtime::exec::object`] describes what an object file contains.

mod call;
mod error;
mod kernel;
mod plans;
mod prepared;
mod sections;
mod tensors;

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use sparsec_runtime::exec::object::{ObjectAction, Status};
use sparsec_runtime::system::host::MAX_THREADS;
use sparsec_runtime::{Tensor, catch_panic};

use crate::error::{StatusError, report};
use crate::kernel::LoadedKernel;
use crate::prepared::PreparedOperands;

/// The number of threads from `sparsec_set_threads`. At 0, each kernel uses the number that it was compiled for.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// What an opaque handle points to: the `owner` of a sparse result, or a prepared kernel. The C program frees it with
/// [`sparsec_release`].
enum Handle {
    Result { _arrays: Box<Tensor<'static>> },
    Prepared(PreparedOperands),
}

impl Handle {
    /// Moves the handle to the heap, and returns its address for the C program to hold.
    fn into_word(self) -> u64 {
        Box::into_raw(Box::new(self)).expose_provenance() as u64
    }
}

/// The one entry point of every object file. `words` holds the addresses of the object's code, and then the arguments
/// of the exported function that was called. `action` says which function that was. Returns a [`Status`].
///
/// # Safety
///
/// Only the exported functions of an object file may call this, and their callers must follow the object's C header.
#[unsafe(no_mangle)]
unsafe extern "C" fn sparsec_enter_1(manifest: *const AtomicPtr<LoadedKernel>, words: *const u64, action: u64) -> u64 {
    report(|| {
        // SAFETY: the object passes its own manifest, and then the addresses of its code and its arguments.
        unsafe {
            let kernel = LoadedKernel::load(manifest, words)?;
            match ObjectAction::from_word(action) {
                Some(action @ ObjectAction::Prepare) => prepared::prepare(kernel, kernel.arguments(action, words)),
                Some(action @ ObjectAction::Call) => call::call(kernel, kernel.arguments(action, words)),
                None => {
                    let symbol = &kernel.manifest.symbol;
                    let message =
                        format!("the header of `{symbol}` has another signature than its object; write it again");
                    Err(StatusError::new(Status::BadArgument, message))
                }
            }
        }
    }) as u64
}

/// The message of the calling thread's last error.
#[unsafe(no_mangle)]
extern "C" fn sparsec_error() -> *const c_char {
    error::last_message()
}

/// # Safety
///
/// `owner` must be null, or a handle from this library that is neither in use nor already released.
#[unsafe(no_mangle)]
unsafe extern "C" fn sparsec_release(owner: *mut c_void) {
    if !owner.is_null() {
        // SAFETY: `Handle::into_word` made the pointer from a `Box`, and the caller no longer uses it.
        _ = catch_panic(|| drop(unsafe { Box::from_raw(owner.cast::<Handle>()) }));
    }
}

#[unsafe(no_mangle)]
extern "C" fn sparsec_set_threads(threads: c_int) -> c_int {
    report(|| {
        let valid = usize::try_from(threads).ok().filter(|&threads| threads <= MAX_THREADS);
        let message = || format!("the number of threads must be from 0 to {MAX_THREADS}, not {threads}");
        THREADS.store(valid.ok_or_else(|| StatusError::new(Status::BadArgument, message()))?, Ordering::Relaxed);
        Ok(())
    }) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn sparsec_release_spare_memory() {
    _ = catch_panic(sparsec_runtime::release_spare_memory);
}
