//! Calling compiled code, whether a JIT has just made it or it came in an object file.

mod code;
mod destination;
mod layout;
mod setup;
mod signature;
mod stored;
mod terms;

pub use self::code::{Code, MachineCode, failed_check};
pub use self::destination::{Destination, hand_over};
pub use self::layout::CallLayout;
pub use self::setup::more_arguments;
pub use self::signature::{Parameter, Signature, Sizes};
pub use self::terms::Terms;
