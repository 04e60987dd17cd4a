//! NVIDIA's driver, which is loaded on first use.
//!
//! All work goes to the default stream of the primary context, so it runs in the order in which it was started, from whichever
//! thread. Memory is allocated and freed in that order too.

use std::ffi::{CStr, CString, c_void};
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUjit_option, CUresult};
use cudarc::driver::{DriverError, result};

use crate::{Error, Result};

/// The oldest GPUs that it runs on, as ten times the major compute capability plus the minor.
pub const OLDEST: u32 = 75;

/// CUDA 11.2 brought the pools that memory comes from.
const OLDEST_DRIVER: i32 = 11020;

pub struct CudaDevice {
    context: sys::CUcontext,
    pub name: String,
    pub capability: u32,
    /// The CUDA version that the driver has, as 1000 times the major plus 10 times the minor.
    pub driver: i32,
}

// SAFETY: the driver's handles may be used from any thread, and the context is never released.
unsafe impl Send for CudaDevice {}
// SAFETY: as for `Send`.
unsafe impl Sync for CudaDevice {}

/// The error of a call that was to do this `task`.
fn failed(task: &str) -> impl Fn(DriverError) -> Error {
    move |error| match (error.0, error.error_string().map(CStr::to_string_lossy)) {
        (CUresult::CUDA_ERROR_OUT_OF_MEMORY, _) => {
            Error::memory(format!("the GPU has too little free memory to {task}"))
        }
        (CUresult::CUDA_ERROR_NO_DEVICE, _) => Error::device("NVIDIA's driver finds no GPU"),
        (code, reason) => Error::device(format!("the GPU failed to {task}: {} ({code:?})", reason.unwrap_or_default())),
    }
}

/// The GPU, ready for calls from this thread. Dropping it gives the thread back the context that it had.
pub struct Current {
    gpu: &'static CudaDevice,
    before: sys::CUcontext,
}

impl Deref for Current {
    type Target = CudaDevice;

    fn deref(&self) -> &CudaDevice {
        self.gpu
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: the driver gave this context, or none, and a raw pointer keeps `self` on its thread.
        _ = unsafe { result::ctx::set_current(self.before) };
    }
}

impl CudaDevice {
    pub fn get() -> Result<Current> {
        static GPU: OnceLock<Result<CudaDevice>> = OnceLock::new();
        let gpu = GPU.get_or_init(CudaDevice::open).as_ref().map_err(Error::clone)?;
        let before = result::ctx::get_current().map_err(failed("start"))?.unwrap_or(null_mut());
        // SAFETY: the context is retained for good.
        unsafe { result::ctx::set_current(gpu.context) }.map_err(failed("start")).map(|()| Current { gpu, before })
    }

    fn open() -> Result<CudaDevice> {
        let (mut driver, starting) = (0, failed("start"));
        // SAFETY: the driver is looked for before it is called, and each call gets a handle that an earlier one gave, or a
        // place of the type that it writes.
        unsafe {
            if !sys::is_culib_present() {
                return Err(Error::device(
                    "NVIDIA's driver, libcuda, is not installed; `--target cuda-interp` needs none",
                ));
            }
            sys::cuDriverGetVersion(&mut driver).result().map_err(&starting)?;
            if driver < OLDEST_DRIVER {
                let (major, minor) = (driver / 1000, driver % 1000 / 10);
                return Err(Error::device(format!(
                    "NVIDIA's driver is for CUDA {major}.{minor}, but 11.2 or later is needed"
                )));
            }
            let device = result::init().and_then(|()| result::device::get(0)).map_err(&starting)?;
            let attribute = |key| result::device::get_attribute(device, key).map_err(&starting);
            let capability = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            let name = result::device::get_name(device).map_err(&starting)?;
            let mut gpu = CudaDevice { context: null_mut(), name, capability: capability as u32, driver };
            gpu.needs(OLDEST, "sparsec")?;
            if attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
                return Err(Error::device(format!("the {} has no memory pools in this mode of its driver", gpu.name)));
            }
            gpu.context = result::primary_ctx::retain(device).map_err(&starting)?;
            // By default a pool gives its memory back at every wait, and the next call would have to map it afresh.
            let (pool, mut kept) = (result::device::get_default_mem_pool(device).map_err(&starting)?, 1u64 << 30);
            let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast()).result().map_err(&starting)?;
            Ok(gpu)
        }
    }

    /// Fails unless it has the `capability` that this `user` needs.
    pub fn needs(&self, capability: u32, user: &str) -> Result<()> {
        let [has, needs] = [self.capability, capability].map(|own| format!("{}.{}", own / 10, own % 10));
        match self.capability >= capability {
            true => Ok(()),
            false => Err(Error::device(format!(
                "the {} has compute capability {has}, but {user} needs {needs} or more",
                self.name
            ))),
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        result::ctx::synchronize().map_err(failed("run a kernel"))
    }

    /// Compiles `ptx`, and finds the kernels with these `names` in it.
    pub fn load(&self, ptx: &str, names: &[String]) -> Result<CudaModule> {
        let text = |text: &str| CString::new(text).map_err(|_| Error::device("the code for the GPU holds a NUL"));
        let (ptx, mut log, mut module) =
            (text(ptx)?, [0u8; 2048], CudaModule { handle: null_mut(), kernels: Vec::new() });
        let mut keys = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len())];
        // SAFETY: the text ends in a NUL, and each option has its value: a buffer, and its size in place of a pointer.
        let loaded = unsafe {
            sys::cuModuleLoadDataEx(&mut module.handle, ptx.as_ptr().cast(), 2, keys.as_mut_ptr(), values.as_mut_ptr())
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        loaded.result().map_err(failed(format!("compile a kernel {log}").trim_end()))?;
        for name in names {
            // SAFETY: the module is loaded.
            module.kernels.push(
                unsafe { result::module::get_function(module.handle, text(name)?) }.map_err(failed("find a kernel"))?,
            );
        }
        Ok(module)
    }
}

pub struct CudaModule {
    handle: sys::CUmodule,
    kernels: Vec<sys::CUfunction>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for CudaModule {}
// SAFETY: as for `Send`.
unsafe impl Sync for CudaModule {}

impl CudaModule {
    /// Starts the kernel with this `number`, on `blocks` of `threads`.
    ///
    /// # Safety
    ///
    /// It must take one 64-bit parameter for each of `arguments`, and stay inside the memory that they give it.
    pub unsafe fn launch(&self, number: usize, [blocks, threads]: [u32; 2], arguments: &mut [u64]) -> Result<()> {
        let mut places: Vec<*mut c_void> = arguments.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect();
        let _current = CudaDevice::get()?;
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        unsafe {
            result::launch_kernel(self.kernels[number], (blocks, 1, 1), (threads, 1, 1), 0, null_mut(), &mut places)
        }
        .map_err(failed("start a kernel"))
    }
}

impl Drop for CudaModule {
    fn drop(&mut self) {
        if !self.handle.is_null()
            && let Ok(gpu) = CudaDevice::get()
            && gpu.synchronize().is_ok()
        {
            // SAFETY: it is loaded, and none of its kernels is running.
            _ = unsafe { result::module::unload(self.handle) };
        }
    }
}

/// Bytes on the GPU. Each method panics on a range that lies outside them.
pub(super) struct Memory {
    pub address: u64,
    bytes: usize,
}

impl Memory {
    pub fn new(bytes: usize) -> Result<Memory> {
        let _current = CudaDevice::get()?;
        // SAFETY: a context is current. The driver gives no address for no bytes.
        let address = unsafe { result::malloc_async(null_mut(), bytes.max(1)) }
            .map_err(failed(&format!("allocate {bytes} bytes")))?;
        Ok(Memory { address, bytes })
    }

    /// Runs `call` on the address of `count` bytes from `start` on, unless there are none.
    fn reach(
        &self,
        start: usize,
        count: usize,
        task: &str,
        call: impl FnOnce(u64) -> std::result::Result<(), DriverError>,
    ) -> Result<()> {
        assert!(start.checked_add(count).is_some_and(|end| end <= self.bytes), "the bytes are out of range");
        let _current = CudaDevice::get()?;
        if count == 0 { Ok(()) } else { call(self.address + start as u64).map_err(failed(task)) }
    }

    pub fn write(&self, start: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the range is checked, and the driver has read the source when it returns.
        self.reach(start, bytes.len(), "take data", |to| unsafe { result::memcpy_htod_sync(to, bytes) })
    }

    /// It waits for the kernels before it, and so reports their failures.
    pub fn read(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the range is checked, and the driver has written the bytes when it returns.
        self.reach(start, bytes.len(), "run a kernel, or to return its data", |from| unsafe {
            result::memcpy_dtoh_sync(bytes, from)
        })
    }

    pub fn clear(&self, count: usize) -> Result<()> {
        // SAFETY: the range is checked.
        self.reach(0, count, "clear memory", |to| unsafe { result::memset_d8_async(to, 0, count, null_mut()) })
    }

    pub fn copy_from(&self, source: &Memory, count: usize) -> Result<()> {
        assert!(count <= source.bytes, "the bytes are out of range");
        // SAFETY: both ranges are checked.
        self.reach(0, count, "copy memory", |to| unsafe {
            result::memcpy_dtod_async(to, source.address, count, null_mut())
        })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it is ours, and is freed after all the work that has been started.
        _ = CudaDevice::get().map(|_current| unsafe { result::free_async(self.address, null_mut()) });
    }
}
