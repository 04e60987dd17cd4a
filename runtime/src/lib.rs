//! Tensors, file formats and threads for sparsec. Internal and unstable: programs use the `sparsec` crate.

mod allocation;
mod context;
mod convert;
mod element;
mod entries;
mod error;
mod fallible;
pub mod files;
pub mod host;
mod indices;
mod memory;
pub mod nm;
mod pack;
mod pool;
mod random;
mod sort;
mod tensor;
mod transpose;
mod unpack;
mod validate;
mod values;

pub use allocation::Allocation;
pub use context::{Context, Entry, Failure, Service};
pub use element::Value;
pub use entries::Entries;
pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use memory::{Buffer, BufferMut, Native};
pub use num_complex::Complex;
pub use random::random;
pub use sort::sorted_order;
pub use tensor::{LevelArrays, Tensor};
