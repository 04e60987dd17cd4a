//! N:M sparsity with the interface of JAX's former `jax.experimental.sparse.nm`.

use pyo3::prelude::*;
use sparsec::{DimensionNumbers, Side};

use crate::detach::detached;
use crate::tensor::PyTensor;

#[pyfunction]
pub fn nm_pack(py: Python, mask: &PyTensor, n: usize, m: usize) -> PyResult<PyTensor> {
    detached(py, || sparsec::nm_pack(&mask.inner, n, m)).map(PyTensor::owning)
}

/// `operands` are the left side, the right side and the metadata.
#[pyfunction]
pub fn nm_spmm(
    py: Python,
    operands: [PyRef<PyTensor>; 3],
    contracting: [usize; 2],
    batch: Vec<[usize; 2]>,
    is_left_sparse: bool,
    element: &str,
) -> PyResult<PyTensor> {
    let [lhs, rhs, metadata] = operands.each_ref().map(|operand| &operand.inner);
    let numbers = DimensionNumbers::new(contracting).batch(&batch);
    let side = if is_left_sparse { Side::Left } else { Side::Right };
    detached(py, || sparsec::nm_spmm(lhs, rhs, metadata, numbers, side, element.parse()?)).map(PyTensor::owning)
}
