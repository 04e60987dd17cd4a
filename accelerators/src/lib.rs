//! The accelerators of sparsec. An accelerator here is a machine of many *tiles*: small processors that each have a
//! private memory. No such hardware is needed, because kernels run on simulators that compute the real result and count
//! cycles.
//!
//! A kernel passes through these modules in order, and `simulation` drives them:
//!
//! - `partition` divides the kernel among the tiles, which gives a *tile program*.
//! - `bodies` compiles the functions that the tiles compute with, and adds code that counts their cycles.
//! - `simulator` runs the tile program.
//! - `profile` reports where the cycles went.
//!
//! `stonne` exchanges files with STONNE, an independent simulator of one of the machines.
//!
//! This crate is internal and unstable: programs use the `sparsec` crate.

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
