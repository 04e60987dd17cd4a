//! Finds work on two streams that a real GPU could run in either order.
//!
//! The stand-in finishes each piece of work before it returns, so a missing wait would not show in any result. Instead,
//! each stream has a vector clock, which says how much of every stream's work is certain to come before its own. A
//! write or a free must come after every earlier use of the allocation, and a read after its last write.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::error::{CuResultCode, Error, Result};

/// For each stream, a number of pieces of work from its start.
#[derive(Clone, Default)]
struct VectorClock(BTreeMap<usize, u64>);

impl VectorClock {
    fn join(&mut self, other: &VectorClock) {
        for (&stream, &time) in &other.0 {
            self.0.entry(stream).and_modify(|known| *known = time.max(*known)).or_insert(time);
        }
    }

    fn covers(&self, other: &VectorClock) -> bool {
        other.0.iter().all(|(stream, time)| self.0.get(stream).is_some_and(|known| known >= time))
    }
}

#[derive(Default)]
struct AllocationUses {
    last_write: VectorClock,
    all: VectorClock,
}

#[derive(Default)]
pub(crate) struct StreamOrder {
    /// The live streams by handle. The default stream has the handle 0 here.
    streams: BTreeMap<usize, VectorClock>,
    events: BTreeMap<usize, VectorClock>,
    /// The work that the host has waited for, which comes before all later work.
    finished: VectorClock,
    /// By the id of the allocation.
    uses: BTreeMap<u64, AllocationUses>,
    handle_count: usize,
}

/// Whether a stream has been created. Until then nothing can be out of order, and accesses are not tracked.
static HAS_STREAMS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The stream of the work that this thread is doing.
    static WORKING_STREAM: Cell<usize> = const { Cell::new(0) };
}

pub(crate) fn order() -> MutexGuard<'static, StreamOrder> {
    static ORDER: LazyLock<Mutex<StreamOrder>> = LazyLock::new(|| {
        Mutex::new(StreamOrder { streams: [(0, VectorClock::default())].into(), ..StreamOrder::default() })
    });
    ORDER.lock().expect("a panic in a call from C aborts")
}

/// 0, 1 and 2 are all handles of the default stream.
fn canonical(stream: usize) -> usize {
    if stream <= 2 { 0 } else { stream }
}

fn no_such(what: &str) -> Error {
    CuResultCode::InvalidHandle.because(format!("no such {what}"))
}

/// Starts a new piece of work on `stream`, to which this thread's next accesses belong.
pub(crate) fn start_work(stream: usize) -> Result<()> {
    *order().clock(stream)?.0.entry(canonical(stream)).or_default() += 1;
    WORKING_STREAM.set(canonical(stream));
    Ok(())
}

/// Checks and records that the present piece of work uses an allocation. Allocating, filling, copying into and
/// freeing count as writes. Every access by a kernel counts as a read.
pub(crate) fn note_use(allocation: u64, is_a_write: bool) -> Result<()> {
    if !HAS_STREAMS.load(Relaxed) {
        return Ok(());
    }
    let (stream, order) = (WORKING_STREAM.get(), &mut *order());
    let (clock, uses) = (&order.streams[&stream], order.uses.entry(allocation).or_default());
    let is_ordered = clock.covers(if is_a_write { &uses.all } else { &uses.last_write });
    CuResultCode::InvalidValue.unless(is_ordered, "a use of memory is not ordered after a use on another stream")?;
    uses.all.0.insert(stream, clock.0[&stream]);
    if is_a_write {
        uses.last_write.0.insert(stream, clock.0[&stream]);
    }
    Ok(())
}

impl StreamOrder {
    fn clock(&mut self, stream: usize) -> Result<&mut VectorClock> {
        let clock = self.streams.get_mut(&canonical(stream)).ok_or_else(|| no_such("stream"))?;
        clock.join(&self.finished);
        Ok(clock)
    }

    fn new_handle(&mut self) -> usize {
        self.handle_count += 1;
        0x1000 * self.handle_count
    }

    pub fn create_stream(&mut self) -> usize {
        HAS_STREAMS.store(true, Relaxed);
        let handle = self.new_handle();
        self.streams.insert(handle, VectorClock::default());
        handle
    }

    /// The stream's work counts as finished, so that a later wait for the whole device covers it.
    pub fn destroy_stream(&mut self, stream: usize) -> Result<()> {
        self.finish(stream)?;
        self.streams.remove(&stream).map(drop).ok_or_else(|| no_such("stream"))
    }

    pub fn create_event(&mut self) -> usize {
        let handle = self.new_handle();
        self.events.insert(handle, VectorClock::default());
        handle
    }

    pub fn destroy_event(&mut self, event: usize) -> Result<()> {
        self.events.remove(&event).map(drop).ok_or_else(|| no_such("event"))
    }

    pub fn record(&mut self, event: usize, stream: usize) -> Result<()> {
        let clock = self.clock(stream)?.clone();
        *self.events.get_mut(&event).ok_or_else(|| no_such("event"))? = clock;
        Ok(())
    }

    pub fn wait(&mut self, stream: usize, event: usize) -> Result<()> {
        let recorded = self.events.get(&event).ok_or_else(|| no_such("event"))?.clone();
        self.clock(stream).map(|clock| clock.join(&recorded))
    }

    /// Notes that the host has waited for `stream`.
    pub fn finish(&mut self, stream: usize) -> Result<()> {
        self.finished = self.clock(stream)?.clone();
        Ok(())
    }

    /// Notes that the host has waited for every stream.
    pub fn finish_all(&mut self) {
        self.streams.values().for_each(|clock| self.finished.join(clock));
    }
}
