//! Converts sparsec's errors to the Python exceptions that users would expect for each kind.

use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use sparsec::ErrorKind;

pyo3::create_exception!(sparsec, SourceError, PyValueError, "An error in the text of a kernel or of a format.");

pub fn to_exception(error: sparsec::Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Source => SourceError::new_err(message),
        ErrorKind::Arguments | ErrorKind::Data => PyValueError::new_err(message),
        ErrorKind::Io => PyOSError::new_err(message),
        ErrorKind::Memory => PyMemoryError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}
