//! Optimisations of the `loop` stage. The back ends do none of their own, which keeps compilation short.
//!
//! Each public module is one pass, whose `run` returns a rewritten copy of a function. `transpose`, `vectorize` and
//! `unroll` carry out what the schedule requested through a loop's attributes, and `factor_long_sums` keeps long sums
//! accurate. The other passes are the usual clean-ups. `driver/passes/mod.rs` gives their order.

pub mod cse;
pub mod dce;
pub mod factor_long_sums;
pub mod fold;
pub mod forward_stores;
pub mod fuse_multiply_add;
pub mod licm;
pub mod merge_lane_reductions;
pub mod segment_sums;
pub mod transpose;
pub mod unroll;
pub mod vectorize;
