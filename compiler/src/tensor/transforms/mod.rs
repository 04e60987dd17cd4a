//! Rewrites of a whole program of the `tensor` stage, which change what is computed and leave its loops to the planner.

pub mod drop_empty;
pub mod inline;
pub mod level_space;
pub mod repack;
pub mod split_setup;
