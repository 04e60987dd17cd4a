//! Maps object files into this process with LLVM's ORC linker, which inkwell does not wrap.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex, PoisonError};

use inkwell::llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy;
use inkwell::llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use inkwell::llvm_sys::orc2::lljit::*;
use inkwell::llvm_sys::orc2::*;
use sparsec_runtime::EntryPoint;

/// The process's one linker, which lives until it exits.
struct Linker(LLVMOrcLLJITRef);

// SAFETY: ORC's objects belong to no thread.
unsafe impl Send for Linker {}

static LINKER: LazyLock<Result<Mutex<Linker>, String>> = LazyLock::new(|| {
    let mut linker = null_mut();
    // SAFETY: LLVM is loaded before anything is compiled, and a null builder asks for the host's defaults.
    unsafe { check(LLVMOrcCreateLLJIT(&mut linker, null_mut())) }.map(|()| Mutex::new(Linker(linker)))
});

/// The code of one object file.
pub struct Memory(LLVMOrcResourceTrackerRef);

// SAFETY: a tracker belongs to no thread.
unsafe impl Send for Memory {}
// SAFETY: a shared `Memory` offers no way to the tracker.
unsafe impl Sync for Memory {}

impl Drop for Memory {
    fn drop(&mut self) {
        let Ok(linker) = &*LINKER else { return };
        let linker = linker.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: we hold a reference to the tracker, and the only pointer into its code is in the `Native` that owns
        // this, which a call borrows.
        unsafe {
            // If the code cannot be unmapped it stays, which harms nothing.
            _ = check(LLVMOrcResourceTrackerRemove(self.0));
            LLVMOrcReleaseResourceTracker(self.0);
            LLVMOrcSymbolStringPoolClearDeadEntries(LLVMOrcExecutionSessionGetSymbolStringPool(
                LLVMOrcLLJITGetExecutionSession(linker.0),
            ));
        }
    }
}

/// Links `object`, and finds `symbol` in it, which must be a function with the signature of [`EntryPoint`].
pub fn load(object: &[u8], symbol: &str) -> Result<(EntryPoint, Memory), String> {
    let symbol = CString::new(symbol).map_err(|error| error.to_string())?;
    let linker = LINKER.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
    let mut address = 0;
    // SAFETY: the linker is live and locked. It takes over the buffer, which is a copy.
    let (memory, linked) = unsafe {
        let memory = Memory(LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(linker.0)));
        let buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(object.as_ptr().cast(), object.len(), symbol.as_ptr());
        let added = check(LLVMOrcLLJITAddObjectFileWithRT(linker.0, memory.0, buffer));
        (memory, added.and_then(|()| check(LLVMOrcLLJITLookup(linker.0, &mut address, symbol.as_ptr()))))
    };
    drop(linker);
    // SAFETY: the lookup succeeded, so this is the address of the function.
    linked.map(|()| (unsafe { std::mem::transmute::<usize, EntryPoint>(address as usize) }, memory))
}

/// # Safety
///
/// `error` must be null or an error that nothing else has consumed.
unsafe fn check(error: LLVMErrorRef) -> Result<(), String> {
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
