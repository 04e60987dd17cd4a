//! Calls NVIDIA's driver to allocate memory, load PTX and launch kernels. The driver is loaded on first use, so sparsec
//! builds and runs on machines without CUDA.
//!
//! Work goes to the thread's current stream in the primary context. That is the default stream, except inside
//! [`on_stream`]. Memory comes from a pool of sparsec's own, so that no other library's settings change.

mod allocation;
mod module;
mod retired;
mod stream;

use std::ffi::CStr;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};

pub(super) use self::allocation::CudaAllocation;
pub use self::allocation::{ForeignMemory, MemoryReuse, on_stream};
pub use self::module::{CudaModule, KernelEntry};
pub use self::retired::retire;
pub use self::stream::{ForeignOwner, Stream};
use crate::{Error, Result};

/// The lowest supported compute capability, as ten times the major version plus the minor.
pub const MIN_CAPABILITY: u32 = 75;

/// CUDA 11.2, which introduced the memory pools that all allocations use. Encoded as [`CudaDevice::driver`] is.
const MIN_DRIVER: i32 = 11020;

/// How much memory the pool keeps when the host waits for the GPU. By default a pool would release all that is free,
/// and the next call would have to map it again.
const RETAINED_BYTES: u64 = 1 << 30;

pub struct CudaDevice {
    context: sys::CUcontext,
    pool: sys::CUmemoryPool,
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

/// A guard that restores the context that was current on this thread before the GPU's, if that was another.
struct PreviousContext(Option<sys::CUcontext>);

impl Drop for PreviousContext {
    fn drop(&mut self) {
        // SAFETY: the context is null or came from the driver, and its raw pointer keeps `self` on the thread that made
        // it.
        _ = self.0.map(|previous| unsafe { result::ctx::set_current(previous) });
    }
}

/// A guard that keeps the GPU's context current on this thread. Dropping it restores the thread's previous context.
pub struct CurrentContext {
    gpu: &'static CudaDevice,
    _previous: PreviousContext,
}

impl CurrentContext {
    /// The stream on which this thread's work is to be queued.
    pub fn stream(&self) -> sys::CUstream {
        Stream::current().raw()
    }
}

impl Deref for CurrentContext {
    type Target = CudaDevice;

    fn deref(&self) -> &CudaDevice {
        self.gpu
    }
}

static GPU: OnceLock<Result<CudaDevice>> = OnceLock::new();

impl CudaDevice {
    /// Opens the GPU on first use, and makes its context current on this thread.
    pub fn get() -> Result<CurrentContext> {
        let gpu = GPU.get_or_init(CudaDevice::open).as_ref().map_err(Error::clone)?;
        Ok(CurrentContext { gpu, _previous: gpu.make_current()? })
    }

    fn make_current(&self) -> Result<PreviousContext> {
        let previous = result::ctx::get_current().map_err(failed_to("start"))?.unwrap_or(null_mut());
        if previous == self.context {
            return Ok(PreviousContext(None));
        }
        // SAFETY: the context is retained for the life of the process.
        unsafe { result::ctx::set_current(self.context) }.map_err(failed_to("start"))?;
        Ok(PreviousContext(Some(previous)))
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
            let mut gpu =
                CudaDevice { context: null_mut(), pool: null_mut(), name, capability: capability as u32, driver };
            gpu.require_capability(MIN_CAPABILITY, "sparsec")?;
            if attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
                return Err(Error::missing_device(format!(
                    "the {} has no memory pools in this mode of its driver",
                    gpu.name
                )));
            }
            gpu.context = result::primary_ctx::retain(device).map_err(&failed_to_start)?;
            let _current = gpu.make_current()?;
            gpu.pool = create_pool(device).map_err(&failed_to_start)?;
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

/// Creates a memory pool on `device`.
fn create_pool(device: sys::CUdevice) -> std::result::Result<sys::CUmemoryPool, DriverError> {
    let properties = sys::CUmemPoolProps {
        allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device },
        win32SecurityAttributes: null_mut(),
        maxSize: 0,
        usage: 0,
        reserved: [0; _],
    };
    let (mut pool, mut retained_bytes) = (null_mut(), RETAINED_BYTES);
    // SAFETY: each pointer is to a value of the type that the driver reads or writes.
    unsafe {
        sys::cuMemPoolCreate(&mut pool, &properties).result()?;
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut retained_bytes).cast()).result().map(|()| pool)
    }
}

/// Waits for the GPU, and returns the pool's unused memory to the driver. It does nothing if the GPU has not been used.
pub fn release_spare_memory() -> Result<()> {
    if !GPU.get().is_some_and(Result::is_ok) {
        return Ok(());
    }
    let gpu = CudaDevice::get()?;
    retired::release()?;
    // The pool gives up only the memory whose frees the host has seen finish.
    gpu.synchronize()?;
    // SAFETY: the pool is never destroyed.
    unsafe { sys::cuMemPoolTrimTo(gpu.pool, 0) }.result().map_err(failed_to("release memory"))
}
