//! A counter that a background thread advances while watched code is running. Generated code compares it with the value
//! that it last saw, which costs far less than a call, and checks for an interrupt only when the two differ.
//!
//! The thread ends after a second, so that an idle process has no such thread. It ticks once more as it ends, which
//! makes any code that is still running call [`read`] and so start a new thread. No lock is taken, so a `fork` is safe
//! at any time.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use super::HOOK_PERIOD;

const TICKS_PER_THREAD: u32 = 20;

pub static TICKS: AtomicU64 = AtomicU64::new(0);

static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static WATCH_FOR_FORKS: Once = Once::new();

/// The current count. If this thread is watched, this also makes sure that the ticker is running.
pub fn read() -> u64 {
    let ticks = TICKS.load(SeqCst);
    if super::is_watched() && !IS_RUNNING.load(SeqCst) && !IS_RUNNING.swap(true, SeqCst) {
        WATCH_FOR_FORKS.call_once(|| crate::system::host::after_each_fork(mark_stopped));
        // If no thread can be started, the work simply cannot be interrupted.
        if thread::Builder::new().name("sparsec-ticker".into()).spawn(run_ticker).is_err() {
            IS_RUNNING.store(false, SeqCst);
        }
    }
    ticks
}

fn run_ticker() {
    for _ in 0..TICKS_PER_THREAD {
        thread::sleep(HOOK_PERIOD / 2);
        TICKS.fetch_add(1, SeqCst);
    }
    mark_stopped();
}

/// Records that the ticker's thread has ended, or was lost in a `fork`, and ticks so that running code restarts it.
extern "C" fn mark_stopped() {
    IS_RUNNING.store(false, SeqCst);
    TICKS.fetch_add(1, SeqCst);
}
