//! Exchanges kernels with MLIR. sparsec can [`export`](mod@export) a kernel as MLIR text, [`import`](mod@import) one
//! from MLIR text, and run one with MLIR's own sparsifier as an independent check of its results. In this module,
//! "upstream" means the LLVM project's MLIR, and in particular that sparsifier.
//!
//! Exporting needs nothing installed. Importing and running go through the separate program `sparsec-mlir`, so that
//! sparsec itself does not link MLIR.

mod divergence;
mod entry;
pub mod export;
pub mod helper;
pub mod import;
mod long_sums;
mod original;
mod types;
mod upstream;

pub(crate) use self::export::{export, export_flow};
pub use self::helper::find as helper;
pub(crate) use self::import::import;
pub(crate) use self::original::OriginalFunction;
pub use self::upstream::{UpstreamCall, UpstreamRun};
