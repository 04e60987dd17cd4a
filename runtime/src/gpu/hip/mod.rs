//! Calls AMD's HIP runtime to allocate memory, load code and launch kernels. It is loaded on first use.
//!
//! This module has never run on a GPU, so it keeps to the plainest calls: all work goes to the default stream, and
//! each allocation is a `hipMalloc`.

mod library;
mod link;

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;

use self::library::{Status, call};
use crate::{Error, Result};

/// The GPU that code is compiled for: CDNA 3, as in the MI300.
pub const PROCESSOR: &str = "gfx942";

/// From `hip_runtime_api.h`.
const OUT_OF_MEMORY: Status = 2;
const NO_DEVICE: Status = 100;
/// `hipMemcpyDefault`, with which HIP tells from the addresses which way a copy goes.
const ANY_DIRECTION: c_int = 4;

/// A module or a function, as HIP names it.
type Handle = usize;

fn hip() -> Result<&'static Library> {
    static HIP: OnceLock<Result<(Library, u32)>> = OnceLock::new();
    HIP.get_or_init(|| library::open("amdhip64", &[7, 6])).as_ref().map(|(hip, _)| hip).map_err(Error::clone)
}

/// Turns a status into a result. `task` completes the sentence "the GPU failed to ...".
fn check(task: &str, status: Result<Status>) -> Result<()> {
    match status? {
        0 => Ok(()),
        OUT_OF_MEMORY => Err(Error::memory(format!("the GPU has too little free memory to {task}"))),
        NO_DEVICE => Err(Error::missing_device("ROCm finds no GPU")),
        status => {
            // SAFETY: this is the function's type, and it returns a static string for any status.
            let name = unsafe {
                let name_of: unsafe extern "C" fn(Status) -> *const c_char =
                    library::function(hip()?, "hipGetErrorName")?;
                CStr::from_ptr(name_of(status))
            };
            Err(Error::device(format!("the GPU failed to {task}: {}", name.to_string_lossy())))
        }
    }
}

pub(super) fn synchronize() -> Result<()> {
    // SAFETY: the function takes nothing.
    check("run a kernel", unsafe { call!(hip()?, hipDeviceSynchronize()) })
}

/// An allocation in the GPU's memory. Each method panics on a range that lies outside it.
pub(super) struct HipAllocation {
    pub address: u64,
    pub bytes: usize,
}

impl HipAllocation {
    pub fn new(bytes: usize) -> Result<HipAllocation> {
        let mut address = 0;
        // SAFETY: HIP writes one address.
        let status = unsafe { call!(hip()?, hipMalloc(&mut address => *mut u64, bytes.max(1) => usize)) };
        check(&format!("allocate {bytes} bytes"), status).map(|()| HipAllocation { address, bytes })
    }

    /// The address of the `count` bytes at offset `start`.
    fn range(&self, start: usize, count: usize) -> u64 {
        assert!(start.checked_add(count).is_some_and(|end| end <= self.bytes), "the bytes are out of range");
        self.address + start as u64
    }

    pub fn write(&self, start: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: both ranges have this length.
        unsafe { copy(self.range(start, bytes.len()), bytes.as_ptr().expose_provenance() as u64, bytes.len()) }
    }

    pub fn read(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: both ranges have this length.
        unsafe { copy(bytes.as_mut_ptr().expose_provenance() as u64, self.range(start, bytes.len()), bytes.len()) }
    }

    pub fn copy_from(&self, source: &HipAllocation, count: usize) -> Result<()> {
        // SAFETY: both ranges have this length.
        unsafe { copy(self.range(0, count), source.range(0, count), count) }
    }

    pub fn clear(&self, count: usize) -> Result<()> {
        // SAFETY: the range has this length.
        check("clear memory", unsafe {
            call!(hip()?, hipMemset(self.range(0, count) => u64, 0 => c_int, count => usize))
        })
    }
}

/// Copies after the default stream's earlier work. The host's memory is no longer in use when this returns.
///
/// # Safety
///
/// Both addresses must have `count` bytes, on the host or on the GPU.
unsafe fn copy(to: u64, from: u64, count: usize) -> Result<()> {
    // SAFETY: the caller vouches for the ranges.
    let status = unsafe { call!(hip()?, hipMemcpy(to => u64, from => u64, count => usize, ANY_DIRECTION => c_int)) };
    check("run a kernel, or to copy memory", status)
}

impl Drop for HipAllocation {
    fn drop(&mut self) {
        // SAFETY: `self` owns the allocation, and `hipFree` first waits for the GPU.
        _ = hip().map(|hip| unsafe { call!(hip, hipFree(self.address => u64)) });
    }
}

pub struct HipModule {
    handle: Handle,
    kernels: Vec<Handle>,
    /// The linked code, which HIP may read for as long as it is loaded.
    image: Vec<u8>,
}

impl HipModule {
    /// Links and loads the relocatable `object`, and finds the kernels with these `symbols` in it.
    pub fn load(object: &[u8], symbols: impl Iterator<Item = String>) -> Result<HipModule> {
        let (hip, mut module) = (hip()?, HipModule { handle: 0, kernels: Vec::new(), image: link::link(object)? });
        // SAFETY: the image is a whole ELF file, and HIP writes one handle.
        let status = unsafe {
            call!(hip, hipModuleLoadData(&mut module.handle => *mut Handle, module.image.as_ptr() => *const u8))
        };
        check(&format!("load code for {PROCESSOR}"), status)?;
        for symbol in symbols {
            let (name, mut kernel) = (CString::new(symbol).expect("a symbol has no NUL"), 0);
            // SAFETY: the module is loaded, the name ends in a NUL, and HIP writes one handle.
            let status = unsafe {
                call!(hip, hipModuleGetFunction(
                    &mut kernel => *mut Handle, module.handle => Handle, name.as_ptr() => *const c_char
                ))
            };
            check("find a kernel", status)?;
            module.kernels.push(kernel);
        }
        Ok(module)
    }

    /// Starts a kernel on a grid of `blocks` blocks, each of `threads` threads, and does not wait for it.
    ///
    /// # Safety
    ///
    /// The kernel must take one 64-bit parameter for each of `arguments`, and access only the memory that they
    /// describe.
    pub unsafe fn launch(&self, kernel_index: usize, [blocks, threads]: [u32; 2], arguments: &mut [u64]) -> Result<()> {
        let mut pointers: Vec<*mut c_void> = arguments.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect();
        // SAFETY: the caller vouches for the arguments, which HIP copies before it returns. After the grid come the
        // bytes of dynamic shared memory and the stream.
        let status = unsafe {
            call!(hip()?, hipModuleLaunchKernel(
                self.kernels[kernel_index] => Handle,
                blocks => c_uint, 1 => c_uint, 1 => c_uint,
                threads => c_uint, 1 => c_uint, 1 => c_uint,
                0 => c_uint, 0 => Handle,
                pointers.as_mut_ptr() => *mut *mut c_void, null_mut() => *mut *mut c_void
            ))
        };
        check("start a kernel", status)
    }
}

impl Drop for HipModule {
    fn drop(&mut self) {
        if self.handle != 0 && synchronize().is_ok() {
            // SAFETY: the module is loaded, and none of its kernels is running.
            _ = hip().map(|hip| unsafe { call!(hip, hipModuleUnload(self.handle => Handle)) });
        }
    }
}
