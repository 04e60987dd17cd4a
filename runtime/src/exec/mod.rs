//! Runs compiled code. This is in the runtime, not the compiler, because object files need it too.
//!
//! - [`call`] passes tensors to generated code, and collects its results.
//! - [`context`] has the services that generated code calls back, such as allocation and threads.
//! - [`flow`] runs the loops of a kernel that has several sections.
//! - [`object`] defines what an object file records about its code.

pub mod call;
pub mod context;
pub mod flow;
pub mod object;
