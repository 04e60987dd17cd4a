//! `sparsec._native`: the public Rust API, for the Python code beside it. `_native.pyi` has its types.

mod array;
mod detach;
mod error;
mod kernel;
mod tensor;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        error::SourceError,
        kernel::{Kernel, Parameter, Prepared, Profile, Split},
        tensor::Tensor,
    };

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        crate::detach::make_forks_wait(module.py())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }

    #[pyfunction]
    fn run_command(arguments: Vec<OsString>) -> u8 {
        sparsec::unstable::run_command(arguments)
    }

    /// Gives the system back any memory that is being kept for later calls.
    #[pyfunction]
    fn release_spare_memory() {
        sparsec::release_spare_memory();
    }

    /// From now on, arrays of 32 MiB or more in all that would take the process past this many bytes are a `MemoryError`.
    /// With `None`, as at first, the limit is what the machine has free.
    #[pyfunction]
    #[pyo3(signature = (bytes, /))]
    fn set_max_memory(bytes: Option<usize>) {
        sparsec::set_max_memory(bytes);
    }
}
