//! A sparse tensor compiler: write the maths, say how each tensor is stored, and get machine code.
//!
//! A [`Kernel`] is compiled from `.sparse` text or from a [`KernelBuilder`], and is called with [`Tensor`]s.
//!
//! ```
//! use sparsec::{Kernel, Tensor};
//!
//! let spmv = Kernel::compile("kernel spmv(a: f64[M, N] csr, x: f64[N]) -> (y: f64[M]) { y = a @ x }")?;
//! let a = Tensor::csr([2, 3], &[0u32, 2, 3], &[0u32, 2, 1], &[1.0, 2.0, 3.0])?;
//! let x = Tensor::dense(&[3], &[10.0, 20.0, 30.0])?;
//! assert_eq!(spmv.call(&[&a, &x])?.values::<f64>()?, [70.0, 60.0]);
//! # Ok::<(), sparsec::Error>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod array;
mod builder;
mod command;
mod device;
mod element;
mod error;
mod expr;
#[cfg(any(feature = "faer", feature = "ndarray", feature = "sprs"))]
mod interop;
mod kernel;
mod nm;
mod options;
mod profile;
mod shapes;
mod target;
mod tensor;
mod unstable_gpu;

pub use array::{Array, Indices, Output, Values};
pub use builder::KernelBuilder;
pub use device::DeviceTensor;
pub use element::{Element, Index, Number};
pub use error::{Error, ErrorKind, Result};
pub use expr::{Expr, TakeMode};
pub use kernel::{Combination, Kernel, Parameter, Prepared, Share, Split};
pub use nm::{DimensionNumbers, Side, nm_pack, nm_spmm, nm_spmm_with};
pub use options::Options;
pub use profile::Profile;
pub use shapes::{Slice, Triangle};
pub use sparsec_dialects::Reason;
pub use sparsec_runtime::{Complex, bf16, f16};
pub use target::Target;
pub use tensor::{Arrays, Level, LevelArrays, Pruned, Pruning, ReadOptions, Tensor};

/// Returns to the operating system the freed memory that sparsec keeps for reuse by later calls. If a GPU has
/// been used, this waits for it, and returns its spare memory to the driver.
pub fn release_spare_memory() {
    sparsec_runtime::release_spare_memory();
    // A GPU that has failed reports that to the next call too.
    _ = sparsec_runtime::gpu::cuda::release_spare_memory();
}

/// Sets a limit on the memory of the process. Work that would allocate arrays past `bytes` fails with
/// [`ErrorKind::Memory`]. With `None`, the default, the limit is the memory that the machine has free.
///
/// Arrays under 32 MiB are not checked one by one, but once for each 32 MiB that they add up to.
///
/// ```
/// sparsec::set_max_memory(Some(64 << 20));
/// let ones = sparsec::Kernel::compile("kernel ones() -> (y: f64[100000000]) { y[i] = 1 }")?;
/// assert_eq!(ones.call(&[]).unwrap_err().kind(), sparsec::ErrorKind::Memory);
/// # sparsec::set_max_memory(None);
/// # Ok::<(), sparsec::Error>(())
/// ```
pub fn set_max_memory(bytes: Option<usize>) {
    sparsec_runtime::set_max_memory(bytes);
}

/// Runs `work`, and lets `should_stop` interrupt the kernel calls that it makes.
///
/// While a call is running, this thread calls `should_stop` about ten times a second. Once that has returned true, the
/// call soon fails with [`ErrorKind::Interrupted`], and so does any later long call in `work`.
///
/// A short call always runs to its end, and is not slowed down. An interrupted call may leave its outputs partly
/// written.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// let endless = sparsec::Kernel::compile("kernel k(x: f64[N]) -> (y: f64) { y = sum[i, j](tanh(x[i] * x[j])) }")?;
/// let x = sparsec::Tensor::dense(&[1_000_000], vec![1.0; 1_000_000])?;
/// let deadline = Instant::now() + Duration::from_millis(200);
/// let outcome = sparsec::interruptible(|| Instant::now() > deadline, || endless.call(&[&x]));
/// assert_eq!(outcome.unwrap_err().kind(), sparsec::ErrorKind::Interrupted);
/// # Ok::<(), sparsec::Error>(())
/// ```
pub fn interruptible<T>(should_stop: impl FnMut() -> bool, work: impl FnOnce() -> T) -> T {
    sparsec_runtime::system::interrupt::watch(should_stop, work)
}

/// Items that only sparsec's own programs need. **They may change or be removed in any release.**
pub mod unstable {
    pub use crate::command::main as run_command;

    /// Sharing GPU memory and streams with other libraries.
    pub mod gpu {
        pub use crate::unstable_gpu::*;
    }
}

/// Asserts that the public types are `Send` and `Sync`. Users rely on that, and a new field could silently break it.
const _: () = {
    const fn assert_send_and_sync<T: Send + Sync>() {}
    const fn assert_send<T: Send>() {}
    assert_send_and_sync::<(Kernel, Prepared, Parameter, Options, Profile, Split, KernelBuilder, Expr, Error)>();
    assert_send_and_sync::<(Tensor, DeviceTensor, Values, Indices, Level, Arrays, Pruned, Pruning, ReadOptions)>();
    assert_send::<Output>();
};

/// The Rust examples in the manual run as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/rust.md")]
#[doc = include_str!("../docs/gpu.md")]
struct Manual;
