//! MLIR: kernels written out as its text, read in from it, and run by its own sparsifier.
//!
//! Writing needs nothing installed. The rest goes through the program `sparsec-mlir`.

mod divergence;
mod entry;
mod export;
mod helper;
mod import;
mod long_sums;
mod types;
mod upstream;

pub(crate) use export::export;
pub use helper::find as helper;
pub(crate) use import::import;
pub(crate) use upstream::Original;
pub use upstream::UpstreamRun;
