//! Rewrites of a whole program in the `tensor` dialect. They change which tensors and expressions are computed, and
//! leave the choice of schedules to the planner.

pub mod drop_empty;
pub mod inline;
pub mod level_space;
pub mod repack;
pub mod split_setup;
