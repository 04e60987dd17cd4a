//! The buffers of one GPU call. Kernels and host functions may take turns with a buffer, so it can have a copy on the
//! device, on the host, or on both. A copy is made when a side first needs it, and discarded when the other side
//! writes.
//!
//! Invariant: a buffer's `host` points to `len` initialised elements in an allocation that the context owns.

use std::ops::Range;

use sparsec_dialects::{Function, Scalar};
use sparsec_runtime::gpu::{Device, DeviceArray};
use sparsec_runtime::{Buffer, BufferMut, CallContext, Result};

/// What one side is about to do with a buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum BufferUse {
    Read,
    /// Writing makes the other side's copy stale.
    Write,
}

impl BufferUse {
    /// How `function` uses the buffer that is its parameter `param_index`.
    pub fn of_param(function: &Function, param_index: usize) -> BufferUse {
        if function.attributes.inout_params.contains(&param_index) { BufferUse::Write } else { BufferUse::Read }
    }
}

/// A buffer and its up-to-date copies. A buffer with neither copy has not been used yet: it is all zeros if
/// `is_zeroed`, and otherwise uninitialised.
struct MirroredBuffer {
    scalar: Scalar,
    len: usize,
    is_zeroed: bool,
    device: Option<DeviceArray>,
    host: Option<*mut u8>,
}

/// The table of a call's buffers. A *handle* is an index into it.
pub struct GpuCallBuffers {
    device: Device,
    pub context: CallContext,
    buffers: Vec<MirroredBuffer>,
}

impl GpuCallBuffers {
    pub fn new(device: Device) -> GpuCallBuffers {
        GpuCallBuffers { device, context: CallContext::new(1), buffers: Vec::new() }
    }

    fn add(&mut self, mirrored: MirroredBuffer) -> usize {
        self.buffers.push(mirrored);
        self.buffers.len() - 1
    }

    /// Adds a buffer, and returns its handle. No memory is allocated until one side uses the buffer.
    pub fn allocate(&mut self, scalar: Scalar, len: usize, is_zeroed: bool) -> usize {
        self.add(MirroredBuffer { scalar, len, is_zeroed, device: None, host: None })
    }

    pub fn adopt(&mut self, array: DeviceArray) -> usize {
        self.add(MirroredBuffer {
            scalar: array.scalar(),
            len: array.len(),
            is_zeroed: false,
            device: Some(array),
            host: None,
        })
    }

    /// Adds a buffer that a host function has returned, and returns its handle.
    ///
    /// # Safety
    ///
    /// `start` must be the start of an allocation that the context owns, all of which is initialised.
    pub unsafe fn adopt_host_allocation(&mut self, scalar: Scalar, start: *mut u8) -> usize {
        let len = self.context.allocation(start).expect("the context owns it").bytes() / scalar.bytes();
        self.add(MirroredBuffer { scalar, len, is_zeroed: false, device: None, host: Some(start) })
    }

    pub fn free(&mut self, handle: usize) {
        let mirrored = &mut self.buffers[handle];
        mirrored.host.take().into_iter().for_each(|start| self.context.free(start));
        (mirrored.device, mirrored.len) = (None, 0);
    }

    fn host_bytes(&self, handle: usize) -> Option<&[u8]> {
        let mirrored = &self.buffers[handle];
        // SAFETY: the bytes are valid by the module's invariant. Only a host function changes them, and none is
        // running.
        mirrored.host.map(|start| unsafe { std::slice::from_raw_parts(start, mirrored.len * mirrored.scalar.bytes()) })
    }

    /// Returns the buffer's copy on the device, making it if need be. A write discards the host's copy.
    pub fn device_copy(&mut self, handle: usize, usage: BufferUse) -> Result<DeviceArray> {
        let mirrored = &self.buffers[handle];
        let array = mirrored.device.clone().map_or_else(
            || {
                let array = DeviceArray::new(self.device, mirrored.scalar, mirrored.len)?;
                match self.host_bytes(handle) {
                    Some(bytes) => array.write(0, bytes),
                    None => array.clear(if mirrored.is_zeroed { mirrored.len } else { 0 }),
                }
                .map(|()| array)
            },
            Ok,
        )?;
        let mirrored = &mut self.buffers[handle];
        mirrored.host.take_if(|_| usage == BufferUse::Write).into_iter().for_each(|start| self.context.free(start));
        Ok(mirrored.device.insert(array).clone())
    }

    /// Returns the address and the length of the buffer's copy on the host, making it if need be. A write discards the
    /// device's copy.
    pub fn host_copy(&mut self, handle: usize, usage: BufferUse) -> Result<(*mut u8, usize)> {
        let mirrored = &mut self.buffers[handle];
        if mirrored.host.is_none() {
            let start = self.context.allocate(mirrored.scalar.bytes(), &[mirrored.len as u64], 0, true)?.as_ptr();
            if let Some(copy) = mirrored.device.as_ref().map(|array| array.read(0..mirrored.len)).transpose()? {
                // SAFETY: the allocation is new, and as long as the copy.
                unsafe { start.copy_from_nonoverlapping(copy.as_ptr(), copy.as_bytes().len()) };
            }
            mirrored.host = Some(start);
        }
        mirrored.device.take_if(|_| usage == BufferUse::Write);
        Ok((mirrored.host.expect("it has been set"), mirrored.len))
    }

    pub fn len(&self, handle: usize) -> usize {
        self.buffers[handle].len
    }

    /// Reads a `range` of elements, from the host's copy if there is one, and otherwise from the device.
    pub fn read(&mut self, handle: usize, range: Range<usize>) -> Result<Buffer<'static>> {
        let scalar = self.buffers[handle].scalar;
        match self.host_bytes(handle) {
            Some(bytes) => {
                Ok(BufferMut::copy_of(&bytes[range.start * scalar.bytes()..range.end * scalar.bytes()])?
                    .freeze_as(scalar))
            }
            None => self.device_copy(handle, BufferUse::Read)?.read(range),
        }
    }
}
