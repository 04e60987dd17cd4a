//! The passes that only the compute bodies of a tile program need.

pub mod expand_matmul;
pub mod matrix_unit;
pub mod round_sums;
