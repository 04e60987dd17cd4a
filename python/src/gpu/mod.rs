//! Tensors on the GPU, which share memory and streams with PyTorch, CuPy and JAX.
//!
//! Borrowing is sound because of two rules that the Python package keeps:
//!
//! 1. A stream that it passes is a library's current stream on the first GPU, and a capsule comes with the stream on
//!    which its contents are ready.
//! 2. A tensor that borrows indices is not used after the user's code has run again, since that could change them.

mod call;
mod dlpack;
mod stream;
mod tensor;

pub use self::call::{GpuOperand, call, explain};
pub use self::dlpack::PyExportedArray;
pub use self::stream::LibraryStream;
pub use self::tensor::PyDeviceTensor;
