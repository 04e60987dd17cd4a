//! Refuses memory that the process cannot have.
//!
//! The system promises more than it can give, and kills a process that touches too much of it. So a large request is
//! first compared with what is free, and with the process's control groups, which the allocator knows nothing of.

mod cgroup;

use std::fs::read_to_string;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::allocation::insist;
use crate::Result;

/// Asking the system takes about a hundred microseconds, which is little beside touching this much memory.
pub const LARGE: usize = 32 << 20;

/// The bytes of all large allocations. The system counts them only as they are touched.
static PROMISED: AtomicUsize = AtomicUsize::new(0);

/// Smaller blocks of at least this size are counted together, and the system is asked each time that they add up to `LARGE`.
const COUNTED_FROM: usize = 64 << 10;
static IN_SMALLER_BLOCKS: AtomicUsize = AtomicUsize::new(0);

static BUDGET: AtomicUsize = AtomicUsize::new(usize::MAX);

/// From now on, refuses arrays that would take the process past this many bytes. `None` leaves only the machine's limit.
pub fn set_max_memory(bytes: Option<usize>) {
    BUDGET.store(bytes.unwrap_or(usize::MAX), Ordering::Relaxed);
}

pub fn budget() -> Option<usize> {
    Some(BUDGET.load(Ordering::Relaxed)).filter(|&bytes| bytes < usize::MAX)
}

/// A limit, and what is left of it, in bytes.
#[derive(Clone, Copy)]
struct Room {
    total: u64,
    free: u64,
}

impl Room {
    const UNLIMITED: Room = Room { total: u64::MAX, free: u64::MAX };

    fn new(total: u64, used: u64) -> Room {
        Room { total, free: total.saturating_sub(used) }
    }

    fn min(self, other: Room) -> Room {
        Room { total: self.total.min(other.total), free: self.free.min(other.free) }
    }

    fn plus(self, other: Room) -> Room {
        Room { total: self.total.saturating_add(other.total), free: self.free.saturating_add(other.free) }
    }
}

/// What the machine has, as far as the process's control groups let it.
fn of_the_machine(system: &mut System) -> Room {
    // Where these files are missing there are no groups. A process can be moved to another, so that is read each time.
    static MOUNTS: LazyLock<Vec<cgroup::Mount>> = LazyLock::new(|| {
        cgroup::mounts(&String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo").unwrap_or_default()))
    });
    let membership = read_to_string("/proc/self/cgroup").unwrap_or_default();
    system.refresh_memory();
    let memory = match system.total_memory() {
        0 => Room::UNLIMITED,
        total => Room { total, free: system.available_memory() },
    };
    cgroup::room(&membership, &MOUNTS, memory, Room { total: system.total_swap(), free: system.free_swap() })
}

fn resident(system: &mut System) -> Option<u64> {
    let process = sysinfo::get_current_pid().ok()?;
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, memory);
    Some(system.process(process)?.memory())
}

/// Whether a block of `old` bytes, or none, can become one of `new` bytes.
pub fn allows(old: usize, new: usize) -> bool {
    let (more, held) = (new.saturating_sub(old), IN_SMALLER_BLOCKS.load(Ordering::Relaxed));
    if new < COUNTED_FROM || (new < LARGE && held % LARGE + more < LARGE) {
        return true;
    }
    let mut system = System::new();
    let budget = budget().map(|bytes| Room::new(bytes as u64, resident(&mut system).unwrap_or(0)));
    let limits = crate::system::host::memory_limits().map(|(limit, used)| Room::new(limit, used));
    let Room { total, free } = limits.chain(budget).fold(of_the_machine(&mut system), Room::min);
    more as u64 <= free && more.saturating_add(PROMISED.load(Ordering::Relaxed)) as u64 <= total
}

/// Fails as a request for this many bytes would, but takes none.
pub fn check_room_for(bytes: usize) -> Result<()> {
    insist(bytes, || allows(0, bytes).then_some(()))
}

/// Notes that a block of `old` bytes has become one of `new` bytes. Either may be 0.
pub fn record(old: usize, new: usize) {
    for (count, sizes) in [(&IN_SMALLER_BLOCKS, COUNTED_FROM..LARGE), (&PROMISED, LARGE..usize::MAX)] {
        let [old, new] = [old, new].map(|bytes| if sizes.contains(&bytes) { bytes } else { 0 });
        if old != new {
            count.fetch_add(new.wrapping_sub(old), Ordering::Relaxed);
        }
    }
}
