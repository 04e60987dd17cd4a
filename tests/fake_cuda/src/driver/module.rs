//! The driver's functions that load PTX and launch its kernels.

use std::ffi::{CStr, c_char};
use std::slice;
use std::sync::{Arc, Mutex, MutexGuard};

use super::{DriverOut, check_stream, put, put_text, status};
use crate::device::with_device;
use crate::error::{CuResultCode, Result};
use crate::ptx::{self, DecodedKernel};
use crate::settings::SETTINGS;
use crate::simt;

/// A module's kernels, or `None` once it has been unloaded.
type LoadedModule = Option<Arc<[DecodedKernel]>>;

/// A module's handle is its 1-based index, shifted left by this many bits. A kernel's handle is that plus the kernel's
/// 1-based index.
const KERNEL_BITS: u32 = 32;

fn modules() -> MutexGuard<'static, Vec<LoadedModule>> {
    static MODULES: Mutex<Vec<LoadedModule>> = Mutex::new(Vec::new());
    MODULES.lock().expect("a panic in a call from C aborts")
}

fn module_index(handle: u64) -> usize {
    ((handle >> KERNEL_BITS) as usize).wrapping_sub(1)
}

fn kernels(handle: u64) -> Result<Arc<[DecodedKernel]>> {
    let module = modules().get(module_index(handle)).cloned().flatten();
    module.ok_or_else(|| CuResultCode::InvalidHandle.because("the module is not loaded"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: DriverOut<u64>,
    text: *const c_char,
    count: u32,
    keys: *const u32,
    values: *const *mut u8,
) -> u32 {
    const ERROR_LOG: u32 = 5;
    const ERROR_LOG_SIZE: u32 = 6;
    status("cuModuleLoadDataEx", || {
        with_device(|_| CuResultCode::InvalidValue.unless(!text.is_null(), "the text is null"))?;
        let (mut log, mut log_capacity) = (std::ptr::null_mut(), 0);
        for option in 0..count as usize {
            // SAFETY: the caller gives `count` keys and as many values.
            match unsafe { (*keys.add(option), *values.add(option)) } {
                (ERROR_LOG, value) => log = value,
                (ERROR_LOG_SIZE, value) => log_capacity = value.addr() as u32 as usize,
                (key, _) => return Err(CuResultCode::InvalidValue.because(format!("the stand-in lacks option {key}"))),
            }
        }
        // SAFETY: PTX ends in a NUL.
        let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
        let assembled = SETTINGS.ptxas.iter().try_for_each(|ptxas| ptx::assemble(ptxas, &text));
        let kernels = assembled.and_then(|()| ptx::parse(&text, &SETTINGS)).inspect_err(|error| {
            if !log.is_null() && log_capacity > 0 {
                // SAFETY: the caller gave `log_capacity` as the size of the log.
                unsafe { put_text(log, log_capacity, &error.reason) };
            }
        })?;
        let mut modules = modules();
        modules.push(Some(kernels.into()));
        put(module, (modules.len() as u64) << KERNEL_BITS)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: u64) -> u32 {
    status("cuModuleUnload", || with_device(|_| kernels(module)).map(|_| modules()[module_index(module)] = None))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(function: DriverOut<u64>, module: u64, name: *const c_char) -> u32 {
    status("cuModuleGetFunction", || {
        with_device(|_| CuResultCode::InvalidValue.unless(!name.is_null(), "the name is null"))?;
        // SAFETY: the name ends in a NUL.
        let name = unsafe { CStr::from_ptr(name) };
        let kernel_index = kernels(module)?.iter().position(|kernel| kernel.name.as_bytes() == name.to_bytes());
        put(function, module + 1 + kernel_index.ok_or_else(|| CuResultCode::NotFound.because("no such kernel"))? as u64)
    })
}

/// Like the real driver, this reads as many arguments as the kernel declares, and cannot know how many the caller gave.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: u64,
    blocks: u32,
    blocks_y: u32,
    blocks_z: u32,
    threads: u32,
    threads_y: u32,
    threads_z: u32,
    dynamic_shared_bytes: u32,
    stream: usize,
    pointers: *const *const u8,
    extra: *const u8,
) -> u32 {
    status("cuLaunchKernel", || {
        check_stream(stream)?;
        let kernels = kernels(function)?;
        let kernel = kernels.get((function as u32 as usize).wrapping_sub(1));
        let kernel = kernel.ok_or_else(|| CuResultCode::InvalidHandle.because("no such kernel"))?;
        let is_plain = [blocks_y, blocks_z, threads_y, threads_z] == [1; 4] && dynamic_shared_bytes == 0;
        let require = |holds, reason| CuResultCode::InvalidValue.unless(holds, reason);
        require(is_plain && extra.is_null(), "the stand-in lacks y and z, dynamic shared memory and `extra`")?;
        require((1..1 << 31).contains(&blocks), "a grid has 1 to 2^31 - 1 blocks")?;
        require((1..=1024).contains(&threads), "a block has 1 to 1024 threads")?;
        require(u64::from(threads) <= kernel.max_threads, "the block is larger than `.maxntid`")?;
        require(kernel.parameters.is_empty() || !pointers.is_null(), "the kernel has parameters, but no arguments")?;
        let mut arguments = Vec::new();
        for (param_index, ty) in kernel.parameters.iter().enumerate() {
            // SAFETY: the caller gives a pointer for each parameter.
            let pointer = unsafe { *pointers.add(param_index) };
            require(!pointer.is_null(), "an argument is null")?;
            // SAFETY: the pointer is to a value of the parameter's size.
            let bytes = unsafe { slice::from_raw_parts(pointer, ty.bits as usize / 8) };
            arguments.push(bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)));
        }
        with_device(|device| {
            let ran = simt::launch(kernel, [blocks, threads], &arguments, &mut device.memory);
            device.fault = ran.inspect_err(|fault| eprintln!("fake CUDA: {}", fault.reason)).err();
            Ok(())
        })
    })
}
