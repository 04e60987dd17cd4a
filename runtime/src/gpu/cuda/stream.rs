//! Streams, the GPU's queues of work. Work on one stream runs in order, and work on two is ordered only where one has
//! been told to wait for the other.

use std::cell::RefCell;
use std::ptr::without_provenance_mut;
use std::sync::Arc;

use cudarc::driver::{result, sys};

use super::{CudaDevice, failed_to};
use crate::{Error, Result};

/// An object of another library, which keeps one of its streams or arrays alive. Any thread may drop it.
pub type ForeignOwner = Arc<dyn Send + Sync>;

/// A stream of the GPU's primary context. `Stream::default()` is the default stream.
#[derive(Clone, Default)]
pub struct Stream {
    handle: usize,
    /// Memory is freed on the stream that allocated it, so that stream must outlive the memory.
    _owner: Option<ForeignOwner>,
}

thread_local! {
    static CURRENT: RefCell<Stream> = RefCell::default();
}

impl PartialEq for Stream {
    fn eq(&self, other: &Stream) -> bool {
        self.handle == other.handle
    }
}

impl Stream {
    /// Another library's stream.
    ///
    /// The handles 0, 1 and 2 all give the default stream. 2 is the per-thread default stream, which another thread
    /// could not name, and which the default stream waits for and is waited for by.
    ///
    /// # Safety
    ///
    /// Any other `handle` must be a `CUstream` of the first GPU's primary context, and stay valid while `owner` lives,
    /// or for ever if there is no owner.
    pub unsafe fn foreign(handle: usize, owner: Option<ForeignOwner>) -> Stream {
        if handle <= 2 { Stream::default() } else { Stream { handle, _owner: owner } }
    }

    /// The stream on which this thread's work is queued.
    pub fn current() -> Stream {
        CURRENT.try_with(|current| current.borrow().clone()).unwrap_or_default()
    }

    /// Runs `work` with this as the thread's current stream.
    pub(super) fn as_current<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Stream);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(std::mem::take(&mut self.0));
            }
        }
        let _restore = Restore(CURRENT.replace(self.clone()));
        work()
    }

    pub(super) fn raw(&self) -> sys::CUstream {
        without_provenance_mut(self.handle)
    }

    /// Fails if the stream is recording a CUDA graph. A replay would use memory that sparsec has freed since.
    pub(super) fn require_no_capture(&self) -> Result<()> {
        // The default stream cannot be captured.
        if self.handle == 0 {
            return Ok(());
        }
        let _current = CudaDevice::get()?;
        // SAFETY: the stream is valid.
        match unsafe { result::stream::is_capturing(self.raw()) }.map_err(failed_to("inspect a stream"))? {
            sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE => Ok(()),
            _ => {
                Err(Error::device("a call of sparsec cannot be captured in a CUDA graph; make it outside the capture"))
            }
        }
    }

    /// Waits until the stream's work is done.
    pub(super) fn synchronize(&self) -> Result<()> {
        let _current = CudaDevice::get()?;
        // SAFETY: the stream is valid.
        unsafe { result::stream::synchronize(self.raw()) }.map_err(failed_to("run a kernel"))
    }

    /// Makes this stream's later work wait for the work that is on `other` now. The host does not wait.
    pub fn wait_for(&self, other: &Stream) -> Result<()> {
        if self == other {
            return Ok(());
        }
        let (_current, failed) = (CudaDevice::get()?, failed_to("order two streams"));
        let event = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).map_err(&failed)?;
        // SAFETY: both streams and the event are valid. The driver keeps a destroyed event until it has happened.
        unsafe {
            let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
            let waited = result::event::record(event, other.raw())
                .and_then(|()| result::stream::wait_event(self.raw(), event, flags));
            waited.and(result::event::destroy(event)).map_err(failed)
        }
    }
}
