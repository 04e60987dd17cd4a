//! The compiler of sparsec: its front end, planner, passes and back ends. This crate is internal and unstable. Programs
//! use the `sparsec` crate, which wraps it.
//!
//! Start at [`driver`], which takes a kernel through the other modules. `docs/architecture.md` has a map and a
//! glossary.

mod analysis;
pub mod backend;
pub mod driver;
mod error;
pub mod frontend;
pub mod interop;
mod lower;
mod opt;
pub mod planner;
pub mod target;
pub mod tensor;

pub use driver::kernel::inspect::ExpectedCall;
pub use driver::kernel::tune::{Tuning, TuningReport};
pub use driver::kernel::work::WorkCount;
pub use driver::kernel::{CompileSettings, Kernel, MAX_SIMULATED_ITERATIONS, SectionRun, Simulator};
pub use driver::key::{Key, OperandSummary};
pub use driver::object_file::ObjectFile;
pub use driver::pipeline::Stage;
pub use driver::prepared::Prepared;
pub use driver::store::DiskStore;
pub use error::Error;
pub use interop::cluster::{ClusterSplit, PartCombination};
pub use sparsec_runtime::exec::call::{Destination, DimensionSizes, KernelSignature, Parameter};
pub use sparsec_runtime::system::host::MAX_THREADS;
pub use tensor::estimates::{DEFAULT_DENSITY, DEFAULT_SIZE};
