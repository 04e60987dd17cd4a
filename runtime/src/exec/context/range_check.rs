//! Checking a regrouped step for floats that overflow or underflow, on every thread that runs it.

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
    pub fn start(&self) {
        float_flags::take();
        self.is_on.store(true, Relaxed);
    }

    /// Fails if any float has left its range since the start.
    pub fn stop(&self) -> Result<()> {
        self.collect();
        self.is_on.store(false, Relaxed);
        let message = "a regrouped product has overflowed or underflowed";
        match self.has_left_the_range.load(Relaxed) {
            true => Err(Error::new(ErrorKind::Regrouped, message)),
            false => Ok(()),
        }
    }

    /// Takes in the flags of the present thread.
    pub(super) fn collect(&self) {
        if self.is_on.load(Relaxed) && float_flags::take() {
            self.has_left_the_range.store(true, Relaxed);
        }
    }

    /// Runs a task, on a thread whose flags are from other work.
    pub(super) fn over(&self, task: impl FnOnce()) {
        if self.is_on.load(Relaxed) {
            float_flags::take();
        }
        task();
        self.collect();
    }
}
