//! MLIR: kernels written out as its text, read in from it, and run by its own sparsifier.
//!
//! Writing needs nothing installed. The rest goes through the program `sparsec-mlir`.

mod divergence;
mod entry;
pub mod export;
pub mod helper;
pub mod import;
mod long_sums;
mod original;
mod types;
mod upstream;

pub(crate) use self::export::export;
pub use self::helper::find as helper;
pub(crate) use self::import::import;
pub(crate) use self::original::Original;
pub use self::upstream::{UpstreamCall, UpstreamRun};
