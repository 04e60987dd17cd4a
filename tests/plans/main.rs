//! Checks that the planner's choices never spoil a result: not its values, its accuracy, or its freedom from overflow.

mod gpu_counts;
mod gpu_products;
mod growth;
mod long_sums;
mod regrouping;
mod schedules;
#[path = "../support/mod.rs"]
mod support;
