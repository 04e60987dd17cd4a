//! The IR of sparsec. Internal and unstable: programs use the `sparsec` crate.

mod encoding;
mod scalar;

pub use encoding::{Encoding, Level, LevelKind, MAX_RANK, MAX_SIZE};
pub use scalar::{IndexWidth, Scalar};
