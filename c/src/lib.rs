//! The library that sparsec's object files are linked with. It checks a call's arguments, picks a plan, and gives the code
//! memory and threads. `docs/c.md` describes the interface, and [`sparsec_runtime::exec::object`] the object's side.

mod call;
mod failure;
mod kernel;
mod prepared;
mod tensors;

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use sparsec_runtime::exec::object::{Action, Status};
use sparsec_runtime::system::host::MAX_THREADS;
use sparsec_runtime::{Tensor, catch_panic};

use crate::failure::{Failure, report};
use crate::kernel::Kernel;
use crate::prepared::Prepared;

/// 0 leaves the choice to each kernel.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// What a C program holds until it calls [`sparsec_release`].
enum Owned {
    Result { _arrays: Box<Tensor<'static>> },
    Prepared(Prepared),
}

impl Owned {
    fn into_word(self) -> u64 {
        Box::into_raw(Box::new(self)).expose_provenance() as u64
    }
}

/// # Safety
///
/// Only an object's own exported functions may call this, and their callers must keep to the header.
#[unsafe(no_mangle)]
unsafe extern "C" fn sparsec_enter_1(manifest: *const AtomicPtr<Kernel>, words: *const u64, action: u64) -> u64 {
    report(|| {
        // SAFETY: the object passes its own manifest, and then the addresses of its code and its arguments.
        unsafe {
            let kernel = Kernel::load(manifest, words)?;
            match Action::from_word(action) {
                Some(action @ Action::Prepare) => prepared::prepare(kernel, kernel.arguments(action, words)),
                Some(action @ Action::Call) => call::call(kernel, kernel.arguments(action, words)),
                None => {
                    let symbol = &kernel.manifest.symbol;
                    let message =
                        format!("the header of `{symbol}` has another signature than its object; write it again");
                    Err(Failure::new(Status::BadArgument, message))
                }
            }
        }
    }) as u64
}

#[unsafe(no_mangle)]
extern "C" fn sparsec_error() -> *const c_char {
    failure::last_message()
}

/// # Safety
///
/// `owner` must be null, or have come from this library and not be in use or released.
#[unsafe(no_mangle)]
unsafe extern "C" fn sparsec_release(owner: *mut c_void) {
    if !owner.is_null() {
        // SAFETY: `Owned::into_word` made it, and the caller gives it up.
        _ = catch_panic(|| drop(unsafe { Box::from_raw(owner.cast::<Owned>()) }));
    }
}

#[unsafe(no_mangle)]
extern "C" fn sparsec_set_threads(threads: c_int) -> c_int {
    report(|| {
        let valid = usize::try_from(threads).ok().filter(|&threads| threads <= MAX_THREADS);
        let fault = || format!("the number of threads must be from 0 to {MAX_THREADS}, not {threads}");
        THREADS.store(valid.ok_or_else(|| Failure::new(Status::BadArgument, fault()))?, Ordering::Relaxed);
        Ok(())
    }) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn sparsec_release_spare_memory() {
    _ = catch_panic(sparsec_runtime::release_spare_memory);
}
