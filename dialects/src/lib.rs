//! The intermediate representation of sparsec, which is modelled on MLIR's. It does no I/O.
//!
//! - `ir/` stores functions, declares every operation in one table (`ir/ops.rs`), and has the builder and the rewriter.
//! - `text/` parses and prints the IR, and `verify/` checks it.
//! - The other files define types and attributes. The runtime shares those that describe a tensor's storage.
//!
//! This crate is internal and unstable: programs use the `sparsec` crate.

pub mod arrays;
mod diagnostic;
mod dim;
mod encoding;
mod ir;
mod level;
mod number;
mod reason;
mod reduction;
mod scalar;
mod schedule;
mod set;
mod tensor_cores;
mod text;
pub mod tile;
mod types;
mod verify;
mod workspace;

pub use diagnostic::{Diagnostic, Span, closest, syntax_error};
pub use dim::{Dim, MAX_SIZE, SizeRule};
pub use encoding::{Encoding, MAX_BLOCK, MAX_RANK};
pub use ir::*;
pub use level::{Level, LevelKind, Part};
pub use number::{Number, round};
pub use reason::Reason;
pub use reduction::Reduction;
pub use scalar::{IndexWidth, NumberKind, Scalar};
pub use schedule::{Assembly, LARGEST_FACTOR, LARGEST_SPREAD, LoopRole, ScheduledLoop};
pub use set::CoordinateSet;
pub use tensor_cores::{
    CHUNK_BYTES, LeftFactor, MAX_SHARED_BYTES, ProductTile, ProductUnit, SharedTile, WARP_SIZE, WAVE_SIZE,
};
pub use text::{Format, parse_format, parse_module};
pub use types::{TensorType, Type};
pub use verify::verify;
pub use workspace::{WorkspaceKind, WorkspaceType};
