//! Tensor files, and pictures of patterns.

pub mod files;
pub mod picture;
