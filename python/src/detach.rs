//! Work that is done without the GIL.
//!
//! Such work takes locks, which a child process would find held for ever. So a `fork` waits for it to end. The thread that
//! forks holds the GIL, so no more can start meanwhile.

use std::sync::atomic::{AtomicUsize, Ordering};

use pyo3::prelude::*;

use crate::error::raise;

static RUNNING: AtomicUsize = AtomicUsize::new(0);

struct Running;

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Ordering::Release);
    }
}

pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> sparsec::Result<T> + Send) -> PyResult<T> {
    RUNNING.fetch_add(1, Ordering::Relaxed);
    let running = Running;
    let outcome = py.detach(|| {
        let _running = running;
        work()
    });
    outcome.map_err(raise)
}

pub fn make_forks_wait() {
    #[cfg(unix)]
    {
        extern "C" fn wait() {
            while RUNNING.load(Ordering::Acquire) > 0 {
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
        }
        // SAFETY: the handler is a safe function, and Python never unloads a module. The work itself starts programs only
        // by `posix_spawn`, which calls no handler.
        unsafe { libc::pthread_atfork(Some(wait), None, None) };
    }
}
