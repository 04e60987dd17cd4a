//! Tests of the public Rust API, one module for each subject.
//!
//! The modules share one test program because each program links the whole compiler. A test that measures or changes
//! the whole process needs a program of its own, as `tests/memory.rs` and `tests/budget.rs` are.

mod constructors;
mod errors;
mod flexagon;
mod flows;
#[cfg(all(feature = "faer", feature = "ndarray", feature = "sprs"))]
mod interop;
mod kernels;
mod manual;
mod nm;
mod prepared;
mod prune;
mod schedules;
mod simulators;
mod splits;
