//! Refuses memory that the process cannot really have.
//!
//! The system overcommits: it grants more memory than it has, and kills a process that touches too much of it. So a
//! large request is first compared with the free memory, the process's control groups, `ulimit`, and any budget that
//! the user has set.

mod cgroup;

use std::fs::read_to_string;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::Error;
use crate::system::host;

/// Every request of at least this size is checked. Asking the system takes about a hundred microseconds, which is
/// little beside touching this much memory.
pub const LARGE_BYTES: usize = 32 << 20;

/// The total size of the live large blocks. It is tracked here because the system counts a page only once it is
/// touched.
static BYTES_IN_LARGE_BLOCKS: AtomicUsize = AtomicUsize::new(0);

/// Blocks from this size up to `LARGE_BYTES` are counted together, and the system is asked each time that their total
/// passes a multiple of `LARGE_BYTES`. Smaller blocks are never checked.
const MEDIUM_BYTES: usize = 64 << 10;
static BYTES_IN_MEDIUM_BLOCKS: AtomicUsize = AtomicUsize::new(0);

/// The limit in bytes from [`set_max_memory`], or `usize::MAX` for none.
static BUDGET: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Makes later allocations fail if they would take the process past this many bytes. `None` leaves only the machine's
/// limits.
pub fn set_max_memory(bytes: Option<usize>) {
    BUDGET.store(bytes.unwrap_or(usize::MAX), Ordering::Relaxed);
}

pub fn budget() -> Option<usize> {
    Some(BUDGET.load(Ordering::Relaxed)).filter(|&bytes| bytes < usize::MAX)
}

/// A limit on memory, and how much of it is still free, in bytes.
#[derive(Clone, Copy)]
struct MemoryLimit {
    total: u64,
    free: u64,
}

impl MemoryLimit {
    const UNLIMITED: MemoryLimit = MemoryLimit { total: u64::MAX, free: u64::MAX };

    fn new(total: u64, used: u64) -> MemoryLimit {
        MemoryLimit { total, free: total.saturating_sub(used) }
    }

    fn min(self, other: MemoryLimit) -> MemoryLimit {
        MemoryLimit { total: self.total.min(other.total), free: self.free.min(other.free) }
    }

    fn plus(self, other: MemoryLimit) -> MemoryLimit {
        MemoryLimit { total: self.total.saturating_add(other.total), free: self.free.saturating_add(other.free) }
    }
}

/// The machine's memory and swap, as far as the process's control groups let it use them.
fn machine_limit(system: &mut System) -> MemoryLimit {
    // If these files are missing, there are no control groups. The mounts are read once, but the membership each time,
    // because a process can be moved to another group.
    static MOUNTS: LazyLock<Vec<cgroup::Mount>> = LazyLock::new(|| {
        cgroup::mounts(&String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo").unwrap_or_default()))
    });
    let membership = read_to_string("/proc/self/cgroup").unwrap_or_default();
    system.refresh_memory();
    let memory = match system.total_memory() {
        0 => MemoryLimit::UNLIMITED,
        total => MemoryLimit { total, free: system.available_memory() },
    };
    cgroup::effective_limit(
        &membership,
        &MOUNTS,
        memory,
        MemoryLimit { total: system.total_swap(), free: system.free_swap() },
    )
}

fn resident_bytes(system: &mut System) -> Option<u64> {
    let process = sysinfo::get_current_pid().ok()?;
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, memory);
    Some(system.process(process)?.memory())
}

/// Whether a block may grow from `old_bytes` to `new_bytes`. For a new block, `old_bytes` is 0.
pub fn allows(old_bytes: usize, new_bytes: usize) -> bool {
    let (growth, in_medium_blocks) =
        (new_bytes.saturating_sub(old_bytes), BYTES_IN_MEDIUM_BLOCKS.load(Ordering::Relaxed));
    if new_bytes < MEDIUM_BYTES || (new_bytes < LARGE_BYTES && in_medium_blocks % LARGE_BYTES + growth < LARGE_BYTES) {
        return true;
    }
    let mut system = System::new();
    let budget = budget().map(|bytes| MemoryLimit::new(bytes as u64, resident_bytes(&mut system).unwrap_or(0)));
    let limits = host::memory_limits().map(|(limit, used)| MemoryLimit::new(limit, used));
    let MemoryLimit { total, free } = limits.chain(budget).fold(machine_limit(&mut system), MemoryLimit::min);
    growth as u64 <= free && growth.saturating_add(BYTES_IN_LARGE_BLOCKS.load(Ordering::Relaxed)) as u64 <= total
}

/// Records that a block has changed from `old_bytes` to `new_bytes`. The first is 0 for a new block, and the second for
/// a freed one.
pub fn record(old_bytes: usize, new_bytes: usize) {
    for (total, sizes) in
        [(&BYTES_IN_MEDIUM_BLOCKS, MEDIUM_BYTES..LARGE_BYTES), (&BYTES_IN_LARGE_BLOCKS, LARGE_BYTES..usize::MAX)]
    {
        let [old_bytes, new_bytes] = [old_bytes, new_bytes].map(|bytes| if sizes.contains(&bytes) { bytes } else { 0 });
        if old_bytes != new_bytes {
            total.fetch_add(new_bytes.wrapping_sub(old_bytes), Ordering::Relaxed);
        }
    }
}

/// The error for failing to allocate `len` values of type `T`.
pub(crate) fn out_of_memory<T>(len: usize) -> Error {
    let limit = budget().map_or(String::new(), |bytes| format!(" within the budget of {bytes}"));
    Error::memory(format!("cannot allocate {} bytes of memory{limit}", len as u128 * size_of::<T>() as u128))
}
