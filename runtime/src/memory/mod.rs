//! Where arrays come from: allocation, the memory budget, and freed blocks that are kept for reuse.

pub mod allocation;
mod block;
pub mod budget;
pub mod buffer;
pub mod fallible;
pub mod spare;
