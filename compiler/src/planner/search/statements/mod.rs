//! The choices that come before any loop: which statements exist, and in what order their factors multiply.

mod extract;
mod merged_sums;
pub mod product;
mod regroup;
pub mod temporary;
mod update;
