//! Tensors, file formats and threads for sparsec. Internal and unstable: programs use the `sparsec` crate.

pub mod analysis;
mod error;
pub mod exec;
pub mod gpu;
pub mod io;
pub mod memory;
pub mod system;
pub mod tensor;

pub use error::{Error, ErrorKind, Result, catch_panic};
pub use exec::context::{CallContext, CallFailure, EntryPoint, Service, math};
pub use half::{bf16, f16};
pub use memory::allocation::Allocation;
pub use memory::budget::{check_room_for, set_max_memory};
pub use memory::buffer::{Buffer, BufferMut, Native, UniqueBuffer};
pub use memory::spare::release_spare_memory;
pub use num_complex::Complex;
pub use tensor::element::ElementValue;
pub use tensor::entries::Entries;
pub use tensor::indices::{one_range, with_width};
pub use tensor::random::random;
pub use tensor::sort::sorted_order;
pub use tensor::transpose::column_major;
pub use tensor::validate::{dense_length, dense_size};
pub use tensor::{LevelArrays, Tensor};
