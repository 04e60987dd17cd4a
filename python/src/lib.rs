//! The extension module `sparsec._native`, which exposes the public Rust API to the Python package in `python/sparsec`.
//! Users call that package, not this module. `_native.pyi` declares the module's types.

mod array;
mod detach;
mod error;
mod gpu;
mod kernel;
mod nm;
mod tensor;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        error::SourceError,
        gpu::{PyDeviceTensor, PyExportedArray},
        kernel::{PyKernel, PyParameter, PyPrepared, PyProfile, PySplit},
        nm::{nm_pack, nm_spmm},
        tensor::PyTensor,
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

    /// Returns to the operating system the freed memory that sparsec keeps for reuse by later calls. If a GPU has
    /// been used, this waits for it, and returns its spare memory to the driver.
    #[pyfunction]
    fn release_spare_memory(py: Python) -> PyResult<()> {
        crate::detach::detached(py, || {
            sparsec::release_spare_memory();
            Ok(())
        })
    }

    /// Sets a limit on the memory of the process. Work that would allocate arrays past this many bytes raises
    /// `MemoryError`. The limit is checked once for each 32 MiB of arrays. With `None`, the default, the limit is the
    /// memory that the machine has free.
    #[pyfunction]
    #[pyo3(signature = (bytes, /))]
    fn set_max_memory(bytes: Option<usize>) {
        sparsec::set_max_memory(bytes);
    }
}
