//! Detects floats that overflow or underflow in a regrouped step.
//!
//! The planner may regroup a product, which means multiplying in another order than written. An intermediate value can
//! then leave the range of floats although none would in the written order, and the call must be run again in that
//! order. The processor's sticky exception flags detect this at no cost to the loops. Each thread has its own flags, so
//! they are collected from every thread that runs a task.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::system::float_flags;
use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub struct RangeCheck {
    is_on: AtomicBool,
    has_left_the_range: AtomicBool,
}

impl RangeCheck {
    /// Starts the check, and clears the flags that earlier work has left on this thread.
    pub fn start(&self) {
        float_flags::take();
        self.is_on.store(true, Relaxed);
    }

    /// Stops the check, and fails if any float has overflowed or underflowed since it started.
    pub fn stop(&self) -> Result<()> {
        self.collect();
        self.is_on.store(false, Relaxed);
        let message = "a regrouped product has overflowed or underflowed";
        match self.has_left_the_range.load(Relaxed) {
            true => Err(Error::new(ErrorKind::Regrouped, message)),
            false => Ok(()),
        }
    }

    /// Records and clears the current thread's flags, if the check is on.
    pub(super) fn collect(&self) {
        if self.is_on.load(Relaxed) && float_flags::take() {
            self.has_left_the_range.store(true, Relaxed);
        }
    }

    /// Runs a parallel task under the check. The thread's flags are cleared first, since they come from unrelated work.
    pub(super) fn run_task(&self, task: impl FnOnce()) {
        if self.is_on.load(Relaxed) {
            float_flags::take();
        }
        task();
        self.collect();
    }
}
