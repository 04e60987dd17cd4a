//! Everything that sparsec needs at run time, apart from the compiler. Internal and unstable: programs use the
//! `sparsec` crate.
//!
//! Each module imports only from those below it in this list:
//!
//! - [`gpu`]: drivers and tensors on a device.
//! - [`io`]: files and pictures.
//! - [`exec`]: calls into generated code, and the services that it calls back.
//! - [`analysis`]: statistics of a pattern, and the repacking of `static` matrices.
//! - [`tensor`]: storage, validation, packing and conversion.
//! - [`memory`]: allocation, the memory budget and spare blocks.
//! - [`system`]: the host, its threads, interrupts and progress.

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
pub use memory::allocation::{Allocation, check_room_for};
pub use memory::budget::set_max_memory;
pub use memory::spare::release_spare_memory;
pub use num_complex::Complex;
pub use tensor::buffer::element::ElementValue;
pub use tensor::buffer::indices::{one_range, with_width};
pub use tensor::buffer::{Buffer, BufferMut, Native, UniqueBuffer};
pub use tensor::entries::Entries;
pub use tensor::random::random;
pub use tensor::sort::sorted_order;
pub use tensor::transpose::column_major;
pub use tensor::validate::{dense_length, dense_size};
pub use tensor::{LevelArrays, Tensor};
