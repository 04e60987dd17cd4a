//! The buffer of indices through which a metered and guarded body reports to the simulator.

use sparsec_dialects::{Builder, Value};

/// Time is counted in these parts of a cycle, since a slot need not last a whole number of cycles.
pub const TICKS_PER_CYCLE: u64 = 16;

const MAX_WORKERS: usize = 64;

#[derive(Clone, Copy)]
pub enum Counter {
    Ticks,
    TickLimit,
    /// Bytes that are allocated now, at most so far, and at most allowed.
    Live,
    Peak,
    Room,
    /// All that it has allocated, freed or not.
    Allocated,
    /// The first of the ticks of each worker.
    Workers,
    /// The first of the lengths of each buffer that the body yields.
    Lengths = Counter::Workers as isize + MAX_WORKERS as isize,
}

#[derive(Clone, Copy)]
pub struct Counters(pub Value);

impl Counters {
    pub fn get(self, builder: &mut Builder, counter: Counter) -> Value {
        let at = builder.index(counter as i64);
        builder.load(self.0, at)
    }

    pub fn set(self, builder: &mut Builder, counter: Counter, value: Value) {
        let at = builder.index(counter as i64);
        builder.store(value, self.0, at);
    }

    /// Returns the new count.
    pub fn add(self, builder: &mut Builder, counter: Counter, amount: Value) -> Value {
        let old = self.get(builder, counter);
        let new = builder.add(old, amount);
        self.set(builder, counter, new);
        new
    }
}
