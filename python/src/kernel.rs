//! The Python classes for a kernel and the objects that it returns. Unlike the Rust API, a call here converts each
//! argument to its parameter's element type and format.

use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyNotImplementedError;
use pyo3::prelude::*;
use sparsec::{Combination, Options};

use crate::detach::detached;
use crate::gpu::{self, GpuOperand, LibraryStream};
use crate::tensor::PyTensor;

type TensorArguments<'py> = Vec<PyRef<'py, PyTensor>>;

/// Converts each argument to fit its parameter, and runs `work` on the converted tensors, all with the GIL released.
fn with_converted<T: Send>(
    py: Python,
    parameters: &[sparsec::Parameter],
    arguments: &TensorArguments,
    work: impl FnOnce(&[&sparsec::Tensor]) -> sparsec::Result<T> + Send,
) -> PyResult<T> {
    let tensors = Vec::from_iter(arguments.iter().map(|argument| &argument.inner));
    detached(py, || {
        let converted = parameters.iter().zip(tensors).map(|(parameter, tensor)| parameter.convert(tensor));
        work(&Vec::from_iter(&converted.collect::<sparsec::Result<Vec<_>>>()?))
    })
}

fn wrap_results(results: Vec<sparsec::Tensor<'static>>) -> Vec<PyTensor> {
    results.into_iter().map(PyTensor::owning).collect()
}

#[pyclass(frozen, name = "Kernel", module = "sparsec._native")]
pub struct PyKernel {
    inner: sparsec::Kernel,
    parameters: Vec<sparsec::Parameter>,
}

impl PyKernel {
    fn of(inner: sparsec::Kernel) -> PyKernel {
        PyKernel { parameters: inner.parameters(), inner }
    }
}

#[pymethods]
impl PyKernel {
    #[new]
    #[expect(clippy::too_many_arguments)]
    fn new(
        py: Python,
        source: &str,
        name: Option<&str>,
        dims: Vec<(String, usize)>,
        target: &str,
        threads: Option<usize>,
        machine: Option<&str>,
        settings: Vec<(String, String)>,
        disabled: Vec<String>,
        schedule: Option<&str>,
        tuning_budget: Option<Duration>,
    ) -> PyResult<PyKernel> {
        let mut options = name.into_iter().fold(Options::new(), Options::kernel);
        options = threads.into_iter().fold(options, Options::threads);
        options = machine.into_iter().fold(options, Options::machine);
        options = schedule.into_iter().fold(options, Options::schedule);
        options = tuning_budget.into_iter().fold(options, Options::tune);
        options = dims.iter().fold(options, |options, (name, size)| options.dim(name, *size));
        options = settings.iter().fold(options, |options, (key, value)| options.set(key, value));
        options = disabled.iter().fold(options, |options, name| options.disable(name));
        detached(py, || sparsec::Kernel::compile_with(source, &options.target(target.parse()?))).map(PyKernel::of)
    }

    #[getter]
    fn name(&self) -> &str {
        self.inner.name()
    }

    #[getter]
    fn target(&self) -> String {
        self.inner.target().to_string()
    }

    #[getter]
    fn parameters(&self) -> Vec<PyParameter> {
        self.parameters.iter().cloned().map(PyParameter).collect()
    }

    #[getter]
    fn results(&self) -> Vec<PyParameter> {
        self.inner.results().into_iter().map(PyParameter).collect()
    }

    fn call(&self, py: Python, arguments: TensorArguments) -> PyResult<Vec<PyTensor>> {
        with_converted(py, &self.parameters, &arguments, |tensors| self.inner.call_all(tensors)).map(wrap_results)
    }

    /// Calls the kernel, or its `prepared` form, on the GPU. `operands` has one for each parameter, `static` or not.
    fn call_on_gpu(
        &self,
        py: Python,
        operands: Vec<GpuOperand>,
        stream: LibraryStream,
        allocators: Vec<Option<Bound<PyAny>>>,
        prepared: Option<&PyPrepared>,
    ) -> PyResult<Vec<Py<PyAny>>> {
        let callee = (&self.inner, &self.parameters[..], prepared.map(|prepared| &prepared.inner));
        gpu::call(py, callee, &operands, &stream, &allocators)
    }

    fn explain_on_gpu(&self, py: Python, operands: Vec<GpuOperand>, stream: LibraryStream) -> PyResult<String> {
        gpu::explain(py, (&self.inner, &self.parameters), &operands, &stream)
    }

    fn prepare(&self, py: Python, arguments: TensorArguments) -> PyResult<PyPrepared> {
        let inner = with_converted(py, &self.parameters, &arguments, |tensors| self.inner.prepare(tensors))?;
        Ok(PyPrepared {
            inner,
            parameters: self.parameters.iter().filter(|param| !param.is_static()).cloned().collect(),
        })
    }

    fn static_saving(&self, py: Python, arguments: TensorArguments) -> PyResult<f64> {
        with_converted(py, &self.parameters, &arguments, |tensors| self.inner.static_saving(tensors))
    }

    fn without_static(&self, py: Python) -> PyResult<PyKernel> {
        detached(py, || self.inner.without_static()).map(PyKernel::of)
    }

    fn simulate(&self, py: Python, arguments: TensorArguments) -> PyResult<(Vec<PyTensor>, PyProfile)> {
        let (results, profile) =
            with_converted(py, &self.parameters, &arguments, |tensors| self.inner.simulate(tensors))?;
        Ok((wrap_results(results), PyProfile(profile)))
    }

    fn explain(&self, py: Python, arguments: Option<TensorArguments>) -> PyResult<String> {
        match arguments {
            Some(arguments) => with_converted(py, &self.parameters, &arguments, |tensors| self.inner.explain(tensors)),
            None => detached(py, || self.inner.explain_latest()),
        }
    }

    fn schedule(&self, py: Python, arguments: TensorArguments) -> PyResult<String> {
        with_converted(py, &self.parameters, &arguments, |tensors| self.inner.schedule(tensors))
    }

    fn result_shapes(&self, py: Python, shapes: Vec<Vec<usize>>) -> PyResult<Vec<Vec<usize>>> {
        detached(py, || self.inner.result_shapes(&Vec::from_iter(shapes.iter().map(Vec::as_slice))))
    }

    fn splits(&self, py: Python) -> PyResult<Vec<PySplit>> {
        Ok(detached(py, || self.inner.splits())?.into_iter().map(PySplit).collect())
    }
}

#[pyclass(frozen, name = "Parameter", module = "sparsec._native")]
pub struct PyParameter(sparsec::Parameter);

#[pymethods]
impl PyParameter {
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn element(&self) -> String {
        self.0.element().to_string()
    }

    #[getter]
    fn format(&self) -> String {
        self.0.format()
    }

    #[getter]
    fn is_static(&self) -> bool {
        self.0.is_static()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

#[pyclass(frozen, name = "Prepared", module = "sparsec._native")]
pub struct PyPrepared {
    inner: sparsec::Prepared,
    /// The parameters that a call takes, which are those that are not `static`.
    parameters: Vec<sparsec::Parameter>,
}

#[pymethods]
impl PyPrepared {
    fn call(&self, py: Python, arguments: TensorArguments) -> PyResult<Vec<PyTensor>> {
        with_converted(py, &self.parameters, &arguments, |tensors| self.inner.call_all(tensors)).map(wrap_results)
    }
}

#[pyclass(frozen, name = "Split", module = "sparsec._native")]
pub struct PySplit(sparsec::Split);

#[pymethods]
impl PySplit {
    #[getter]
    fn kernel(&self) -> PyKernel {
        PyKernel::of(self.0.kernel().clone())
    }

    #[getter]
    fn step(&self) -> usize {
        self.0.step()
    }

    #[getter]
    fn operands(&self) -> Vec<(usize, Option<usize>)> {
        self.0.operands().iter().map(|share| (share.parameter, share.axis)).collect()
    }

    /// How to combine the parts of each result: an axis to concatenate along, or the name of another combination.
    #[getter]
    fn results(&self, py: Python) -> PyResult<Vec<Py<PyAny>>> {
        let to_python = |combination: &Combination| match combination {
            Combination::Concatenate(axis) => axis.into_py_any(py),
            Combination::Sum => "sum".into_py_any(py),
            Combination::Product => "product".into_py_any(py),
            Combination::Min => "min".into_py_any(py),
            Combination::Max => "max".into_py_any(py),
            Combination::Same => "same".into_py_any(py),
            other => Err(PyNotImplementedError::new_err(format!("the combination {other:?}"))),
        };
        self.0.results().iter().map(to_python).collect()
    }
}

#[pyclass(frozen, name = "Profile", module = "sparsec._native")]
pub struct PyProfile(sparsec::Profile);

#[pymethods]
impl PyProfile {
    #[getter]
    fn cycles(&self) -> u64 {
        self.0.cycles()
    }

    #[getter]
    fn seconds(&self) -> f64 {
        self.0.seconds()
    }

    #[getter]
    fn tflops(&self) -> Option<f64> {
        self.0.tflops()
    }

    #[getter]
    fn peak_tile_bytes(&self) -> u64 {
        self.0.peak_tile_bytes()
    }

    #[getter]
    fn notes(&self) -> &[String] {
        self.0.notes()
    }

    fn summary(&self) -> String {
        self.0.to_string()
    }

    fn html(&self) -> String {
        self.0.html()
    }

    fn timeline(&self) -> PyResult<String> {
        let mut json = Vec::new();
        self.0.write_trace(&mut json)?;
        Ok(String::from_utf8_lossy(&json).into_owned())
    }
}
