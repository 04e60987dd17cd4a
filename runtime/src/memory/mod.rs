//! Where arrays come from. Their sizes come from users' data, so running out of memory must be an error and not an
//! abort.
//!
//! From the bottom up: `budget` decides whether a request may be granted, `block` gets raw memory from the system,
//! `spare` keeps freed blocks for reuse, and `allocation` combines those. `fallible` applies the budget
//! to ordinary vectors.

pub mod allocation;
mod block;
pub mod budget;
pub mod fallible;
pub mod spare;
