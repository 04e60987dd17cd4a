//! The front end, passes and back ends of sparsec. Internal and unstable: programs use the `sparsec` crate.

mod algebra;
pub mod backend;
mod bodies;
mod cusparse;
mod error;
mod explain;
pub mod front;
mod gpu;
mod kernel;
mod machine;
pub mod mlir;
mod object;
mod partition;
pub mod passes;
mod pipeline;
mod prepared;
mod repacked;
mod setup;
mod simulation;
mod specialize;
mod split;
mod work;

pub use error::Error;
pub use explain::Expected;
pub use kernel::{Kernel, Settings};
pub use machine::Machine;
pub use object::ObjectFile;
pub use partition::Partitioned;
pub use pipeline::Stage;
pub use prepared::Prepared;
pub use simulation::{Simulation, TileProgram};
pub use sparsec_runtime::call::{Destination, Parameter, Signature, Sizes};
pub use sparsec_runtime::host::MAX_THREADS;
pub use specialize::{DEFAULT_DENSITY, DEFAULT_SIZE, Key, Operand};
pub use split::{Combination, Split};
pub use work::Work;
