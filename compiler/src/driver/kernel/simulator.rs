//! The interface through which a kernel runs on a simulated accelerator. It is a trait because the simulators are in a
//! separate crate, which depends on this one.

use std::any::Any;

use sparsec_runtime::Tensor;

use super::Kernel;
use crate::Error;

/// A simulated accelerator. It compiles again for each call, because it divides the work according to where the entries
/// lie.
pub trait Simulator: Any + Send + Sync {
    /// The name of the target, as `sparsec explain` prints it.
    fn describe(&self) -> String;

    /// Simulates a call, and returns its results.
    fn run(&self, kernel: &Kernel, arguments: &[&Tensor]) -> Result<Vec<Tensor<'static>>, Error>;

    /// Describes how a call with these `arguments` would be divided among the machine's parts.
    fn explain(&self, kernel: &Kernel, arguments: &[&Tensor]) -> Result<String, Error>;
}
