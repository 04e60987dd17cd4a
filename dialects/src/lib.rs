//! The IR of sparsec: storage, types, the operations of each dialect, text form and verifier. It does no I/O.
//!
//! Internal and unstable: programs use the `sparsec` crate.

pub mod arrays;
mod diagnostic;
mod dim;
mod encoding;
mod ir;
mod level;
mod number;
mod plan;
mod reason;
mod reduction;
mod scalar;
mod set;
mod text;
pub mod tile;
mod types;
mod verify;

pub use diagnostic::{Diagnostic, Span, closest, syntax_error};
pub use dim::Dim;
pub use encoding::{Encoding, MAX_BLOCK, MAX_RANK, MAX_SIZE};
pub use ir::*;
pub use level::{Level, LevelKind, Part};
pub use number::{Number, round};
pub use plan::{Assembly, LARGEST_FACTOR, LARGEST_SPREAD, LoopRole, ScheduledLoop};
pub use reason::Reason;
pub use reduction::{Reduction, WorkspaceKind, WorkspaceType};
pub use scalar::{IndexWidth, NumberKind, Scalar};
pub use set::CoordinateSet;
pub use text::{Format, parse_format, parse_module};
pub use types::{TensorType, Type};
pub use verify::{MAX_OFFSET, verify};
