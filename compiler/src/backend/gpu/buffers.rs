//! The buffers of a call, each of which is copied to the device or to the host when that side next needs it.
//!
//! Invariant: a buffer's `host` is the start of `len` initialised elements that the context owns.

use std::ops::Range;

use sparsec_dialects::Scalar;
use sparsec_runtime::gpu::{Device, DeviceArray};
use sparsec_runtime::{Buffer, BufferMut, CallContext, Result};

/// With neither copy it is new: all zeros, or not set.
struct Held {
    scalar: Scalar,
    len: usize,
    is_zeroed: bool,
    device: Option<DeviceArray>,
    host: Option<*mut u8>,
}

pub struct Buffers {
    device: Device,
    pub context: CallContext,
    all: Vec<Held>,
}

impl Buffers {
    pub fn new(device: Device) -> Buffers {
        Buffers { device, context: CallContext::new(1), all: Vec::new() }
    }

    fn add(&mut self, held: Held) -> usize {
        self.all.push(held);
        self.all.len() - 1
    }

    pub fn allocate(&mut self, scalar: Scalar, len: usize, is_zeroed: bool) -> usize {
        self.add(Held { scalar, len, is_zeroed, device: None, host: None })
    }

    pub fn adopt(&mut self, array: DeviceArray) -> usize {
        self.add(Held { scalar: array.scalar(), len: array.len(), is_zeroed: false, device: Some(array), host: None })
    }

    /// # Safety
    ///
    /// `start` must be that of an allocation of the context's, all of which is initialised.
    pub unsafe fn adopt_from_the_host(&mut self, scalar: Scalar, start: *mut u8) -> usize {
        let len = self.context.allocation(start).expect("the context owns it").bytes() / scalar.bytes();
        self.add(Held { scalar, len, is_zeroed: false, device: None, host: Some(start) })
    }

    pub fn free(&mut self, buffer: usize) {
        let held = &mut self.all[buffer];
        held.host.take().into_iter().for_each(|start| self.context.free(start));
        (held.device, held.len) = (None, 0);
    }

    fn host_bytes(&self, buffer: usize) -> Option<&[u8]> {
        let held = &self.all[buffer];
        // SAFETY: by the invariant. Only code that has been handed the address changes them, and none is running.
        held.host.map(|start| unsafe { std::slice::from_raw_parts(start, held.len * held.scalar.bytes()) })
    }

    /// If the device `writes` it, the host's copy goes.
    pub fn on_the_device(&mut self, buffer: usize, writes: bool) -> Result<DeviceArray> {
        let held = &self.all[buffer];
        let array = held.device.clone().map_or_else(
            || {
                let array = DeviceArray::new(self.device, held.scalar, held.len)?;
                match self.host_bytes(buffer) {
                    Some(bytes) => array.write(0, bytes),
                    None => array.clear(if held.is_zeroed { held.len } else { 0 }),
                }
                .map(|()| array)
            },
            Ok,
        )?;
        let held = &mut self.all[buffer];
        held.host.take_if(|_| writes).into_iter().for_each(|start| self.context.free(start));
        Ok(held.device.insert(array).clone())
    }

    /// Its address and its length. If the host `writes` it, the device's copy goes.
    pub fn on_the_host(&mut self, buffer: usize, writes: bool) -> Result<(*mut u8, usize)> {
        let held = &mut self.all[buffer];
        if held.host.is_none() {
            let start = self.context.allocate(held.scalar.bytes(), &[held.len as u64], 0, true)?.as_ptr();
            if let Some(copy) = held.device.as_ref().map(|array| array.read(0..held.len)).transpose()? {
                // SAFETY: the allocation is new, and as long as the copy.
                unsafe { start.copy_from_nonoverlapping(copy.as_ptr(), copy.as_bytes().len()) };
            }
            held.host = Some(start);
        }
        held.device.take_if(|_| writes);
        Ok((held.host.expect("it has been set"), held.len))
    }

    pub fn len(&self, buffer: usize) -> usize {
        self.all[buffer].len
    }

    pub fn read(&mut self, buffer: usize, range: Range<usize>) -> Result<Buffer<'static>> {
        let scalar = self.all[buffer].scalar;
        match self.host_bytes(buffer) {
            Some(bytes) => {
                Ok(BufferMut::copy_of(&bytes[range.start * scalar.bytes()..range.end * scalar.bytes()])?
                    .freeze_as(scalar))
            }
            None => self.on_the_device(buffer, false)?.read(range),
        }
    }
}
