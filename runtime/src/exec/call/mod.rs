//! Calls compiled code with tensors. The JIT and the library for object files both call through this module, so they
//! check arguments and lay them out in the same way.
//!
//! A [`KernelSignature`] checks the arguments, [`DimensionSizes`] infers the dimensions' sizes from them, and a
//! [`CallLayout`] flattens them into words, runs the [`Code`] and rebuilds the results.

mod code;
mod destination;
mod layout;
mod setup;
mod signature;
mod stored;
mod terms;

pub use self::code::{Code, MachineCode, failed_check};
pub use self::destination::{Destination, deliver_results};
pub use self::layout::CallLayout;
pub use self::setup::extra_arguments;
pub use self::signature::{DimensionSizes, KernelSignature, Parameter};
pub use self::terms::TermBound;
