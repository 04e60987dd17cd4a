//! The Python class for a tensor, which may borrow NumPy's memory so that a call copies no argument.
//!
//! The wrapped tensor claims to be `'static`. That is sound because of three invariants. This file keeps the first, and
//! the Python package keeps the others:
//!
//! 1. A [`PyTensor`] keeps alive every NumPy array that it borrows.
//! 2. A tensor that borrows indices is not used after the user's code has run again, since that could change them.
//! 3. A tensor that lives longer than that borrows only values, of a type for which every bit pattern is valid.

use std::fmt::Write;
use std::path::PathBuf;

use numpy::prelude::*;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sparsec::{Element, Level, LevelArrays, Pruning};

use crate::array::{self, NumPyArray, to_numpy};
use crate::detach::detached;
use crate::error::to_exception;

type StaticTensor = sparsec::Tensor<'static>;
type OptionalArray<'py> = Option<Bound<'py, PyAny>>;

#[pyclass(name = "Tensor", module = "sparsec._native")]
pub struct PyTensor {
    pub inner: StaticTensor,
    /// The NumPy arrays whose memory `inner` may borrow. Holding them keeps that memory alive.
    #[pyo3(get)]
    borrowed_arrays: Vec<Py<PyAny>>,
    #[pyo3(get)]
    format: String,
}

impl PyTensor {
    /// Wraps a tensor that borrows no memory, such as a kernel's result.
    pub fn owning(inner: StaticTensor) -> PyTensor {
        PyTensor::new(inner, Vec::new())
    }

    fn new(inner: StaticTensor, borrowed_arrays: Vec<Py<PyAny>>) -> PyTensor {
        PyTensor { format: inner.format(), inner, borrowed_arrays }
    }

    /// Wraps the tensor that `make` computes from this one. It may share this tensor's memory, so it keeps the same
    /// NumPy arrays alive.
    fn derive(
        &self,
        py: Python,
        make: impl FnOnce(&StaticTensor) -> sparsec::Result<StaticTensor> + Send,
    ) -> PyResult<PyTensor> {
        let borrowed_arrays = self.borrowed_arrays.iter().map(|array| array.clone_ref(py)).collect();
        Ok(PyTensor::new(detached(py, || make(&self.inner))?, borrowed_arrays))
    }
}

/// A key for the cache of traced functions. It has all that a trace depends on: the element type, the format, and which
/// sizes are 1.
pub fn kind_of(element: Element, format: &str, shape: &[usize]) -> String {
    let mut kind = String::with_capacity(32);
    _ = write!(kind, "{element}{format}");
    kind.extend(shape.iter().map(|&size| if size == 1 { '1' } else { '?' }));
    kind
}

#[pymethods]
impl PyTensor {
    #[staticmethod]
    fn dense(values: NumPyArray) -> PyResult<PyTensor> {
        // SAFETY: the new tensor holds the array in `borrowed_arrays`, which keeps it alive.
        let inner = StaticTensor::dense(values.shape(), unsafe { array::values(&values) }?).map_err(to_exception)?;
        Ok(PyTensor::new(inner, vec![values.into_any().unbind()]))
    }

    #[staticmethod]
    fn from_levels(
        py: Python,
        shape: Vec<usize>,
        format: &str,
        levels: Vec<(Option<NumPyArray>, Option<NumPyArray>)>,
        values: NumPyArray,
        copies_indices: bool,
    ) -> PyResult<PyTensor> {
        let mut borrowed_arrays = vec![values.clone().into_any().unbind()];
        let mut indices = |array: NumPyArray| {
            borrowed_arrays.extend((!copies_indices).then(|| array.clone().into_any().unbind()));
            // SAFETY: either the indices are copied, or the tensor keeps their array alive and the Python package uses
            // the tensor only before the user's code runs again.
            unsafe { array::indices(&array, copies_indices) }
        };
        let level = |arrays| match arrays {
            (Some(positions), Some(coordinates)) => Ok(Level::compressed(indices(positions)?, indices(coordinates)?)),
            (None, Some(coordinates)) => indices(coordinates).map(Level::singleton),
            _ => Ok(Level::dense()),
        };
        let levels: Vec<Level> = levels.into_iter().map(level).collect::<PyResult<_>>()?;
        // SAFETY: the new tensor holds the array in `borrowed_arrays`, which keeps it alive.
        let values = unsafe { array::values(&values) }?;
        Ok(PyTensor::new(detached(py, || StaticTensor::from_levels(&shape, format, levels, values))?, borrowed_arrays))
    }

    /// Makes a tensor from the arrays of JAX's `BCSR` if there is an `indptr`, and otherwise of its `BCOO`. The indices
    /// are copied, so the result borrows only from `data`.
    #[staticmethod]
    fn from_jax(
        py: Python,
        shape: Vec<usize>,
        data: &PyTensor,
        indices: &PyTensor,
        indptr: Option<&PyTensor>,
    ) -> PyResult<PyTensor> {
        data.derive(py, |data| match indptr {
            Some(indptr) => StaticTensor::bcsr(&shape, data, &indices.inner, &indptr.inner),
            None => StaticTensor::bcoo(&shape, data, &indices.inner),
        })
    }

    #[staticmethod]
    fn concatenate(py: Python, parts: Vec<PyRef<PyTensor>>, axis: usize) -> PyResult<PyTensor> {
        let parts = Vec::from_iter(parts.iter().map(|part| &part.inner));
        detached(py, || StaticTensor::concatenate(&parts, axis)).map(PyTensor::owning)
    }

    #[staticmethod]
    fn read(py: Python, path: PathBuf) -> PyResult<PyTensor> {
        detached(py, || StaticTensor::read(&path)).map(PyTensor::owning)
    }

    fn write(&self, py: Python, path: PathBuf) -> PyResult<()> {
        detached(py, || self.inner.write(&path))
    }

    /// Prunes to `nm` if that is given, and otherwise to `density`.
    fn prune(&self, py: Python, density: f64, block: Option<[usize; 2]>, nm: Option<[usize; 2]>) -> PyResult<PyTensor> {
        let pruning = match (nm, block) {
            (Some([kept, group]), _) => Pruning::nm(kept, group),
            (None, Some(block)) => Pruning::blocks(density, block),
            (None, None) => Pruning::elements(density),
        };
        detached(py, || self.inner.prune(pruning)).map(|pruned| PyTensor::owning(pruned.tensor))
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.inner.shape())
    }

    #[getter]
    fn element(&self) -> String {
        self.inner.element().to_string()
    }

    #[getter]
    fn kind(&self) -> String {
        /// Up to this size, an array with an element for each row is affordable whatever the entries are.
        const AFFORDABLE_SIZE: usize = 1 << 24;
        let (kind, shape) = (kind_of(self.inner.element(), &self.format, self.inner.shape()), self.inner.shape());
        let smallest = shape.iter().copied().min().unwrap_or(0);
        if smallest > AFFORDABLE_SIZE && smallest > self.inner.bytes() { kind + "hypersparse" } else { kind }
    }

    #[getter]
    fn is_dense(&self) -> bool {
        self.inner.is_dense()
    }

    #[getter]
    fn block_shape(&self) -> Vec<usize> {
        self.inner.block_shape()
    }

    #[getter]
    fn bytes(&self) -> usize {
        self.inner.bytes()
    }

    fn nnz(&self) -> usize {
        self.inner.nnz()
    }

    /// Another handle to the same arrays.
    fn share(&self, py: Python) -> PyResult<PyTensor> {
        self.derive(py, |tensor| Ok(tensor.clone()))
    }

    /// A tensor that borrows nothing from NumPy. Only the borrowed arrays are copied.
    fn copy(&self, py: Python) -> PyResult<PyTensor> {
        detached(py, || self.inner.to_static()).map(PyTensor::owning)
    }

    fn to_format(&self, py: Python, format: &str) -> PyResult<PyTensor> {
        self.derive(py, |tensor| tensor.to_format(format))
    }

    fn to_element(&self, py: Python, element: &str) -> PyResult<PyTensor> {
        self.derive(py, |tensor| tensor.to_element(element.parse()?))
    }

    fn retain(&self, py: Python, mask: &PyTensor) -> PyResult<PyTensor> {
        self.derive(py, |tensor| tensor.retain(&mask.inner))
    }

    fn slice(&self, py: Python, axis: usize, start: usize, end: usize) -> PyResult<PyTensor> {
        self.derive(py, |tensor| tensor.slice(axis, start..end))
    }

    fn count_along(&self, py: Python, axis: usize, width: usize) -> PyResult<Vec<usize>> {
        detached(py, || self.inner.count_along(axis, width))
    }

    fn is_identical_to(&self, other: &Bound<PyAny>) -> bool {
        other.cast::<PyTensor>().is_ok_and(|other| self.inner.is_identical_to(&other.borrow().inner))
    }

    fn to_svg(&self, py: Python, title: &str) -> PyResult<String> {
        detached(py, || self.inner.to_svg(title))
    }

    /// Moves the tensor into NumPy arrays that nothing else shares, and leaves this handle unusable. Returns the
    /// positions and coordinates of each level, and the values.
    #[expect(clippy::type_complexity)]
    fn take<'py>(
        &mut self,
        py: Python<'py>,
    ) -> PyResult<(Vec<(OptionalArray<'py>, OptionalArray<'py>)>, Bound<'py, PyAny>)> {
        let arrays =
            std::mem::replace(&mut self.inner, StaticTensor::scalar(false)).into_arrays().map_err(to_exception)?;
        let optional = |array: Option<_>| array.map(|array| to_numpy(py, array)).transpose();
        let level = |level: LevelArrays| Ok((optional(level.positions)?, optional(level.coordinates)?));
        let levels = arrays.levels.into_iter().map(level).collect::<PyResult<_>>()?;
        Ok((levels, to_numpy(py, arrays.values)?))
    }
}
