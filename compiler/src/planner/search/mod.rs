//! The search, which proposes candidate schedules for a statement and keeps the one that `cost` ranks first.

mod alignment;
pub mod assembly;
mod cache_tiles;
pub mod convert;
mod copy;
pub mod gpu_grid;
mod hints;
pub mod join_launches;
pub mod loop_order;
pub mod pad;
mod register_tiles;
mod solve;
pub mod statements;
mod tensor_cores;
mod threads;
mod transposed_result;
