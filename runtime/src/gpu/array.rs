//! One array on a device.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sparsec_dialects::Scalar;

use super::{Device, cuda};
use crate::memory::fallible;
use crate::{Buffer, BufferMut, Error, Result};

/// The memory of an interpreted device.
pub struct Cells {
    pub bytes: Vec<u8>,
    /// Whether anything has written each byte.
    pub is_set: Vec<bool>,
}

enum Storage {
    Cuda(cuda::Memory),
    Interpreted(Mutex<Cells>),
}

/// It starts at a multiple of 256 bytes. Clones share the memory.
#[derive(Clone)]
pub struct DeviceArray {
    storage: Arc<Storage>,
    scalar: Scalar,
    len: usize,
    /// A copy of the last element of one that will not change. That is a scalar, or a count of entries, which the host needs.
    last: Option<Buffer<'static>>,
    /// Whether it is a tensor's, and so may not be written.
    is_frozen: bool,
}

impl DeviceArray {
    /// Its elements are not set.
    pub fn new(device: Device, scalar: Scalar, len: usize) -> Result<DeviceArray> {
        let too_large = || Error::memory(format!("cannot allocate {len} {scalar} values on the GPU"));
        let bytes = len.checked_mul(scalar.bytes()).filter(|&bytes| bytes < 1 << 62).ok_or_else(too_large)?;
        let storage = match device {
            Device::Cuda => Storage::Cuda(cuda::Memory::new(bytes)?),
            Device::Interpreted => Storage::Interpreted(Mutex::new(Cells {
                bytes: fallible::zeros(bytes)?,
                is_set: fallible::zeros(bytes)?,
            })),
        };
        Ok(DeviceArray { storage: storage.into(), scalar, len, last: None, is_frozen: false })
    }

    /// A copy of `array` that nothing is to write to.
    pub fn constant(device: Device, array: &Buffer) -> Result<DeviceArray> {
        let copy = DeviceArray::new(device, array.scalar(), array.len())?;
        copy.write(0, array.as_bytes())?;
        let last = array
            .len()
            .checked_sub(1)
            .map(|last| BufferMut::copy_of(array.slice(last..last + 1).as_bytes()))
            .transpose()?;
        Ok(DeviceArray { last: last.map(|bytes| bytes.freeze_as(array.scalar())), ..copy.frozen() })
    }

    pub(super) fn frozen(self) -> DeviceArray {
        DeviceArray { is_frozen: true, ..self }
    }

    fn check_writable(&self) -> Result<()> {
        if self.is_frozen { Err(Error::device("an array of a tensor cannot be written")) } else { Ok(()) }
    }

    pub fn device(&self) -> Device {
        if let Storage::Cuda(_) = *self.storage { Device::Cuda } else { Device::Interpreted }
    }

    pub fn scalar(&self) -> Scalar {
        self.scalar
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its address on a real GPU, or else one that only tells it from others.
    pub fn address(&self) -> u64 {
        if let Storage::Cuda(memory) = &*self.storage {
            memory.address
        } else {
            Arc::as_ptr(&self.storage).addr() as u64
        }
    }

    /// The memory of an array on an interpreted device.
    pub fn cells(&self) -> MutexGuard<'_, Cells> {
        let Storage::Interpreted(cells) = &*self.storage else { panic!("a GPU's memory cannot be reached") };
        cells.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Its first `len` elements, taken as a `scalar` of the same size.
    pub fn first(&self, len: usize, scalar: Scalar) -> Result<DeviceArray> {
        if len > self.len || scalar.bytes() != self.scalar.bytes() {
            return Err(Error::device(format!(
                "the GPU made {} {} values, where {len} {scalar} were due",
                self.len, self.scalar
            )));
        }
        let last = self.last.clone().filter(|_| (len, scalar) == (self.len, self.scalar));
        Ok(DeviceArray { storage: self.storage.clone(), scalar, len, last, is_frozen: self.is_frozen })
    }

    /// Sets the elements from the one with the number `first` on.
    pub fn write(&self, first: usize, bytes: &[u8]) -> Result<()> {
        self.check_writable()?;
        let start = first * self.scalar.bytes();
        if let Storage::Cuda(memory) = &*self.storage {
            return memory.write(start, bytes);
        }
        let mut cells = self.cells();
        cells.bytes[start..][..bytes.len()].copy_from_slice(bytes);
        cells.is_set[start..][..bytes.len()].fill(true);
        Ok(())
    }

    pub fn read(&self, range: Range<usize>) -> Result<Buffer<'static>> {
        if let Some(last) = self.last.as_ref().filter(|_| range == (self.len - 1..self.len)) {
            return Ok(last.clone());
        }
        let (start, mut bytes) =
            (range.start * self.scalar.bytes(), BufferMut::<u8>::zeroed(range.len() * self.scalar.bytes())?);
        match &*self.storage {
            Storage::Cuda(memory) => memory.read(start, &mut bytes)?,
            Storage::Interpreted(_) => {
                bytes.copy_from_slice(&self.cells().bytes[start..range.end * self.scalar.bytes()])
            }
        }
        Ok(bytes.freeze_as(self.scalar))
    }

    /// Sets the first `count` elements to zero.
    pub fn clear(&self, count: usize) -> Result<()> {
        self.check_writable()?;
        match &*self.storage {
            Storage::Cuda(memory) => memory.clear(count * self.scalar.bytes()),
            Storage::Interpreted(_) => self.write(0, &fallible::zeros(count * self.scalar.bytes())?),
        }
    }

    /// A new array of `len` elements that starts with as many of these as fit. Any others are `zeroed`, or not set.
    pub fn resized(&self, len: usize, zeroed: bool) -> Result<DeviceArray> {
        let (new, bytes) =
            (DeviceArray::new(self.device(), self.scalar, len)?, len.min(self.len) * self.scalar.bytes());
        new.clear(if zeroed { len } else { 0 })?;
        if let (Storage::Cuda(to), Storage::Cuda(from)) = (&*new.storage, &*self.storage) {
            to.copy_from(from, bytes)?;
        } else {
            let (mut to, from) = (new.cells(), self.cells());
            to.bytes[..bytes].copy_from_slice(&from.bytes[..bytes]);
            to.is_set[..bytes].copy_from_slice(&from.is_set[..bytes]);
        }
        Ok(new)
    }
}
