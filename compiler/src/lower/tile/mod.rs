//! Passes for the code that one tile (one core) of a simulated accelerator runs. They model features that a CPU lacks:
//! a matrix unit, and partial sums in half precision.

pub mod expand_matmul;
pub mod matrix_unit;
pub mod round_sums;
