//! Connects sparsec to other systems, so that a kernel can be used, or checked, outside its own JIT.
//!
//! - [`mlir`] exports kernels to MLIR, imports them from it, and runs them with MLIR's own sparsifier.
//! - [`object`] supplies what an ahead-of-time object file needs besides its code, such as a C header.
//! - [`cusparse`] runs a kernel that is a single matrix product as a call to NVIDIA's library.
//! - [`cluster`] divides a kernel into parts that separate machines can compute.

pub mod cluster;
pub mod cusparse;
pub mod mlir;
pub mod object;
