//! Runs work with the GIL released, while keeping Ctrl-C and `fork` safe.
//!
//! **Signals.** Python runs signal handlers only on its main thread, with the GIL held. So long work on that thread
//! takes the GIL now and then to run the handlers, and stops if one raises an exception.
//!
//! **Forks.** Work takes Rust locks, which would stay locked for ever in a child process. So a `fork` waits until all
//! work has ended. The forking thread holds the GIL, so no new work can start meanwhile.
//!
//! Together these could deadlock: the fork holds the GIL and waits for work that needs the GIL to check for signals. A
//! reentrant *fork lock* prevents that. A fork takes it first, and waits for it with the GIL released. Work checks for
//! signals only if it can take the lock, and then holds the lock until it ends.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCFunction};

use crate::error::to_exception;

/// How long a waiting fork sleeps between checks.
const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// How many pieces of work are running without the GIL. A fork waits for this to reach 0.
static RUNNING_COUNT: AtomicUsize = AtomicUsize::new(0);

/// The fork lock. It is held either by a thread that is forking, or by work that checks for signals.
static IS_FORK_LOCKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// How many times this thread has taken the fork lock. The lock is reentrant because a signal handler, which runs
    /// with it held, may fork or start more work.
    static FORK_LOCK_DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Caches whether this is Python's main thread. `None` until that is first asked.
    static IS_MAIN_THREAD: Cell<Option<bool>> = const { Cell::new(None) };
}

fn try_take_fork_lock() -> bool {
    let is_acquired = FORK_LOCK_DEPTH.get() > 0 || !IS_FORK_LOCKED.swap(true, Ordering::Acquire);
    FORK_LOCK_DEPTH.set(FORK_LOCK_DEPTH.get() + usize::from(is_acquired));
    is_acquired
}

fn release_fork_lock() {
    if FORK_LOCK_DEPTH.replace(FORK_LOCK_DEPTH.get().saturating_sub(1)) == 1 {
        IS_FORK_LOCKED.store(false, Ordering::Release);
    }
}

fn is_main_thread(py: Python) -> PyResult<bool> {
    if IS_MAIN_THREAD.get().is_none() {
        let threading = py.import("threading")?;
        let main = threading.call_method0("main_thread")?.getattr("ident")?;
        IS_MAIN_THREAD.set(Some(main.eq(threading.call_method0("get_ident")?)?));
    }
    Ok(IS_MAIN_THREAD.get() == Some(true))
}

/// One piece of work that runs without the GIL. It is counted in [`RUNNING_COUNT`] until it is dropped.
struct DetachedWork {
    holds_fork_lock: bool,
    /// The exception that a signal handler has raised, if any.
    raised: Option<PyErr>,
}

impl DetachedWork {
    fn start(_has_the_gil: Python) -> DetachedWork {
        RUNNING_COUNT.fetch_add(1, Ordering::Relaxed);
        DetachedWork { holds_fork_lock: false, raised: None }
    }

    /// Runs the handlers of any pending signals, and returns whether one has raised an exception.
    fn is_interrupted(&mut self) -> bool {
        self.holds_fork_lock = self.holds_fork_lock || try_take_fork_lock();
        if self.holds_fork_lock {
            // Leave the count while waiting for the GIL and running handlers. Otherwise a handler that forks would wait
            // for the work that called it, and so would C code that forks with the GIL but without the fork lock.
            RUNNING_COUNT.fetch_sub(1, Ordering::Release);
            self.raised = Python::attach(|py| {
                let outcome = py.check_signals();
                RUNNING_COUNT.fetch_add(1, Ordering::Relaxed);
                outcome.err()
            });
        }
        self.raised.is_some()
    }
}

impl Drop for DetachedWork {
    fn drop(&mut self) {
        RUNNING_COUNT.fetch_sub(1, Ordering::Release);
        if self.holds_fork_lock {
            release_fork_lock();
        }
    }
}

/// Runs `work` with the GIL released. On the main thread, an exception from a signal handler interrupts it.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> sparsec::Result<T> + Send) -> PyResult<T> {
    let (is_main, running) = (is_main_thread(py)?, DetachedWork::start(py));
    let (outcome, raised) = py.detach(|| {
        let mut running = running;
        let outcome = if is_main { sparsec::interruptible(|| running.is_interrupted(), work) } else { work() };
        (outcome, running.raised.take())
    });
    raised.map_or_else(|| outcome.map_err(to_exception), Err)
}

/// Registers the hooks that make a `fork` take the fork lock, and wait for all detached work to end.
pub fn make_forks_wait(py: Python) -> PyResult<()> {
    #[cfg(unix)]
    {
        extern "C" fn wait() {
            while RUNNING_COUNT.load(Ordering::Acquire) > 0 {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        // SAFETY: the handler is a safe function, and Python never unloads a module. Detached work cannot end up
        // waiting for itself here, because it starts programs only with `posix_spawn`, which runs no fork handlers.
        unsafe { libc::pthread_atfork(Some(wait), None, None) };

        let hook = |run: fn(Python)| PyCFunction::new_closure(py, None, None, move |arguments, _| run(arguments.py()));
        let before = hook(|py| {
            while !try_take_fork_lock() {
                py.detach(|| std::thread::sleep(POLL_INTERVAL));
            }
        })?;
        let in_child = hook(|_| {
            IS_MAIN_THREAD.set(Some(true));
            release_fork_lock();
        })?;
        let hooks =
            [("before", before), ("after_in_parent", hook(|_| release_fork_lock())?), ("after_in_child", in_child)];
        py.import("os")?.call_method("register_at_fork", (), Some(&hooks.into_py_dict(py)?))?;
    }
    Ok(())
}
