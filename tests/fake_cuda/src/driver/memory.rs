//! The driver's functions that allocate, fill and copy memory. They finish before they return.

use super::{DriverOut, check_stream, put, status};
use crate::device::{FakeDevice, with_device};
use crate::error::{CuResultCode, Result};
use crate::memory::locate;
use crate::streams::note_use;

/// The handle of every pool. The process's default pool has none, since a library should leave it alone.
const POOL: usize = 0xb0;

fn check_pool(pool: usize) -> Result<()> {
    CuResultCode::InvalidValue.unless(pool == POOL, "no such pool")
}

/// The bytes that a call is about to overwrite.
fn overwrite(device: &mut FakeDevice, address: u64, length: usize) -> Result<&mut [u8]> {
    note_use(locate(address, length).0, true)?;
    device.memory.slice_mut(address, length)
}

/// The start of a `CUmemPoolProps`: the kind of memory, its handle types, and the kind and number of its location.
type PoolProperties = [u32; 4];

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolCreate(pool: DriverOut<usize>, properties: Option<&PoolProperties>) -> u32 {
    status("cuMemPoolCreate", || {
        CuResultCode::InvalidValue.unless(properties == Some(&[1, 0, 1, 0]), "a pool is pinned memory of device 0")?;
        put(pool, POOL)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolSetAttribute(pool: usize, attribute: u32, value: Option<&u64>) -> u32 {
    const RELEASE_THRESHOLD: u32 = 4;
    status("cuMemPoolSetAttribute", || {
        check_pool(pool)?;
        CuResultCode::InvalidValue
            .unless(attribute == RELEASE_THRESHOLD && value.is_some(), "only a threshold can be set")
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolTrimTo(pool: usize, _kept_bytes: usize) -> u32 {
    status("cuMemPoolTrimTo", || check_pool(pool))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync(address: DriverOut<u64>, length: usize, pool: usize, stream: usize) -> u32 {
    status("cuMemAllocFromPoolAsync", || {
        check_pool(pool)?;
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
        with_device(|device| overwrite(device, address, length).map(|bytes| bytes.fill(byte)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, length: usize, stream: usize) -> u32 {
    status("cuMemcpyHtoDAsync", || {
        check_stream(stream)?;
        CuResultCode::InvalidValue.unless(!from.is_null(), "the source is null")?;
        with_device(|device| {
            let to = overwrite(device, to, length)?;
            // SAFETY: the caller gives `length` bytes, and the slice has as many.
            unsafe { from.copy_to(to.as_mut_ptr(), length) };
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, length: usize, stream: usize) -> u32 {
    status("cuMemcpyDtoHAsync", || {
        check_stream(stream)?;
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
            overwrite(device, to, length).map(|to| to.copy_from_slice(&bytes))
        })
    })
}
