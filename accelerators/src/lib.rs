//! The accelerators of sparsec: the partitioner that divides a kernel among a machine's tiles, the simulators that run the
//! result, and their reports. Internal and unstable: programs use the `sparsec` crate.

mod bodies;
mod hash;
pub mod partition;
pub mod profile;
mod simulation;
pub mod simulator;
pub mod stonne;
mod tile_program;

pub use simulation::{Simulation, factors, partition, profile, simulate, simulated_machine};
pub use tile_program::TileProgram;
