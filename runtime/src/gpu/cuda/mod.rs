//! Calls NVIDIA's driver to allocate memory, load PTX and launch kernels. The driver is loaded on first use, so sparsec
//! builds and runs on machines without CUDA.
//!
//! All work goes to the default stream of the primary context, so it runs in the order in which it was started, from
//! whichever thread. Memory is allocated and freed in that order too.

mod module;

use std::ffi::CStr;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};

pub use self::module::CudaModule;
use crate::{Error, Result};

/// The lowest supported compute capability, as ten times the major version plus the minor.
pub const MIN_CAPABILITY: u32 = 75;

/// CUDA 11.2, which introduced the memory pools that all allocations use. Encoded as [`CudaDevice::driver`] is.
const MIN_DRIVER: i32 = 11020;

pub struct CudaDevice {
    context: sys::CUcontext,
    pub name: String,
    /// The compute capability, as ten times the major version plus the minor.
    pub capability: u32,
    /// The CUDA version that the driver has, as 1000 times the major plus 10 times the minor.
    pub driver: i32,
}

// SAFETY: the driver's handles may be used from any thread, and the context is never released.
unsafe impl Send for CudaDevice {}
// SAFETY: the driver's handles may be used from several threads at once.
unsafe impl Sync for CudaDevice {}

/// Returns a function that converts the driver's error. `task` completes the sentence "the GPU failed to ...".
fn failed_to(task: &str) -> impl Fn(DriverError) -> Error {
    move |error| match (error.0, error.error_string().map(CStr::to_string_lossy)) {
        (CUresult::CUDA_ERROR_OUT_OF_MEMORY, _) => {
            Error::memory(format!("the GPU has too little free memory to {task}"))
        }
        (CUresult::CUDA_ERROR_NO_DEVICE, _) => Error::missing_device("NVIDIA's driver finds no GPU"),
        (code, reason) => Error::device(format!("the GPU failed to {task}: {} ({code:?})", reason.unwrap_or_default())),
    }
}

/// A guard that keeps the GPU's context current on this thread. Dropping it restores the thread's previous context.
pub struct CurrentContext {
    gpu: &'static CudaDevice,
    previous: sys::CUcontext,
}

impl CurrentContext {
    /// The stream on which this thread's work is to be queued.
    pub fn stream(&self) -> sys::CUstream {
        null_mut()
    }
}

impl Deref for CurrentContext {
    type Target = CudaDevice;

    fn deref(&self) -> &CudaDevice {
        self.gpu
    }
}

impl Drop for CurrentContext {
    fn drop(&mut self) {
        // SAFETY: `previous` is null or came from the driver, and its raw pointer keeps `self` on the thread that made
        // it.
        _ = unsafe { result::ctx::set_current(self.previous) };
    }
}

impl CudaDevice {
    /// Opens the GPU on first use, and makes its context current on this thread.
    pub fn get() -> Result<CurrentContext> {
        static GPU: OnceLock<Result<CudaDevice>> = OnceLock::new();
        let gpu = GPU.get_or_init(CudaDevice::open).as_ref().map_err(Error::clone)?;
        let previous = result::ctx::get_current().map_err(failed_to("start"))?.unwrap_or(null_mut());
        // SAFETY: the context is retained for the life of the process.
        unsafe { result::ctx::set_current(gpu.context) }
            .map_err(failed_to("start"))
            .map(|()| CurrentContext { gpu, previous })
    }

    fn open() -> Result<CudaDevice> {
        let (mut driver, failed_to_start) = (0, failed_to("start"));
        // SAFETY: the driver is known to be present before it is called. Each call is given only handles from earlier
        // calls, and pointers to values of the type that it writes.
        unsafe {
            if !sys::is_culib_present() {
                return Err(Error::missing_device(
                    "NVIDIA's driver, libcuda, is not installed; `--target cuda-interp` needs none",
                ));
            }
            sys::cuDriverGetVersion(&mut driver).result().map_err(&failed_to_start)?;
            if driver < MIN_DRIVER {
                let (major, minor) = (driver / 1000, driver % 1000 / 10);
                return Err(Error::missing_device(format!(
                    "NVIDIA's driver is for CUDA {major}.{minor}, but 11.2 or later is needed"
                )));
            }
            let device = result::init().and_then(|()| result::device::get(0)).map_err(&failed_to_start)?;
            let attribute = |key| result::device::get_attribute(device, key).map_err(&failed_to_start);
            let capability = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            let name = result::device::get_name(device).map_err(&failed_to_start)?;
            let mut gpu = CudaDevice { context: null_mut(), name, capability: capability as u32, driver };
            gpu.require_capability(MIN_CAPABILITY, "sparsec")?;
            if attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
                return Err(Error::missing_device(format!(
                    "the {} has no memory pools in this mode of its driver",
                    gpu.name
                )));
            }
            gpu.context = result::primary_ctx::retain(device).map_err(&failed_to_start)?;
            // By default a pool releases its free memory at every synchronisation, and the next call would have to map
            // it again.
            let (pool, mut retained_bytes) =
                (result::device::get_default_mem_pool(device).map_err(&failed_to_start)?, 1u64 << 30);
            let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut retained_bytes).cast())
                .result()
                .map_err(&failed_to_start)?;
            Ok(gpu)
        }
    }

    /// Fails unless the GPU has at least this compute `capability`. The error says that `feature` needs it.
    pub fn require_capability(&self, capability: u32, feature: &str) -> Result<()> {
        let [has, needs] = [self.capability, capability].map(|version| format!("{}.{}", version / 10, version % 10));
        match self.capability >= capability {
            true => Ok(()),
            false => Err(Error::missing_device(format!(
                "the {} has compute capability {has}, but {feature} needs {needs} or more",
                self.name
            ))),
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        result::ctx::synchronize().map_err(failed_to("run a kernel"))
    }
}

/// An allocation in the GPU's memory. Each method panics on a range that lies outside it.
pub(super) struct CudaAllocation {
    pub address: u64,
    bytes: usize,
}

impl CudaAllocation {
    pub fn new(bytes: usize) -> Result<CudaAllocation> {
        let _current = CudaDevice::get()?;
        // SAFETY: a context is current. At least one byte is asked for, since the driver gives no address for zero.
        let address = unsafe { result::malloc_async(null_mut(), bytes.max(1)) }
            .map_err(failed_to(&format!("allocate {bytes} bytes")))?;
        Ok(CudaAllocation { address, bytes })
    }

    /// Checks that the `count` bytes at offset `start` are in range, and runs `call` on their address with the context
    /// current. It skips the call if `count` is 0.
    fn with_range(
        &self,
        start: usize,
        count: usize,
        task: &str,
        call: impl FnOnce(u64) -> std::result::Result<(), DriverError>,
    ) -> Result<()> {
        assert!(start.checked_add(count).is_some_and(|end| end <= self.bytes), "the bytes are out of range");
        let _current = CudaDevice::get()?;
        if count == 0 { Ok(()) } else { call(self.address + start as u64).map_err(failed_to(task)) }
    }

    pub fn write(&self, start: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the range is checked, and the driver has read the source when it returns.
        self.with_range(start, bytes.len(), "take data", |to| unsafe { result::memcpy_htod_sync(to, bytes) })
    }

    /// Copies bytes to the host. This waits for earlier kernels, and so also reports their failures.
    pub fn read(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the range is checked, and the driver has written the bytes when it returns.
        self.with_range(start, bytes.len(), "run a kernel, or to return its data", |from| unsafe {
            result::memcpy_dtoh_sync(bytes, from)
        })
    }

    pub fn clear(&self, count: usize) -> Result<()> {
        // SAFETY: the range is checked.
        self.with_range(0, count, "clear memory", |to| unsafe { result::memset_d8_async(to, 0, count, null_mut()) })
    }

    pub fn copy_from(&self, source: &CudaAllocation, count: usize) -> Result<()> {
        assert!(count <= source.bytes, "the bytes are out of range");
        // SAFETY: both ranges are checked.
        self.with_range(0, count, "copy memory", |to| unsafe {
            result::memcpy_dtod_async(to, source.address, count, null_mut())
        })
    }
}

impl Drop for CudaAllocation {
    fn drop(&mut self) {
        // SAFETY: `self` owns the allocation, and the stream frees it only after all the work that has been started.
        _ = CudaDevice::get().map(|_current| unsafe { result::free_async(self.address, null_mut()) });
    }
}
