//! Makes valid device tensors from another library's arrays, and converts them, without copying them to the host. The
//! work is done by small generated kernels, which is why it lives in the compiler and not in the runtime.
//!
//! - `validate.rs` checks a sparse tensor's index arrays, and finds its degrees.
//! - `scans.rs` has the GPU code for that.
//! - `convert.rs` changes a tensor's element type, format or index widths.

mod convert;
mod scans;
mod validate;

pub use self::convert::{convert, convert_argument, for_many_calls, has_zero, with_index_width};
pub use self::validate::{IndexFault, validate};
