//! The *counters*: a buffer of `index` values that is a body's last parameter. The simulator passes limits in through
//! it, and the body reports its time, its memory and the lengths of its results.

use sparsec_dialects::{Builder, Value};

/// Time is counted in *ticks*, which are fractions of a cycle, since a slot need not last a whole number of cycles.
pub const TICKS_PER_CYCLE: u64 = 16;

const MAX_WORKERS: usize = 64;

/// The position of each counter in the buffer.
#[derive(Clone, Copy)]
pub enum BodyCounter {
    /// The time that the body has taken so far.
    Ticks,
    /// The time at which the body is stopped.
    TickLimit,
    /// The bytes that are allocated and not yet freed.
    Live,
    /// The highest value that `Live` has had.
    Peak,
    /// The highest value that `Live` may have.
    Room,
    /// All the bytes that the body has allocated, freed or not.
    Allocated,
    /// The start of an array with each worker's ticks in the current `loop.parallel`.
    Workers,
    /// The start of an array with the length of each buffer that the body yields.
    Lengths = BodyCounter::Workers as isize + MAX_WORKERS as isize,
}

/// Emits reads and writes of the counters, given the IR value of their buffer.
#[derive(Clone, Copy)]
pub struct Counters(pub Value);

impl Counters {
    pub fn get(self, builder: &mut Builder, counter: BodyCounter) -> Value {
        let position = builder.index(counter as i64);
        builder.load(self.0, position)
    }

    pub fn set(self, builder: &mut Builder, counter: BodyCounter, value: Value) {
        let position = builder.index(counter as i64);
        builder.store(value, self.0, position);
    }

    /// Adds `amount` to a counter, and returns the total.
    pub fn add(self, builder: &mut Builder, counter: BodyCounter, amount: Value) -> Value {
        let old = self.get(builder, counter);
        let total = builder.add(old, amount);
        self.set(builder, counter, total);
        total
    }
}
