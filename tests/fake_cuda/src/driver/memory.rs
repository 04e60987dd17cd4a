//! The driver's functions that allocate, fill and copy memory. The asynchronous ones finish before they return.

use super::{DriverOut, check_stream, put, status};
use crate::device::with_device;
use crate::error::CuResultCode;

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: DriverOut<u64>, length: usize, stream: usize) -> u32 {
    status("cuMemAllocAsync", || {
        check_stream(stream)?;
        put(address, with_device(|device| device.memory.allocate(length))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: usize) -> u32 {
    status("cuMemFreeAsync", || {
        check_stream(stream)?;
        with_device(|device| device.memory.release(address))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(address: u64, byte: u8, length: usize, stream: usize) -> u32 {
    status("cuMemsetD8Async", || {
        check_stream(stream)?;
        with_device(|device| device.memory.slice_mut(address, length).map(|bytes| bytes.fill(byte)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoD_v2(to: u64, from: *const u8, length: usize) -> u32 {
    status("cuMemcpyHtoD", || {
        CuResultCode::InvalidValue.unless(!from.is_null(), "the source is null")?;
        with_device(|device| {
            let to = device.memory.slice_mut(to, length)?;
            // SAFETY: the caller gives `length` bytes, and the slice has as many.
            unsafe { from.copy_to(to.as_mut_ptr(), length) };
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, length: usize) -> u32 {
    status("cuMemcpyDtoH", || {
        CuResultCode::InvalidValue.unless(!to.is_null(), "the destination is null")?;
        with_device(|device| {
            let from = device.memory.slice(from, length)?;
            // SAFETY: the caller gives room for `length` bytes, and the slice has as many.
            unsafe { to.copy_from(from.as_ptr(), length) };
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, length: usize, stream: usize) -> u32 {
    status("cuMemcpyDtoDAsync", || {
        check_stream(stream)?;
        CuResultCode::InvalidValue.unless(to.abs_diff(from) >= length as u64, "the ranges overlap")?;
        with_device(|device| {
            let bytes = device.memory.slice(from, length)?.to_vec();
            device.memory.slice_mut(to, length).map(|to| to.copy_from_slice(&bytes))
        })
    })
}
