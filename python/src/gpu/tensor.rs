//! The Python class for a tensor on the GPU. It has the same attributes as the class for one on the host, so that
//! tracing and binding a call need not tell them apart.

use std::sync::OnceLock;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyString, PyTuple};
use sparsec::DeviceTensor;
use sparsec::unstable::gpu::{self, IndexFault, MemoryReuse, Stream};

use super::dlpack::{self, ImportedArray, PyExportedArray};
use super::stream::{LibraryStream, detached_on};
use crate::error::to_exception;
use crate::tensor::{PyTensor, kind_of};

#[pyclass(name = "DeviceTensor", module = "sparsec._native")]
pub struct PyDeviceTensor {
    /// `None` once the arrays have been taken.
    inner: Option<DeviceTensor>,
    /// The stream on which the tensor was made. Its own methods queue their work there.
    stream: Stream,
    /// Caches [`PyDeviceTensor::kind`], which every call of a jitted function reads.
    kind: OnceLock<Py<PyString>>,
}

fn already_taken() -> PyErr {
    PyValueError::new_err("the tensor's arrays have been taken")
}

impl PyDeviceTensor {
    pub fn new(tensor: DeviceTensor, stream: &Stream) -> PyDeviceTensor {
        PyDeviceTensor { inner: Some(tensor), stream: stream.clone(), kind: OnceLock::new() }
    }

    pub fn inner(&self) -> PyResult<&DeviceTensor> {
        self.inner.as_ref().ok_or_else(already_taken)
    }

    fn run<T: Send>(&self, py: Python, work: impl FnOnce(&DeviceTensor) -> sparsec::Result<T> + Send) -> PyResult<T> {
        let tensor = self.inner()?;
        detached_on(py, &self.stream, || work(tensor))
    }

    fn derive(
        &self,
        py: Python,
        make: impl FnOnce(&DeviceTensor) -> sparsec::Result<DeviceTensor> + Send,
    ) -> PyResult<PyDeviceTensor> {
        Ok(PyDeviceTensor::new(self.run(py, make)?, &self.stream))
    }
}

#[pymethods]
impl PyDeviceTensor {
    /// Borrows the dense array in a DLPack capsule, or returns `None` unless it is contiguous in some order of its
    /// dimensions.
    #[staticmethod]
    fn dense(py: Python, capsule: &Bound<PyCapsule>, stream: LibraryStream) -> PyResult<Option<PyDeviceTensor>> {
        let Some(ImportedArray { shape, order, values }) = dlpack::import(capsule, &stream)? else { return Ok(None) };
        // Only an array that must be copied gives the GPU work to do, and releasing the GIL is costly beside the rest.
        let tensor = match values.is_aligned() {
            true => gpu::dense(&shape, &order, values).map_err(to_exception)?,
            false => detached_on(py, &stream.stream, || gpu::dense(&shape, &order, values))?,
        };
        Ok(Some(PyDeviceTensor::new(tensor, &stream.stream)))
    }

    /// Validates and borrows a sparse tensor's arrays: its positions unless it is `coo`, its coordinates and its
    /// values. If they are no tensor as they stand, returns "disordered" or "malformed".
    #[staticmethod]
    fn sparse(
        py: Python,
        shape: Vec<usize>,
        format: &str,
        capsules: Vec<Bound<PyCapsule>>,
        stream: LibraryStream,
    ) -> PyResult<Py<PyAny>> {
        let arrays = capsules.iter().map(|capsule| dlpack::import_row_major(capsule, &stream));
        let outcome = match arrays.collect::<PyResult<Option<_>>>()? {
            Some(arrays) => detached_on(py, &stream.stream, || gpu::sparse(&shape, format, arrays))?,
            None => Err(IndexFault::Malformed),
        };
        match outcome {
            Ok(tensor) => PyDeviceTensor::new(tensor, &stream.stream).into_py_any(py),
            Err(IndexFault::Disordered) => "disordered".into_py_any(py),
            Err(IndexFault::Malformed) => "malformed".into_py_any(py),
        }
    }

    #[staticmethod]
    fn upload(py: Python, tensor: &PyTensor, stream: LibraryStream) -> PyResult<PyDeviceTensor> {
        let tensor = &tensor.inner;
        Ok(PyDeviceTensor::new(detached_on(py, &stream.stream, || gpu::upload(tensor))?, &stream.stream))
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.inner()?.shape())
    }

    #[getter]
    fn element(&self) -> PyResult<String> {
        Ok(self.inner()?.element().to_string())
    }

    #[getter]
    fn format(&self) -> PyResult<String> {
        self.inner().map(|tensor| if tensor.is_row_major() { "dense".into() } else { tensor.format() })
    }

    /// A key for the cache of traced functions. It differs from that of a tensor on the host, since a function may ask
    /// where its arguments are.
    #[getter]
    fn kind(&self, py: Python) -> PyResult<&Py<PyString>> {
        if let Some(kind) = self.kind.get() {
            return Ok(kind);
        }
        let tensor = self.inner()?;
        let kind = PyString::new(py, &(kind_of(tensor.element(), &self.format()?, tensor.shape()) + "@gpu"));
        Ok(self.kind.get_or_init(|| kind.unbind()))
    }

    #[getter]
    fn is_dense(&self) -> PyResult<bool> {
        Ok(self.inner()?.is_dense())
    }

    /// Whether another library owns any of the arrays, and so could change them.
    #[getter]
    fn is_borrowed(&self) -> PyResult<bool> {
        self.inner().map(gpu::is_borrowed)
    }

    #[getter]
    fn block_shape(&self) -> PyResult<Vec<usize>> {
        Ok(self.inner()?.block_shape())
    }

    #[getter]
    fn bytes(&self) -> PyResult<usize> {
        Ok(self.inner()?.bytes())
    }

    fn nnz(&self, py: Python) -> PyResult<usize> {
        self.run(py, gpu::nnz)
    }

    /// Another handle to the same arrays.
    fn share(&self) -> PyResult<PyDeviceTensor> {
        Ok(PyDeviceTensor::new(self.inner()?.clone(), &self.stream))
    }

    /// A tensor that borrows nothing. Only the borrowed arrays are copied.
    fn copy(&self, py: Python) -> PyResult<PyDeviceTensor> {
        self.derive(py, |tensor| gpu::into_owned(tensor.clone()))
    }

    fn to_host(&self, py: Python) -> PyResult<PyTensor> {
        self.run(py, DeviceTensor::to_host).map(PyTensor::owning)
    }

    fn to_format(&self, py: Python, format: &str) -> PyResult<PyDeviceTensor> {
        self.derive(py, |tensor| gpu::convert(tensor, tensor.element(), Some(format)))
    }

    fn to_element(&self, py: Python, element: &str) -> PyResult<PyDeviceTensor> {
        self.derive(py, |tensor| gpu::convert(tensor, element.parse()?, None))
    }

    /// The tensor in this element type and format, owning its arrays, and analysed so that calls on it never wait.
    fn for_many_calls(&self, py: Python, element: &str, format: Option<&str>) -> PyResult<PyDeviceTensor> {
        self.derive(py, |tensor| gpu::for_many_calls(tensor, element.parse()?, format))
    }

    /// Keeps the entries at which `mask` is not zero. Any that must go are removed on the host.
    fn retain(&self, py: Python, mask: &PyDeviceTensor) -> PyResult<PyDeviceTensor> {
        let mask = mask.inner()?;
        self.derive(py, |tensor| match gpu::has_zero(mask)? {
            true => gpu::upload(&tensor.to_host()?.retain(&mask.to_host()?)?),
            false => Ok(tensor.clone()),
        })
    }

    /// Whether `other` is a tensor on the GPU with the same contents. Unless they share their arrays, this compares
    /// copies on the host.
    fn is_identical_to(&self, py: Python, other: &Bound<PyAny>) -> PyResult<bool> {
        let Ok(other) = other.cast::<PyDeviceTensor>().map(Bound::borrow) else { return Ok(false) };
        Ok(gpu::is_same(self.inner()?, other.inner()?)
            || self.to_host(py)?.inner.is_identical_to(&other.to_host(py)?.inner))
    }

    /// Moves the tensor, in `format`, into arrays that nothing else shares, and leaves this handle unusable. They are
    /// in the order of [`PyDeviceTensor::sparse`], and are for a library whose current stream is `stream`.
    /// `stays_on_stream` promises that the library orders any use on other streams before it frees them.
    fn take(
        &mut self,
        py: Python,
        format: &str,
        stream: LibraryStream,
        stays_on_stream: bool,
        needs_wide_indices: bool,
    ) -> PyResult<Vec<PyExportedArray>> {
        let tensor = self.inner.take().ok_or_else(already_taken)?;
        let arrays = detached_on(py, &stream.stream, || {
            let converted = gpu::convert(&tensor, tensor.element(), Some(format))?;
            // While the two share arrays, those would have to be copied.
            drop(tensor);
            gpu::take_arrays(converted, needs_wide_indices)
        })?;
        let reuse = if stays_on_stream { MemoryReuse::InStreamOrder } else { MemoryReuse::AtOnce };
        Ok(arrays.into_iter().map(|array| PyExportedArray::new(array, stream.stream.clone(), reuse)).collect())
    }
}
