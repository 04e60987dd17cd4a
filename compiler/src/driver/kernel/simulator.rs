//! How a kernel reaches a simulated accelerator. The simulators are in a crate of their own, which depends on this one.

use std::any::Any;

use sparsec_runtime::Tensor;

use super::Kernel;
use crate::Error;

/// A simulated machine. It compiles for each call anew, since it divides the work by where the entries lie.
pub trait Simulator: Any + Send + Sync {
    /// What `explain` calls the target.
    fn describe(&self) -> String;

    /// The results of a call.
    fn run(&self, kernel: &Kernel, arguments: &[&Tensor]) -> Result<Vec<Tensor<'static>>, Error>;

    /// How that call would be divided among the machine's parts, in words.
    fn explain(&self, kernel: &Kernel, arguments: &[&Tensor]) -> Result<String, Error>;
}
