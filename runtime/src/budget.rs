//! Refuses memory that the machine does not have.
//!
//! The system promises more than it can give, and kills a process that touches too much of it. So a large request is
//! first compared with what is free, and with the process's control group, which the allocator knows nothing of.

use std::sync::atomic::{AtomicUsize, Ordering};

use sysinfo::System;

/// Asking the system takes tens of microseconds, which is nothing beside touching this much memory.
const LARGE: usize = 32 << 20;

/// The bytes of all large allocations. The system counts them only as they are touched.
static PROMISED: AtomicUsize = AtomicUsize::new(0);

/// Whether a block of `old` bytes, or none, can become one of `new` bytes.
pub fn allows(old: usize, new: usize) -> bool {
    if new < LARGE {
        return true;
    }
    let mut system = System::new();
    system.refresh_memory();
    let (mut total, mut free) =
        (system.total_memory() + system.total_swap(), system.available_memory() + system.free_swap());
    if let Some(group) = system.cgroup_limits() {
        total = total.min(group.total_memory + group.free_swap);
        free = free.min(total.saturating_sub(group.rss));
    }
    let more = new.saturating_sub(old) as u64;
    total == 0 || (more <= free && more.saturating_add(PROMISED.load(Ordering::Relaxed) as u64) <= total)
}

/// Notes that a block of `old` bytes has become one of `new` bytes. Either may be 0.
pub fn record(old: usize, new: usize) {
    let [old, new] = [old, new].map(|bytes| if bytes < LARGE { 0 } else { bytes });
    if old != new {
        PROMISED.fetch_add(new.wrapping_sub(old), Ordering::Relaxed);
    }
}
