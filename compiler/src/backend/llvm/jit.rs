//! Links an object file into this process and makes it executable, with LLVM's ORC JIT. inkwell does not wrap ORC, so
//! this calls the C interface directly.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex, PoisonError};

use inkwell::llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy;
use inkwell::llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use inkwell::llvm_sys::orc2::lljit::*;
use inkwell::llvm_sys::orc2::*;
use sparsec_runtime::EntryPoint;

use crate::Error;

/// The process's one linker, which lives until it exits.
struct Linker(LLVMOrcLLJITRef);

// SAFETY: ORC's objects are not tied to the thread that created them.
unsafe impl Send for Linker {}

static LINKER: LazyLock<Result<Mutex<Linker>, String>> = LazyLock::new(|| {
    let mut linker = null_mut();
    // SAFETY: LLVM is loaded before anything is compiled, and a null builder asks for the host's defaults.
    unsafe { into_result(LLVMOrcCreateLLJIT(&mut linker, null_mut())) }.map(|()| Mutex::new(Linker(linker)))
});

/// Owns the linked code of one object file, through ORC's resource tracker, and unmaps it when dropped.
pub struct LlvmMemory(LLVMOrcResourceTrackerRef);

// SAFETY: a resource tracker is not tied to the thread that created it.
unsafe impl Send for LlvmMemory {}
// SAFETY: the tracker cannot be reached through a shared reference to an `LlvmMemory`.
unsafe impl Sync for LlvmMemory {}

impl Drop for LlvmMemory {
    fn drop(&mut self) {
        let Ok(linker) = &*LINKER else { return };
        let linker = linker.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: `self` holds a reference to the tracker. The only pointer into the code is in the `NativeCode` that
        // owns `self`. A running call borrows that, so no call is running.
        unsafe {
            // If the code cannot be unmapped it stays, which harms nothing.
            _ = into_result(LLVMOrcResourceTrackerRemove(self.0));
            LLVMOrcReleaseResourceTracker(self.0);
            LLVMOrcSymbolStringPoolClearDeadEntries(LLVMOrcExecutionSessionGetSymbolStringPool(
                LLVMOrcLLJITGetExecutionSession(linker.0),
            ));
        }
    }
}

/// Links `object`, and finds `symbol` in it, which must be a function with the signature of [`EntryPoint`].
pub fn load(object: &[u8], symbol: &str) -> Result<(EntryPoint, LlvmMemory), Error> {
    let symbol = CString::new(symbol).map_err(|error| Error::Bug(error.to_string()))?;
    // The linker fails to start if LLVM has no JIT for this host.
    let linker = LINKER.as_ref().map_err(|message| Error::MissingTarget(message.clone()))?;
    let linker = linker.lock().unwrap_or_else(PoisonError::into_inner);
    let mut address = 0;
    // SAFETY: the linker is live and locked. It takes ownership of the buffer, which is a copy of `object`.
    let (memory, linked) = unsafe {
        let memory = LlvmMemory(LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(linker.0)));
        let buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(object.as_ptr().cast(), object.len(), symbol.as_ptr());
        let added = into_result(LLVMOrcLLJITAddObjectFileWithRT(linker.0, memory.0, buffer));
        (memory, added.and_then(|()| into_result(LLVMOrcLLJITLookup(linker.0, &mut address, symbol.as_ptr()))))
    };
    // Dropping `memory` after a failure takes the lock again.
    drop(linker);
    linked.map_err(Error::Bug)?;
    // SAFETY: the lookup succeeded, so this is the address of the function.
    Ok((unsafe { std::mem::transmute::<usize, EntryPoint>(address as usize) }, memory))
}

/// Consumes an error from LLVM's C interface, where null means success.
///
/// # Safety
///
/// `error` must be null or an error that nothing else has consumed.
unsafe fn into_result(error: LLVMErrorRef) -> Result<(), String> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: this consumes the error, and frees its message after copying it.
    unsafe {
        let message = LLVMGetErrorMessage(error);
        let text = format!("LLVM could not link the kernel: {}", CStr::from_ptr(message).to_string_lossy());
        LLVMDisposeErrorMessage(message);
        Err(text)
    }
}
