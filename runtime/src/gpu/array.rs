//! An array in device memory. It hides whether the device is a real GPU or the interpreter's, so that the host code
//! which launches kernels is the same for both.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sparsec_dialects::{Reason, Scalar};

use super::{Device, cuda, hip};
use crate::memory::fallible;
use crate::{Buffer, BufferMut, Error, Result};

/// The memory of an array on the interpreted device.
pub struct TrackedBytes {
    pub bytes: Vec<u8>,
    /// Whether each byte has been written, so that the interpreter can report a read of uninitialised memory.
    pub is_set: Vec<bool>,
}

enum DeviceStorage {
    Cuda(cuda::CudaAllocation),
    Rocm(hip::HipAllocation),
    Interpreted(Mutex<TrackedBytes>),
}

/// Generated code loads vectors of this many bytes, so each array of a tensor must start at a multiple of it.
const ALIGNMENT: u64 = 16;

/// A one-dimensional array on a device. Clones share the memory.
#[derive(Clone)]
pub struct DeviceArray {
    storage: Arc<DeviceStorage>,
    scalar: Scalar,
    len: usize,
    /// For a constant array, a host copy of the last element. That is a scalar's value, or the entry count at the end
    /// of a positions array, and the host can read it without waiting for the device.
    last: Option<Buffer<'static>>,
    /// Whether the array belongs to a tensor, and so must not be written.
    is_frozen: bool,
}

impl DeviceArray {
    /// Allocates an uninitialised array, aligned to 256 bytes.
    pub fn new(device: Device, scalar: Scalar, len: usize) -> Result<DeviceArray> {
        let too_large = || Error::memory(format!("cannot allocate {len} {scalar} values on the GPU"));
        let bytes = len.checked_mul(scalar.bytes()).filter(|&bytes| bytes < 1 << 62).ok_or_else(too_large)?;
        let storage = match device {
            Device::Cuda => DeviceStorage::Cuda(cuda::CudaAllocation::new(bytes)?),
            Device::Rocm => DeviceStorage::Rocm(hip::HipAllocation::new(bytes)?),
            Device::Interpreted => DeviceStorage::Interpreted(Mutex::new(TrackedBytes {
                bytes: fallible::zeros(bytes)?,
                is_set: fallible::zeros(bytes)?,
            })),
        };
        Ok(DeviceArray { storage: storage.into(), scalar, len, last: None, is_frozen: false })
    }

    /// An uninitialised array for a result. It is the caller's `destination` if that fits, and otherwise new.
    pub fn for_result(destination: Option<&DeviceArray>, device: Device, scalar: Scalar, len: usize) -> Result<Self> {
        let fits = |array: &&DeviceArray| {
            (array.device(), array.scalar, array.len) == (device, scalar, len) && array.is_aligned() && !array.is_frozen
        };
        match destination.filter(fits) {
            Some(array) => array.acquire().map(|()| array.clone()),
            None => DeviceArray::new(device, scalar, len),
        }
    }

    /// Copies `array` to the device, as a read-only array.
    pub fn constant(device: Device, array: &Buffer) -> Result<DeviceArray> {
        let copy = DeviceArray::new(device, array.scalar(), array.len())?;
        copy.write(0, array.as_bytes())?;
        let last = array
            .len()
            .checked_sub(1)
            .map(|last| BufferMut::copy_of(array.slice(last..last + 1).as_bytes()))
            .transpose()?;
        Ok(DeviceArray { last: last.map(|bytes| bytes.freeze_as(array.scalar())), ..copy.freeze() })
    }

    /// An array over all of another library's `memory`. It need not be [aligned](DeviceArray::is_aligned).
    pub fn borrowing(memory: cuda::ForeignMemory, scalar: Scalar) -> DeviceArray {
        let len = memory.bytes() / scalar.bytes();
        let storage = DeviceStorage::Cuda(cuda::CudaAllocation::borrowing(memory)).into();
        DeviceArray { storage, scalar, len, last: None, is_frozen: false }
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(&*self.storage, DeviceStorage::Cuda(memory) if memory.is_borrowed())
    }

    /// Whether generated code can use the array where it lies.
    pub fn is_aligned(&self) -> bool {
        !self.is_borrowed() || self.address().is_multiple_of(ALIGNMENT)
    }

    /// Whether the two arrays are the same elements in the same memory.
    pub fn is_same_as(&self, other: &DeviceArray) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage) && self.len == other.len
    }

    /// The size of the allocation that the array keeps alive, which may be more than the array covers.
    pub fn allocated_bytes(&self) -> usize {
        match &*self.storage {
            DeviceStorage::Cuda(memory) => memory.bytes,
            DeviceStorage::Rocm(memory) => memory.bytes,
            DeviceStorage::Interpreted(_) => self.cells().bytes.len(),
        }
    }

    /// Makes the array safe for work on the current stream to use. The methods here that read or write it do so
    /// themselves, but whoever passes its [`address`](DeviceArray::address) to a kernel must call this first.
    pub fn acquire(&self) -> Result<()> {
        if let DeviceStorage::Cuda(memory) = &*self.storage { memory.acquire() } else { Ok(()) }
    }

    /// A copy in new memory.
    pub fn copied(&self) -> Result<DeviceArray> {
        Ok(DeviceArray { last: self.last.clone(), is_frozen: self.is_frozen, ..self.resized(self.len, false)? })
    }

    /// The array itself if it [is aligned](DeviceArray::is_aligned), and otherwise a copy.
    pub fn into_aligned(self) -> Result<DeviceArray> {
        if self.is_aligned() { Ok(self) } else { self.copied() }
    }

    /// An array with the same contents whose memory nothing else refers to, ready for use on the current stream. It is
    /// a copy only if it has to be.
    pub fn into_unique(self) -> Result<DeviceArray> {
        let is_unique = Arc::strong_count(&self.storage) == 1 && !self.is_borrowed();
        if is_unique { self.acquire().map(|()| self) } else { self.copied() }
    }

    /// Notes that the last element of this constant array is the index `last`.
    pub(super) fn note_last_index(&mut self, last: u64) -> Result<()> {
        if self.last.is_none() {
            self.last = Some(Buffer::from_vec(vec![last]).cast_wrapping(self.scalar)?);
        }
        Ok(())
    }

    pub(super) fn freeze(self) -> DeviceArray {
        DeviceArray { is_frozen: true, ..self }
    }

    fn check_writable(&self) -> Result<()> {
        if self.is_frozen {
            Err(Error::device("an array of a tensor cannot be written").because(Reason::Bug))
        } else {
            Ok(())
        }
    }

    pub fn device(&self) -> Device {
        match *self.storage {
            DeviceStorage::Cuda(_) => Device::Cuda,
            DeviceStorage::Rocm(_) => Device::Rocm,
            DeviceStorage::Interpreted(_) => Device::Interpreted,
        }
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

    /// The array's address on a real GPU. On the interpreted device, a number that only identifies the array.
    pub fn address(&self) -> u64 {
        match &*self.storage {
            DeviceStorage::Cuda(memory) => memory.address,
            DeviceStorage::Rocm(memory) => memory.address,
            DeviceStorage::Interpreted(_) => Arc::as_ptr(&self.storage).addr() as u64,
        }
    }

    /// Locks the memory of an array on the interpreted device. Panics if the array is on a real GPU.
    pub fn cells(&self) -> MutexGuard<'_, TrackedBytes> {
        let DeviceStorage::Interpreted(cells) = &*self.storage else { panic!("a GPU's memory cannot be reached") };
        cells.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A view of the first `len` elements, reinterpreted as `scalar`, which must have the same size as the array's
    /// type.
    pub fn prefix_as(&self, len: usize, scalar: Scalar) -> Result<DeviceArray> {
        if len > self.len || scalar.bytes() != self.scalar.bytes() {
            return Err(Error::device(format!(
                "the GPU made {} {} values, where {len} {scalar} were due",
                self.len, self.scalar
            ))
            .because(Reason::Bug));
        }
        let last = self.last.clone().filter(|_| (len, scalar) == (self.len, self.scalar));
        Ok(DeviceArray { storage: self.storage.clone(), scalar, len, last, is_frozen: self.is_frozen })
    }

    /// Copies `bytes` into the array, starting at the element with index `first`.
    pub fn write(&self, first: usize, bytes: &[u8]) -> Result<()> {
        self.check_writable()?;
        let start = first * self.scalar.bytes();
        let mut cells = match &*self.storage {
            DeviceStorage::Cuda(memory) => return memory.write(start, bytes),
            DeviceStorage::Rocm(memory) => return memory.write(start, bytes),
            DeviceStorage::Interpreted(_) => self.cells(),
        };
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
            DeviceStorage::Cuda(memory) => memory.read(start, &mut bytes)?,
            DeviceStorage::Rocm(memory) => memory.read(start, &mut bytes)?,
            DeviceStorage::Interpreted(_) => {
                bytes.copy_from_slice(&self.cells().bytes[start..range.end * self.scalar.bytes()])
            }
        }
        Ok(bytes.freeze_as(self.scalar))
    }

    /// Sets the first `count` elements to zero.
    pub fn clear(&self, count: usize) -> Result<()> {
        self.check_writable()?;
        match &*self.storage {
            DeviceStorage::Cuda(memory) => memory.clear(count * self.scalar.bytes()),
            DeviceStorage::Rocm(memory) => memory.clear(count * self.scalar.bytes()),
            DeviceStorage::Interpreted(_) => self.write(0, &fallible::zeros(count * self.scalar.bytes())?),
        }
    }

    /// Allocates an array of `len` elements, and copies into it as many of this array's elements as fit. Any further
    /// elements are zero if `zeroed`, and otherwise uninitialised.
    pub fn resized(&self, len: usize, zeroed: bool) -> Result<DeviceArray> {
        let resized = DeviceArray::new(self.device(), self.scalar, len)?;
        resized.clear(if zeroed { len } else { 0 })?;
        resized.copy_prefix_of(self, len.min(self.len)).map(|()| resized)
    }

    /// Overwrites the array with `source`, which must be another array of the same type and length on the same device.
    pub fn copy_from(&self, source: &DeviceArray) -> Result<()> {
        self.check_writable()?;
        if (self.device(), self.scalar, self.len) != (source.device(), source.scalar, source.len) {
            let [found, room] = [source, self].map(|array| format!("{} {} values", array.len, array.scalar));
            return Err(Error::arguments(format!("{found} do not fit an array of {room} on the GPU")));
        }
        self.copy_prefix_of(source, self.len)
    }

    fn copy_prefix_of(&self, source: &DeviceArray, count: usize) -> Result<()> {
        let bytes = count * self.scalar.bytes();
        let (mut to, from) = match (&*self.storage, &*source.storage) {
            (DeviceStorage::Cuda(to), DeviceStorage::Cuda(from)) => return to.copy_from(from, bytes),
            (DeviceStorage::Rocm(to), DeviceStorage::Rocm(from)) => return to.copy_from(from, bytes),
            _ => (self.cells(), source.cells()),
        };
        to.bytes[..bytes].copy_from_slice(&from.bytes[..bytes]);
        to.is_set[..bytes].copy_from_slice(&from.is_set[..bytes]);
        Ok(())
    }
}
