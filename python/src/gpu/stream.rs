//! A library's stream, as the Python package passes it.

use std::sync::Arc;

use pyo3::prelude::*;
use sparsec::unstable::gpu::{self, ForeignOwner, MemoryReuse, Stream};

use crate::detach::detached;

/// In Python, the pair of a stream's handle and an object that keeps the stream alive, or `None` if it needs none. A
/// library that does not show its streams passes `None` for the pair, and is served on the default stream.
#[derive(Clone)]
pub struct LibraryStream {
    pub stream: Stream,
    /// How the library reuses memory that it has freed.
    pub reuse: MemoryReuse,
}

impl<'py> FromPyObject<'_, 'py> for LibraryStream {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<LibraryStream> {
        let Some((handle, owner)) = object.extract::<Option<(usize, Option<Py<PyAny>>)>>()? else {
            return Ok(LibraryStream { stream: Stream::default(), reuse: MemoryReuse::AtOnce });
        };
        // SAFETY: the Python package passes only a library's stream on the first GPU, with whatever keeps it alive.
        let stream = unsafe { Stream::foreign(handle, owner.map(|owner| Arc::new(owner) as ForeignOwner)) };
        Ok(LibraryStream { stream, reuse: MemoryReuse::InStreamOrder })
    }
}

/// Runs `work` on `stream`, with the GIL released.
pub fn detached_on<T: Send>(
    py: Python,
    stream: &Stream,
    work: impl FnOnce() -> sparsec::Result<T> + Send,
) -> PyResult<T> {
    detached(py, || gpu::on_stream(stream, work))
}
