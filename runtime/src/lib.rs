//! Tensors, file formats and threads for sparsec. Internal and unstable: programs use the `sparsec` crate.

mod error;

pub use error::{Error, ErrorKind, Result};
