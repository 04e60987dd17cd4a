//! The front end, passes and back ends of sparsec. Internal and unstable: programs use the `sparsec` crate.

mod abi;
mod algebra;
pub mod backend;
mod call;
mod destination;
mod error;
pub mod front;
mod kernel;
mod machine;
pub mod passes;
mod signature;
mod specialize;

pub use destination::Destination;
pub use error::Error;
pub use kernel::{Kernel, MAX_THREADS, Settings, Stage};
pub use machine::Machine;
pub use signature::{Parameter, Signature, Sizes};
pub use specialize::{DEFAULT_DENSITY, DEFAULT_SIZE, Key, Operand};
