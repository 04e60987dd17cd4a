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
mod sizes;
pub(super) mod stored;
mod terms;

pub use self::code::{Code, MachineCode, failed_check};
pub use self::destination::{Destination, deliver_results};
pub use self::layout::CallLayout;
pub use self::setup::extra_arguments;
pub(super) use self::signature::evaluate;
pub use self::signature::{KernelSignature, Parameter, UNKNOWN_SIZE};
pub use self::sizes::DimensionSizes;
pub(super) use self::sizes::apply_size_rules;
pub use self::terms::TermBound;
