//! A kernel's life: it is checked once, each call derives a key, and each new key is planned, compiled and cached.

mod cache;
mod device_layout;
pub mod kernel;
pub mod key;
pub mod passes;
pub mod pipeline;
pub mod prepared;
pub mod simulation;
mod specialize;
pub mod tile_program;
