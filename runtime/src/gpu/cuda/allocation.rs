//! Memory on the GPU, either from sparsec's pool or borrowed from another library, and the order of its uses.
//!
//! Each allocation has a *home* stream, on which its contents are written and on which it is freed. Another stream
//! waits for the home stream before its first use, and the home stream waits for each such stream before the free. So
//! a program with one stream needs no events.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{DriverError, result};

use super::stream::{ForeignOwner, Stream};
use super::{CudaDevice, failed_to, retired};
use crate::Result;

/// A copy to the GPU of at most this many bytes does not wait for the stream.
const MAX_STAGED_BYTES: usize = 64 << 10;

/// How a library that lends memory decides when the memory can be used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryReuse {
    /// Only work on the home stream reuses it, as in the allocators of PyTorch and CuPy. The owner can then be dropped
    /// while work on that stream is still to run.
    InStreamOrder,
    /// Any stream may reuse it as soon as the owner has been dropped.
    AtOnce,
}

/// A range of the GPU's memory that another library owns.
#[derive(Clone)]
pub struct ForeignMemory {
    address: u64,
    bytes: usize,
    home: Stream,
    owner: ForeignOwner,
    reuse: MemoryReuse,
}

impl ForeignMemory {
    /// # Safety
    ///
    /// - The range must be memory of the first GPU, which stays allocated while `owner` lives, and is reused afterwards
    ///   only as `reuse` says.
    /// - Work that is queued on `home` from now on must see the contents.
    /// - The memory, and every tensor that shares it, may be used only inside [`on_stream`].
    /// - No other work may write the memory between the first and the last use, or read it if it receives a result.
    pub unsafe fn new(address: u64, bytes: usize, home: Stream, owner: ForeignOwner, reuse: MemoryReuse) -> Self {
        ForeignMemory { address, bytes, home, owner, reuse }
    }

    pub(in crate::gpu) fn bytes(&self) -> usize {
        self.bytes
    }
}

thread_local! {
    /// The borrowed memory that this thread's present [`on_stream`] has used, and whose library does not know to wait
    /// for that use.
    static IN_USE: RefCell<Vec<ForeignMemory>> = RefCell::default();
}

/// Runs `work`, and queues on `stream` all that it gives the GPU to do. Later work on the home stream of borrowed
/// memory runs after that use.
///
/// If `work` uses memory that is reused [`MemoryReuse::AtOnce`], this waits for the stream. Keeping the owner instead
/// would keep JAX from donating the array to its next call.
pub fn on_stream<T>(stream: &Stream, work: impl FnOnce() -> T) -> Result<T> {
    stream.require_no_capture()?;
    let (outer, outcome) = (IN_USE.take(), stream.as_current(work));
    let used = IN_USE.replace(outer);
    let ordered = match used.iter().any(|memory| memory.reuse == MemoryReuse::AtOnce) {
        true => stream.synchronize(),
        false => used.iter().try_for_each(|memory| memory.home.wait_for(stream)),
    };
    if ordered.is_err() {
        used.into_iter().for_each(|memory| retired::retire(memory.owner, memory.bytes));
    }
    ordered.and_then(|()| retired::release_if_full()).map(|()| outcome)
}

enum AllocationSource {
    /// `visitors` are the other streams that have used the memory.
    Pool {
        home: Stream,
        visitors: Mutex<Vec<Stream>>,
    },
    Borrowed(ForeignMemory),
}

/// An allocation in the GPU's memory. Each method queues its work on the current stream, and panics on a range that
/// lies outside the allocation.
pub(in crate::gpu) struct CudaAllocation {
    pub address: u64,
    pub bytes: usize,
    source: AllocationSource,
}

impl CudaAllocation {
    pub fn new(bytes: usize) -> Result<CudaAllocation> {
        let (gpu, home, mut address) = (CudaDevice::get()?, Stream::current(), 0);
        // SAFETY: a context is current, and the pool and the stream belong to it. At least one byte is asked for, since
        // the driver gives no address for zero.
        let mut allocate = || unsafe { sys::cuMemAllocFromPoolAsync(&mut address, bytes.max(1), gpu.pool, home.raw()) };
        let status = match allocate() {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => retired::release().map(|()| allocate())?,
            status => status,
        };
        status.result().map_err(|error| failed_to(&format!("allocate {bytes} bytes"))(error))?;
        Ok(CudaAllocation { address, bytes, source: AllocationSource::Pool { home, visitors: Mutex::default() } })
    }

    pub fn borrowing(memory: ForeignMemory) -> CudaAllocation {
        CudaAllocation { address: memory.address, bytes: memory.bytes, source: AllocationSource::Borrowed(memory) }
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(self.source, AllocationSource::Borrowed(_))
    }

    /// Makes the memory safe for work on the current stream to use.
    pub fn acquire(&self) -> Result<()> {
        let current = Stream::current();
        match &self.source {
            AllocationSource::Pool { home, .. } if *home == current => {}
            AllocationSource::Pool { home, visitors } => {
                let mut visitors = visitors.lock().unwrap_or_else(PoisonError::into_inner);
                if !visitors.contains(&current) {
                    current.wait_for(home)?;
                    visitors.push(current);
                }
            }
            AllocationSource::Borrowed(memory) => {
                let is_in_order = memory.home == current && memory.reuse == MemoryReuse::InStreamOrder;
                let is_same = |used: &ForeignMemory| Arc::ptr_eq(&used.owner, &memory.owner);
                if !is_in_order && !IN_USE.with_borrow(|in_use| in_use.iter().any(is_same)) {
                    current.wait_for(&memory.home)?;
                    IN_USE.with_borrow_mut(|in_use| in_use.push(memory.clone()));
                }
            }
        }
        Ok(())
    }

    /// Checks that the `count` bytes at offset `start` are in range, and runs `call` on their address and the current
    /// stream, with the context current. It skips the call if `count` is 0.
    fn with_range(
        &self,
        start: usize,
        count: usize,
        task: &str,
        call: impl FnOnce(u64, sys::CUstream) -> std::result::Result<(), DriverError>,
    ) -> Result<()> {
        assert!(start.checked_add(count).is_some_and(|end| end <= self.bytes), "the bytes are out of range");
        if count == 0 {
            return Ok(());
        }
        let current = CudaDevice::get()?;
        self.acquire()?;
        call(self.address + start as u64, current.stream()).map_err(failed_to(task))
    }

    pub fn write(&self, start: usize, bytes: &[u8]) -> Result<()> {
        let staged = (1..=MAX_STAGED_BYTES).contains(&bytes.len()).then(|| Arc::new(bytes.to_vec()));
        // SAFETY: the range is checked. The source outlives the copy, since it is either retired or waited for.
        self.with_range(start, bytes.len(), "take data", |to, stream| unsafe {
            match &staged {
                Some(staged) => result::memcpy_htod_async(to, staged, stream),
                None => result::memcpy_htod_async(to, bytes, stream).and_then(|()| result::stream::synchronize(stream)),
            }
        })?;
        staged.map_or(Ok(()), |staged| {
            retired::retire(staged, 0);
            retired::release_if_full()
        })
    }

    /// Copies bytes to the host. This waits for the stream's earlier kernels, and so also reports their failures.
    pub fn read(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the range is checked, and the driver has written the bytes once the stream is idle.
        self.with_range(start, bytes.len(), "run a kernel, or to return its data", |from, stream| unsafe {
            result::memcpy_dtoh_async(bytes, from, stream).and_then(|()| result::stream::synchronize(stream))
        })
    }

    pub fn clear(&self, count: usize) -> Result<()> {
        // SAFETY: the range is checked.
        self.with_range(0, count, "clear memory", |to, stream| unsafe { result::memset_d8_async(to, 0, count, stream) })
    }

    pub fn copy_from(&self, source: &CudaAllocation, count: usize) -> Result<()> {
        assert!(count <= source.bytes, "the bytes are out of range");
        source.acquire()?;
        // SAFETY: both ranges are checked.
        self.with_range(0, count, "copy memory", |to, stream| unsafe {
            result::memcpy_dtod_async(to, source.address, count, stream)
        })
    }
}

impl Drop for CudaAllocation {
    fn drop(&mut self) {
        // If the streams cannot be ordered, the GPU has failed, and leaking the memory is the safe choice.
        if let AllocationSource::Pool { home, visitors } = &mut self.source
            && let Ok(_current) = CudaDevice::get()
            && let visitors = visitors.get_mut().unwrap_or_else(PoisonError::into_inner)
            && visitors.iter().all(|visitor| home.wait_for(visitor).is_ok())
        {
            // SAFETY: `self` owns the allocation, and the home stream frees it only after every use that was queued.
            _ = unsafe { result::free_async(self.address, home.raw()) };
        }
    }
}
