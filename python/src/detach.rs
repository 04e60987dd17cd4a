//! Work that is done without the GIL, and how signals and forks meet it.
//!
//! Python runs signal handlers only on its main thread. Long work there takes the GIL now and then to let it, and stops if a
//! handler raises.
//!
//! Work takes locks, which a child process would find held for ever. So a `fork` waits for it to end. The thread that
//! forks holds the GIL, so no more can start meanwhile. But nor can the main thread then take the GIL, so the two take turns.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCFunction};

use crate::error::raise;

const PAUSE: Duration = Duration::from_micros(100);

static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Whether a thread has the turn: for work that looks for signals, until that ends, or for a fork.
static IS_TURN_TAKEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// How many times over this thread has the turn. A signal's handler may fork, or start more work.
    static TURNS: Cell<usize> = const { Cell::new(0) };
    static IS_MAIN: Cell<Option<bool>> = const { Cell::new(None) };
}

fn try_to_take_turn() -> bool {
    let has_it = TURNS.get() > 0 || !IS_TURN_TAKEN.swap(true, Ordering::Acquire);
    TURNS.set(TURNS.get() + usize::from(has_it));
    has_it
}

fn end_turn() {
    if TURNS.replace(TURNS.get().saturating_sub(1)) == 1 {
        IS_TURN_TAKEN.store(false, Ordering::Release);
    }
}

fn is_main_thread(py: Python) -> PyResult<bool> {
    if IS_MAIN.get().is_none() {
        let threading = py.import("threading")?;
        let main = threading.call_method0("main_thread")?.getattr("ident")?;
        IS_MAIN.set(Some(main.eq(threading.call_method0("get_ident")?)?));
    }
    Ok(IS_MAIN.get() == Some(true))
}

/// One piece of work, which is counted in `RUNNING`.
struct Running {
    has_turn: bool,
    /// What a signal's handler has raised.
    raised: Option<PyErr>,
}

impl Running {
    fn start(_has_the_gil: Python) -> Running {
        RUNNING.fetch_add(1, Ordering::Relaxed);
        Running { has_turn: false, raised: None }
    }

    /// Runs the handlers of any signals that have come, and says whether one has raised.
    fn is_interrupted(&mut self) -> bool {
        self.has_turn = self.has_turn || try_to_take_turn();
        if self.has_turn {
            // A handler that forks must not wait for the work that it is inside. Nor may C code that forks with no turn.
            RUNNING.fetch_sub(1, Ordering::Release);
            self.raised = Python::attach(|py| {
                let outcome = py.check_signals();
                RUNNING.fetch_add(1, Ordering::Relaxed);
                outcome.err()
            });
        }
        self.raised.is_some()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Ordering::Release);
        if self.has_turn {
            end_turn();
        }
    }
}

pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> sparsec::Result<T> + Send) -> PyResult<T> {
    let (is_main, running) = (is_main_thread(py)?, Running::start(py));
    let (outcome, raised) = py.detach(|| {
        let mut running = running;
        let outcome = if is_main { sparsec::interruptible(|| running.is_interrupted(), work) } else { work() };
        (outcome, running.raised.take())
    });
    raised.map_or_else(|| outcome.map_err(raise), Err)
}

pub fn make_forks_wait(py: Python) -> PyResult<()> {
    #[cfg(unix)]
    {
        extern "C" fn wait() {
            while RUNNING.load(Ordering::Acquire) > 0 {
                std::thread::sleep(PAUSE);
            }
        }
        // SAFETY: the handler is a safe function, and Python never unloads a module. The work itself starts programs only
        // by `posix_spawn`, which calls no handler.
        unsafe { libc::pthread_atfork(Some(wait), None, None) };

        let hook = |run: fn(Python)| PyCFunction::new_closure(py, None, None, move |arguments, _| run(arguments.py()));
        let before = hook(|py| {
            while !try_to_take_turn() {
                py.detach(|| std::thread::sleep(PAUSE));
            }
        })?;
        let in_child = hook(|_| {
            IS_MAIN.set(Some(true));
            end_turn();
        })?;
        let hooks = [("before", before), ("after_in_parent", hook(|_| end_turn())?), ("after_in_child", in_child)];
        py.import("os")?.call_method("register_at_fork", (), Some(&hooks.into_py_dict(py)?))?;
    }
    Ok(())
}
