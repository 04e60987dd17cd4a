//! A count that rises while watched code is running. Generated code compares it with the one that it last saw, and checks
//! for an interrupt only when they differ.
//!
//! The thread that counts ends after a second, so an idle process has none. Its last tick brings any code that is still
//! running to start another. It takes no lock, so a `fork` can come at any time.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use super::PERIOD;

const TICKS_PER_THREAD: u32 = 20;

pub static TICKS: AtomicU64 = AtomicU64::new(0);

static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static WATCH_FOR_FORKS: Once = Once::new();

/// The count now. If this thread is watched, it is going to change.
pub fn read() -> u64 {
    let ticks = TICKS.load(SeqCst);
    if super::is_watched() && !IS_RUNNING.load(SeqCst) && !IS_RUNNING.swap(true, SeqCst) {
        WATCH_FOR_FORKS.call_once(|| crate::system::host::after_each_fork(note_end));
        // With no thread to spare, the work runs to its end.
        if thread::Builder::new().name("sparsec-ticker".into()).spawn(count).is_err() {
            IS_RUNNING.store(false, SeqCst);
        }
    }
    ticks
}

fn count() {
    for _ in 0..TICKS_PER_THREAD {
        thread::sleep(PERIOD / 2);
        TICKS.fetch_add(1, SeqCst);
    }
    note_end();
}

extern "C" fn note_end() {
    IS_RUNNING.store(false, SeqCst);
    TICKS.fetch_add(1, SeqCst);
}
