//! A tensor that may borrow NumPy's memory.
//!
//! Invariant: a [`Tensor`] keeps alive every array that its `inner` borrows. The Python code beside it sees to the rest: a
//! tensor with borrowed indices is not used once the caller's code has run again, and a lasting one borrows only values for
//! which any bits are valid.

use numpy::prelude::*;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sparsec::{Level, LevelArrays};

use crate::array::{self, NumPy, to_numpy};
use crate::detach::detached;
use crate::error::raise;

type Inner = sparsec::Tensor<'static>;
type Optional<'py> = Option<Bound<'py, PyAny>>;

#[pyclass(module = "sparsec._native")]
pub struct Tensor {
    pub inner: Inner,
    /// The NumPy arrays that it may borrow.
    #[pyo3(get)]
    lenders: Vec<Py<PyAny>>,
    #[pyo3(get)]
    format: String,
}

impl Tensor {
    /// `inner` must borrow nothing, as a kernel's result does not.
    pub fn owning(inner: Inner) -> Tensor {
        Tensor::new(inner, Vec::new())
    }

    fn new(inner: Inner, lenders: Vec<Py<PyAny>>) -> Tensor {
        Tensor { format: inner.format(), inner, lenders }
    }

    /// What `make` gives, which may borrow what this tensor does.
    fn derived(&self, py: Python, make: impl FnOnce(&Inner) -> sparsec::Result<Inner> + Send) -> PyResult<Tensor> {
        let lenders = self.lenders.iter().map(|own| own.clone_ref(py)).collect();
        Ok(Tensor::new(detached(py, || make(&self.inner))?, lenders))
    }
}

#[pymethods]
impl Tensor {
    #[staticmethod]
    fn dense(values: NumPy) -> PyResult<Tensor> {
        // SAFETY: the tensor keeps the array.
        let inner = Inner::dense(values.shape(), unsafe { array::values(&values) }?).map_err(raise)?;
        Ok(Tensor::new(inner, vec![values.into_any().unbind()]))
    }

    #[staticmethod]
    fn from_levels(
        py: Python,
        shape: Vec<usize>,
        format: &str,
        levels: Vec<(Option<NumPy>, Option<NumPy>)>,
        values: NumPy,
        copies_indices: bool,
    ) -> PyResult<Tensor> {
        let mut lenders = vec![values.clone().into_any().unbind()];
        let mut indices = |array: NumPy| {
            lenders.extend((!copies_indices).then(|| array.clone().into_any().unbind()));
            // SAFETY: they are copied, or else the invariant holds.
            unsafe { array::indices(&array, copies_indices) }
        };
        let level = |arrays| match arrays {
            (Some(positions), Some(coordinates)) => Ok(Level::compressed(indices(positions)?, indices(coordinates)?)),
            (None, Some(coordinates)) => indices(coordinates).map(Level::singleton),
            _ => Ok(Level::dense()),
        };
        let levels: Vec<Level> = levels.into_iter().map(level).collect::<PyResult<_>>()?;
        // SAFETY: the tensor keeps the array.
        let values = unsafe { array::values(&values) }?;
        Ok(Tensor::new(detached(py, || Inner::from_levels(&shape, format, levels, values))?, lenders))
    }

    /// It has its own indices.
    #[staticmethod]
    fn from_jax(
        py: Python,
        shape: Vec<usize>,
        data: &Tensor,
        indices: &Tensor,
        indptr: Option<&Tensor>,
    ) -> PyResult<Tensor> {
        data.derived(py, |data| match indptr {
            Some(indptr) => Inner::bcsr(&shape, data, &indices.inner, &indptr.inner),
            None => Inner::bcoo(&shape, data, &indices.inner),
        })
    }

    #[staticmethod]
    fn concatenate(py: Python, parts: Vec<PyRef<Tensor>>, axis: usize) -> PyResult<Tensor> {
        let parts = Vec::from_iter(parts.iter().map(|part| &part.inner));
        detached(py, || Inner::concatenate(&parts, axis)).map(Tensor::owning)
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.inner.shape())
    }

    #[getter]
    fn element(&self) -> String {
        self.inner.element().to_string()
    }

    /// All that a trace depends on: the element, the format, and which sizes are 1.
    #[getter]
    fn kind(&self) -> String {
        let sizes = self.inner.shape().iter().map(|&size| if size == 1 { "1" } else { "?" });
        [&*self.element(), &self.format].into_iter().chain(sizes).collect()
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
    fn share(&self, py: Python) -> PyResult<Tensor> {
        self.derived(py, |own| Ok(own.clone()))
    }

    /// The same, with a copy of whatever is borrowed.
    fn copy(&self, py: Python) -> PyResult<Tensor> {
        detached(py, || self.inner.to_static()).map(Tensor::owning)
    }

    fn to_format(&self, py: Python, format: &str) -> PyResult<Tensor> {
        self.derived(py, |own| own.to_format(format))
    }

    fn to_element(&self, py: Python, element: &str) -> PyResult<Tensor> {
        self.derived(py, |own| own.to_element(element.parse()?))
    }

    fn retain(&self, py: Python, mask: &Tensor) -> PyResult<Tensor> {
        self.derived(py, |own| own.retain(&mask.inner))
    }

    fn slice(&self, py: Python, axis: usize, start: usize, end: usize) -> PyResult<Tensor> {
        self.derived(py, |own| own.slice(axis, start..end))
    }

    fn count_along(&self, py: Python, axis: usize, width: usize) -> PyResult<Vec<usize>> {
        detached(py, || self.inner.count_along(axis, width))
    }

    fn is_identical_to(&self, other: &Tensor) -> bool {
        self.inner.is_identical_to(&other.inner)
    }

    fn to_svg(&self, py: Python, title: &str) -> PyResult<String> {
        detached(py, || self.inner.to_svg(title))
    }

    /// Empties this handle into arrays that nothing else shares: each level's positions and coordinates, and the values.
    #[expect(clippy::type_complexity)]
    fn take<'py>(&mut self, py: Python<'py>) -> PyResult<(Vec<(Optional<'py>, Optional<'py>)>, Bound<'py, PyAny>)> {
        let arrays = std::mem::replace(&mut self.inner, Inner::scalar(false)).into_arrays().map_err(raise)?;
        let optional = |array: Option<_>| array.map(|own| to_numpy(py, own)).transpose();
        let level = |own: LevelArrays| Ok((optional(own.positions)?, optional(own.coordinates)?));
        let levels = arrays.levels.into_iter().map(level).collect::<PyResult<_>>()?;
        Ok((levels, to_numpy(py, arrays.values)?))
    }
}
