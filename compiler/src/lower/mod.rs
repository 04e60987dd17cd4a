//! Lowering from `tensor` through `sparse` to `loop`, and mapping loops onto a GPU. These passes obey the plan and tune nothing.

pub mod expand_complex;
pub mod expand_functions;
pub mod gpu;
pub mod insert_polls;
pub mod levels;
pub mod outline;
pub mod reduction;
pub mod sparsify;
pub mod tile;
