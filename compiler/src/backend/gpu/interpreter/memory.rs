//! The buffers of one launch, and the checks on each access: that it is in range, that it reads only what has been
//! written, and that it does not race with another thread.
//!
//! The interpreter runs threads in just one order, so a race would not show in the result. To find races, it keeps the
//! recent accesses to each element, and checks that a barrier separates any two that conflict.

use std::ops::Range;

use rustc_hash::FxHashMap;
use sparsec_dialects::{Op, Scalar};
use sparsec_runtime::gpu::{Device, DeviceArray};

use crate::backend::gpu::buffers::BufferUse;

#[derive(Clone, Copy, PartialEq)]
pub enum ThreadAccessKind {
    Read,
    Write,
    /// The start of a `gpu.copy`: a write that leaves the memory undefined until the copy is awaited.
    Overwrite,
    /// An atomic update. Two of these do not race with each other.
    Atomic,
}

impl ThreadAccessKind {
    fn is_a_plain_write(self) -> bool {
        matches!(self, ThreadAccessKind::Write | ThreadAccessKind::Overwrite)
    }
}

#[derive(Clone, Copy)]
pub struct ThreadAccess {
    pub thread: u64,
    /// How many barriers the thread had passed.
    pub barrier_count: u32,
    /// The number of threads that the last of those barriers synchronised.
    pub barrier_group_size: u64,
    pub kind: ThreadAccessKind,
}

impl ThreadAccess {
    /// Whether this access is ordered before `later`: both are by one thread, or `later` follows a further barrier
    /// whose group includes both threads.
    fn happens_before(&self, later: &ThreadAccess) -> bool {
        self.thread == later.thread
            || self.barrier_count < later.barrier_count
                && self.thread / later.barrier_group_size == later.thread / later.barrier_group_size
    }
}

/// For each [`ThreadAccessKind`], up to two recent accesses to an element: see [`record`].
type ElementHistory = [[Option<ThreadAccess>; 2]; 4];

struct LaunchBuffer {
    array: DeviceArray,
    /// The accesses to each element, or to each part of a complex element. `None` for a read-only buffer, which cannot
    /// have races.
    history: Option<FxHashMap<usize, ElementHistory>>,
}

#[derive(Default)]
pub struct RaceCheckedMemory {
    buffers: Vec<LaunchBuffer>,
    /// The `gpu.shared` operations that each group of the current block has run. Their buffers are the last of
    /// `buffers`, in this order.
    shared_ops: Vec<(Op, u64)>,
}

impl RaceCheckedMemory {
    /// Registers a buffer, and returns its handle.
    pub fn adopt(&mut self, array: &DeviceArray, usage: BufferUse) -> usize {
        self.buffers
            .push(LaunchBuffer { array: array.clone(), history: (usage == BufferUse::Write).then(FxHashMap::default) });
        self.buffers.len() - 1
    }

    /// Discards the shared memory of the previous block.
    pub fn start_block(&mut self) {
        self.buffers.truncate(self.buffers.len() - self.shared_ops.drain(..).count());
    }

    /// Returns the handle of the buffer that the `gpu.shared` operation `op` gives this `group`. The first thread to
    /// ask allocates it.
    pub fn shared_buffer(
        &mut self,
        op: Op,
        group: u64,
        element: Scalar,
        size: usize,
    ) -> sparsec_runtime::Result<usize> {
        if let Some(position) = self.shared_ops.iter().position(|&known| known == (op, group)) {
            return Ok(self.buffers.len() - self.shared_ops.len() + position);
        }
        self.shared_ops.push((op, group));
        Ok(self.adopt(&DeviceArray::new(Device::Interpreted, element, size)?, BufferUse::Write))
    }

    /// Checks and records an access, and then calls `action` on the memory. `bytes` is relative to the start of element
    /// `first`. The error describes the fault.
    pub fn access(
        &mut self,
        buffer: usize,
        first: i64,
        bytes: Range<usize>,
        access: ThreadAccess,
        action: impl FnOnce(&mut [u8]),
    ) -> Result<(), String> {
        let LaunchBuffer { array, history } = &mut self.buffers[buffer];
        let (element_bytes, part_bytes, mut cells) =
            (array.scalar().bytes(), array.scalar().part().bytes(), array.cells());
        let start = usize::try_from(first).ok().filter(|&first| {
            first.saturating_mul(element_bytes).saturating_add(bytes.end) <= array.len() * element_bytes
        });
        let start = element_bytes
            * start.ok_or_else(|| format!("reaches past a buffer of {}, from element {first} on", array.len()))?;
        let bytes = start + bytes.start..start + bytes.end;
        if history.is_none() && access.kind != ThreadAccessKind::Read {
            return Err("writes to a buffer that is not `inout`".into());
        }
        if let Some(history) = history {
            for part_index in bytes.start / part_bytes..bytes.end / part_bytes {
                record(history.entry(part_index).or_default(), access)
                    .map_err(|other| describe_race(part_index * part_bytes / element_bytes, other))?;
            }
        }
        if !access.kind.is_a_plain_write() && cells.is_set[bytes.clone()].contains(&false) {
            return Err(format!("reads element {first} before it is written"));
        }
        cells.is_set[bytes.clone()].fill(access.kind != ThreadAccessKind::Overwrite);
        action(&mut cells.bytes[bytes]);
        Ok(())
    }
}

fn describe_race(element: usize, other: ThreadAccess) -> String {
    let verb = if other.kind == ThreadAccessKind::Read { "reads" } else { "changes" };
    format!("races with thread {}, which {verb} element {element} with no barrier between", other.thread)
}

/// Adds `access` to an element's history. If it races with an earlier access, returns that one as the error.
fn record(history: &mut ElementHistory, access: ThreadAccess) -> Result<(), ThreadAccess> {
    let races = |earlier: &&ThreadAccess| {
        (earlier.kind != access.kind || access.kind.is_a_plain_write()) && !earlier.happens_before(&access)
    };
    if let Some(&earlier) = history.iter().flatten().flatten().find(races) {
        return Err(earlier);
    }
    // Keep this access, and an earlier one of the same kind that is not ordered before it. The two are by different
    // threads, so a later write is compared with at least one access by a thread other than its own.
    let same_kind = &mut history[access.kind as usize];
    *same_kind = [same_kind.iter().flatten().copied().find(|earlier| !earlier.happens_before(&access)), Some(access)];
    Ok(())
}
