//! Links an object file into this process and makes it executable, with LLVM's ORC JIT. inkwell does not wrap ORC, so
//! this calls the C interface directly.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex, PoisonError};

use inkwell::llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy;
use inkwell::llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use inkwell::llvm_sys::orc2::lljit::*;
use inkwell::llvm_sys::orc2::*;
use rustc_hash::FxHashMap;
use sparsec_runtime::EntryPoint;

use crate::Error;

/// The process's one linker, which lives until it exits.
struct Linker {
    jit: LLVMOrcLLJITRef,
    /// The linked objects by their symbols. A symbol can be defined only once, so kernels with the same code share it.
    linked: FxHashMap<CString, LinkedObject>,
}

struct LinkedObject {
    tracker: LLVMOrcResourceTrackerRef,
    address: u64,
    /// How many [`LlvmMemory`]s refer to it.
    users: usize,
}

// SAFETY: ORC's objects are not tied to the thread that created them.
unsafe impl Send for Linker {}

static LINKER: LazyLock<Result<Mutex<Linker>, String>> = LazyLock::new(|| {
    let mut linker = null_mut();
    // SAFETY: LLVM is loaded before anything is compiled, and a null builder asks for the host's defaults.
    unsafe { into_result(LLVMOrcCreateLLJIT(&mut linker, null_mut())) }
        .map(|()| Mutex::new(Linker { jit: linker, linked: FxHashMap::default() }))
});

impl Linker {
    fn link(&self, object: &[u8], symbol: &CStr) -> Result<LinkedObject, String> {
        let mut address = 0;
        // SAFETY: the linker is live. It takes ownership of the buffer, which is a copy of `object`. If linking fails,
        // nothing has the code's address.
        unsafe {
            let tracker = LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(self.jit));
            let buffer =
                LLVMCreateMemoryBufferWithMemoryRangeCopy(object.as_ptr().cast(), object.len(), symbol.as_ptr());
            into_result(LLVMOrcLLJITAddObjectFileWithRT(self.jit, tracker, buffer))
                .and_then(|()| into_result(LLVMOrcLLJITLookup(self.jit, &mut address, symbol.as_ptr())))
                .inspect_err(|_| self.unlink(tracker))?;
            Ok(LinkedObject { tracker, address, users: 0 })
        }
    }

    /// # Safety
    ///
    /// The caller must give up its reference to `tracker`, and nothing may run the tracker's code now or later.
    unsafe fn unlink(&self, tracker: LLVMOrcResourceTrackerRef) {
        // SAFETY: as the caller guarantees.
        unsafe {
            // If the code cannot be unmapped it stays, which harms nothing.
            _ = into_result(LLVMOrcResourceTrackerRemove(tracker));
            LLVMOrcReleaseResourceTracker(tracker);
            LLVMOrcSymbolStringPoolClearDeadEntries(LLVMOrcExecutionSessionGetSymbolStringPool(
                LLVMOrcLLJITGetExecutionSession(self.jit),
            ));
        }
    }
}

/// Keeps the code of the object with this symbol mapped. The last one for a symbol unmaps it when dropped.
pub struct LlvmMemory(CString);

impl Drop for LlvmMemory {
    fn drop(&mut self) {
        let Ok(linker) = &*LINKER else { return };
        let mut linker = linker.lock().unwrap_or_else(PoisonError::into_inner);
        let object = linker.linked.get_mut(&self.0).expect("an object stays linked while it has users");
        object.users -= 1;
        if let LinkedObject { tracker, users: 0, .. } = *object {
            linker.linked.remove(&self.0);
            // SAFETY: the only pointers into the code are in the `NativeCode`s that own its users. A running call
            // borrows one of those, and this was the last.
            unsafe { linker.unlink(tracker) };
        }
    }
}

/// Links `object`, unless one with this `symbol` is linked already. The symbol must be a function with the signature of
/// [`EntryPoint`].
pub fn load(object: &[u8], symbol: &str) -> Result<(EntryPoint, LlvmMemory), Error> {
    let symbol = CString::new(symbol).map_err(|error| Error::Bug(error.to_string()))?;
    // The linker fails to start if LLVM has no JIT for this host.
    let linker = LINKER.as_ref().map_err(|message| Error::MissingTarget(message.clone()))?;
    let mut linker = linker.lock().unwrap_or_else(PoisonError::into_inner);
    let mut linked =
        linker.linked.remove(&symbol).map_or_else(|| linker.link(object, &symbol), Ok).map_err(Error::Bug)?;
    linked.users += 1;
    // SAFETY: the lookup succeeded, so this is the address of the function.
    let entry = unsafe { std::mem::transmute::<usize, EntryPoint>(linked.address as usize) };
    linker.linked.insert(symbol.clone(), linked);
    Ok((entry, LlvmMemory(symbol)))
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
