//! Rewrites of a whole program in the `tensor` dialect. They change which tensors and expressions are computed, and
//! leave the choice of schedules to the planner.

pub mod code_motion;
pub mod context;
pub mod cse;
pub mod demand;
pub mod diagonal_products;
pub mod drop_empty;
pub mod group_gathers;
pub mod group_scatters;
pub mod inline;
pub mod invert_gather;
pub mod level_space;
pub mod open_chains;
pub mod repack;
pub mod split_fill;
pub mod split_setup;
