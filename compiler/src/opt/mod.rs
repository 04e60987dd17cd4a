//! Optimisations of the `loop` stage. The back ends do none of their own, which keeps compilation short.

pub mod cse;
pub mod dce;
mod dependence;
pub mod factor_long_sums;
pub mod fold;
pub mod forward_stores;
pub mod fuse_multiply_add;
pub mod licm;
pub mod transpose;
mod trip_count;
pub mod unroll;
pub mod vectorize;
