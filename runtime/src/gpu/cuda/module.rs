//! Loads PTX through NVIDIA's driver, and launches its kernels.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUjit_option};
use sparsec_dialects::Reason;

use super::{CudaDevice, failed_to};
use crate::{Error, Result};

/// A kernel in a PTX module.
pub struct KernelEntry {
    pub name: String,
    /// The size of its `.extern .shared` array.
    pub dynamic_shared_bytes: u32,
}

impl CudaDevice {
    /// Compiles `ptx`, and finds these kernels in it.
    pub fn load(&self, ptx: &str, entries: &[KernelEntry]) -> Result<CudaModule> {
        let text = |text: &str| {
            CString::new(text).map_err(|_| Error::device("the code for the GPU holds a NUL").because(Reason::Bug))
        };
        let (ptx, mut log, mut module) =
            (text(ptx)?, [0u8; 2048], CudaModule { handle: null_mut(), kernels: Vec::new() });
        let mut keys = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len())];
        // SAFETY: the text ends in a NUL, and each option has its value: a buffer, and its size in place of a pointer.
        let loaded = unsafe {
            sys::cuModuleLoadDataEx(&mut module.handle, ptx.as_ptr().cast(), 2, keys.as_mut_ptr(), values.as_mut_ptr())
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        loaded.result().map_err(failed_to(format!("compile a kernel {log}").trim_end()))?;
        for &KernelEntry { ref name, dynamic_shared_bytes: bytes } in entries {
            // SAFETY: the module is loaded.
            let kernel = unsafe { result::module::get_function(module.handle, text(name)?) }
                .map_err(failed_to("find a kernel"))?;
            if bytes > 0 {
                let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                // SAFETY: the kernel's module is loaded.
                unsafe { result::function::set_function_attribute(kernel, limit, bytes as i32) }
                    .map_err(failed_to(&format!("give a kernel {bytes} bytes of shared memory")))?;
            }
            module.kernels.push((kernel, bytes));
        }
        Ok(module)
    }
}

pub struct CudaModule {
    handle: sys::CUmodule,
    /// Each kernel, with its dynamic shared memory.
    kernels: Vec<(sys::CUfunction, u32)>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for CudaModule {}
// SAFETY: the driver's handles may be used from several threads at once.
unsafe impl Sync for CudaModule {}

impl CudaModule {
    /// Starts a kernel on a grid of `blocks` blocks, each of `threads` threads, and does not wait for it.
    /// `kernel_index` is its position among the entries that were given to [`CudaDevice::load`].
    ///
    /// # Safety
    ///
    /// The kernel must take one 64-bit parameter for each of `arguments`, and access only the memory that they
    /// describe.
    pub unsafe fn launch(&self, kernel_index: usize, [blocks, threads]: [u32; 2], arguments: &mut [u64]) -> Result<()> {
        let mut pointers: Vec<*mut c_void> = arguments.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect();
        let (current, (kernel, shared_bytes)) = (CudaDevice::get()?, self.kernels[kernel_index]);
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        unsafe {
            result::launch_kernel(
                kernel,
                (blocks, 1, 1),
                (threads, 1, 1),
                shared_bytes,
                current.stream(),
                &mut pointers,
            )
        }
        .map_err(failed_to("start a kernel"))
    }
}

impl Drop for CudaModule {
    fn drop(&mut self) {
        if !self.handle.is_null()
            && let Ok(gpu) = CudaDevice::get()
            && gpu.synchronize().is_ok()
        {
            // SAFETY: the module is loaded, and none of its kernels is running.
            _ = unsafe { result::module::unload(self.handle) };
        }
    }
}
