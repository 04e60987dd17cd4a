//! The host machine, its threads, and the ways to watch or stop long work. Every other module may use these.

pub mod float_flags;
pub mod host;
pub mod interrupt;
pub mod pool;
pub mod progress;
