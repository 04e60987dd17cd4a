//! The search, which proposes candidates for a statement and keeps the one that the cost model ranks first.
//!
//! Start reading at `Planner::best_schedule`, in `loop_order.rs`, which drives the choice of one statement's loops:
//!
//! ```text
//! flatten the body into factors and reduced indices     flat_product
//! for that product and each variant of it               eliminate_index, pad_to_dense
//!     for each loop order that hill climbing reaches    loop_order
//!         for each way to vectorise and unroll it       register_tiles
//!             estimate the cost, and add threads        threads, gpu_grid, gpu_shares, tensor_cores
//! try the few that compute least with cache tiles       cache_tiles
//! improve the cheapest by one small move at a time      moves
//! ```
//!
//! `statements/` and `transposed_result` sit above that: they try other ways to cut the work into statements, and call
//! `best_schedule` to price each. `insert_conversions`, `copy_schedules`, `bucketed_scatter` and `cache_hints` finish
//! the winner. `alignment`, `sweeps` and `join_launches` run last, on the whole planned program. `follow` puts a user's
//! loops in the winner's place, and `alternatives` lists others for tuning.

mod alignment;
mod alternatives;
mod bucketed_scatter;
mod cache_hints;
mod cache_tiles;
mod copy_schedules;
mod eliminate_index;
pub mod flat_product;
mod follow;
pub mod gpu_grid;
mod gpu_shares;
mod insert_conversions;
pub mod join_launches;
mod loop_order;
mod moves;
mod pad_to_dense;
mod price;
mod recurrence;
mod register_tiles;
mod reschedule;
pub mod statements;
mod sweeps;
mod tensor_cores;
mod threads;
mod transposed_result;
