//! Calls a kernel on the GPU, with operands that may be on either side.

use std::borrow::Cow;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};
use sparsec::unstable::gpu::{self, BorrowedArray};
use sparsec::{DeviceTensor, Kernel, Parameter, Prepared, Tensor};

use super::dlpack;
use super::stream::{LibraryStream, detached_on};
use super::tensor::PyDeviceTensor;
use crate::tensor::PyTensor;

pub enum GpuOperand<'py> {
    Device(PyRef<'py, PyDeviceTensor>),
    Host(PyRef<'py, PyTensor>),
}

/// This is not derived, because the derived code would build an error for each operand on the host.
impl<'py> FromPyObject<'_, 'py> for GpuOperand<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<GpuOperand<'py>> {
        match object.cast::<PyDeviceTensor>() {
            Ok(tensor) => Ok(GpuOperand::Device(tensor.try_borrow()?)),
            Err(_) => Ok(GpuOperand::Host(object.cast::<PyTensor>()?.try_borrow()?)),
        }
    }
}

/// The tensor of an operand, which can be used without the GIL.
#[derive(Clone, Copy)]
enum OperandTensor<'a> {
    Device(&'a DeviceTensor),
    Host(&'a Tensor<'static>),
}

impl<'a> OperandTensor<'a> {
    fn of(operand: &'a GpuOperand) -> PyResult<OperandTensor<'a>> {
        match operand {
            GpuOperand::Device(tensor) => tensor.inner().map(OperandTensor::Device),
            GpuOperand::Host(tensor) => Ok(OperandTensor::Host(&tensor.inner)),
        }
    }

    fn shape(self) -> &'a [usize] {
        match self {
            OperandTensor::Device(tensor) => tensor.shape(),
            OperandTensor::Host(tensor) => tensor.shape(),
        }
    }

    /// The tensor on the GPU, converted to fit `parameter`.
    fn as_argument(self, parameter: &Parameter) -> sparsec::Result<Cow<'a, DeviceTensor>> {
        match self {
            OperandTensor::Device(tensor) => {
                Ok(gpu::convert_argument(tensor, parameter)?.map_or(Cow::Borrowed(tensor), Cow::Owned))
            }
            OperandTensor::Host(tensor) => gpu::upload(&parameter.convert(tensor)?).map(Cow::Owned),
        }
    }
}

fn with_arguments<'a, T>(
    operands: impl Iterator<Item = (&'a Parameter, &'a OperandTensor<'a>)>,
    work: impl FnOnce(&[&DeviceTensor]) -> sparsec::Result<T>,
) -> sparsec::Result<T> {
    let arguments = operands.map(|(parameter, tensor)| tensor.as_argument(parameter)).collect::<Result<Vec<_>, _>>()?;
    work(&Vec::from_iter(arguments.iter().map(|argument| &**argument)))
}

/// Calls `kernel` on `stream`. If it is `prepared`, the `static` operands are not read.
///
/// `allocators` may have a function at the index of a row-major dense result. That takes a shape, and returns a new
/// array of the library whose stream this is, and its DLPack capsule. The result is then that array, and not a tensor.
pub fn call(
    py: Python,
    (kernel, parameters, prepared): (&Kernel, &[Parameter], Option<&Prepared>),
    operands: &[GpuOperand],
    stream: &LibraryStream,
    allocators: &[Option<Bound<PyAny>>],
) -> PyResult<Vec<Py<PyAny>>> {
    let tensors = operands.iter().map(OperandTensor::of).collect::<PyResult<Vec<_>>>()?;
    // Shapes that do not fit are left for the call to report, unless converting the operands mends them.
    let shapes = match allocators.is_empty() {
        true => Vec::new(),
        false => kernel.result_shapes(&Vec::from_iter(tensors.iter().map(|tensor| tensor.shape()))).unwrap_or_default(),
    };
    let allocate = |(allocator, shape): (&Option<Bound<PyAny>>, Vec<usize>)| {
        let Some(allocator) = allocator else { return Ok((None, None)) };
        let (array, capsule): (Py<PyAny>, Bound<PyCapsule>) =
            allocator.call1((PyTuple::new(py, shape)?,))?.extract()?;
        let values = dlpack::import_row_major(&capsule, stream)?;
        Ok((Some(array), Some(values.ok_or_else(|| PyValueError::new_err("a result's array must be row-major"))?)))
    };
    let (arrays, destinations): (Vec<_>, Vec<Option<BorrowedArray>>) =
        allocators.iter().zip(shapes).map(allocate).collect::<PyResult<_>>()?;
    let passed = parameters.iter().zip(&tensors).filter(|(parameter, _)| prepared.is_none() || !parameter.is_static());
    let results = detached_on(py, &stream.stream, || {
        with_arguments(passed, |arguments| gpu::call(kernel, prepared, arguments, destinations))
    })?;
    let mut arrays = arrays.into_iter();
    let to_python = |result: Option<DeviceTensor>| match (arrays.next().flatten(), result) {
        (Some(array), _) => Ok(array),
        (None, result) => result.map(|tensor| PyDeviceTensor::new(tensor, &stream.stream)).into_py_any(py),
    };
    results.into_iter().map(to_python).collect()
}

pub fn explain(
    py: Python,
    (kernel, parameters): (&Kernel, &[Parameter]),
    operands: &[GpuOperand],
    stream: &LibraryStream,
) -> PyResult<String> {
    let tensors = operands.iter().map(OperandTensor::of).collect::<PyResult<Vec<_>>>()?;
    let operands = parameters.iter().zip(&tensors);
    detached_on(py, &stream.stream, || with_arguments(operands, |arguments| gpu::explain(kernel, arguments)))
}
