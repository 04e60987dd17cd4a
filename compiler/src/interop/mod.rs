//! Exchange with other systems: MLIR, C programs, cuSPARSE and clusters.

pub mod cluster;
pub mod cusparse;
pub mod mlir;
pub mod object;
