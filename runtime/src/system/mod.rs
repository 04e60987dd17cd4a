//! The host machine, its threads, and the ways to follow or stop long work. This is the lowest layer of the runtime, so
//! every other module may use it.

pub mod float_flags;
pub mod host;
pub mod interrupt;
pub mod pool;
pub mod progress;
