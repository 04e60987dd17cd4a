//! A kernel bound to its `static` operands, so that the work that depends only on them is done once and not in every
//! call.

use std::fmt;

use sparsec_compiler as compiler;

use crate::device::device_tensors;
use crate::{DeviceTensor, Kernel, Output, Result, Tensor, Values};

/// A kernel that holds its `static` operands, already analysed and repacked for fast calls. [`Kernel::prepare`] makes
/// one.
///
/// A call takes only the arguments that are not `static`, in order. Their values, patterns and sizes may differ from
/// call to call.
///
/// ```
/// use sparsec::{Kernel, Tensor};
///
/// let spmv = Kernel::compile("kernel spmv(static a: f64[M, N] csr, x: f64[N]) -> (y: f64[M]) { y = a @ x }")?;
/// let a = Tensor::csr([2, 2], &[0u32, 1, 2], &[1u32, 0], &[2.0, 3.0])?;
/// let x = Tensor::dense(&[2], &[1.0, 10.0])?;
/// let mut prepared = spmv.prepare(&[&a, &x])?;
/// assert_eq!(prepared.call(&[&x])?.values::<f64>()?, [20.0, 3.0]);
///
/// prepared.set_values("a", &[4.0, 5.0])?;
/// assert_eq!(prepared.call(&[&x])?.values::<f64>()?, [40.0, 5.0]);
/// # Ok::<(), sparsec::Error>(())
/// ```
pub struct Prepared {
    pub(crate) kernel: Kernel,
    pub(crate) prepared: compiler::Prepared,
}

impl Prepared {
    /// Calls a kernel that has one result, like [`Kernel::call`]. Leave out the `static` arguments.
    pub fn call(&self, arguments: &[&Tensor]) -> Result<Tensor<'static>> {
        self.kernel.caller(Some(&self.prepared)).call(arguments)
    }

    /// Calls the kernel and returns all its results, like [`Kernel::call_all`]. Leave out the `static` arguments.
    pub fn call_all(&self, arguments: &[&Tensor]) -> Result<Vec<Tensor<'static>>> {
        self.kernel.caller(Some(&self.prepared)).call_all(arguments, None)
    }

    /// Writes the dense results into `outputs` and returns the sparse results, like [`Kernel::call_into`]. Leave out
    /// the `static` arguments.
    pub fn call_into<'o>(
        &self,
        arguments: &[&Tensor],
        outputs: impl IntoIterator<Item = Output<'o>>,
    ) -> Result<Vec<Tensor<'static>>> {
        self.kernel.caller(Some(&self.prepared)).call_into(arguments, outputs)
    }

    /// Calls the kernel on tensors that are on the GPU, and returns all its results in order, also on the GPU. Leave
    /// out the `static` arguments.
    pub fn call_on_device(&self, arguments: &[&DeviceTensor]) -> Result<Vec<DeviceTensor>> {
        let results =
            self.prepared.call_on_device(&device_tensors(arguments)).map_err(|error| self.kernel.error(error))?;
        Ok(results.into_iter().map(DeviceTensor).collect())
    }

    /// Replaces the values of the `static` parameter `name`. Its pattern stays the same, and is not analysed again.
    ///
    /// `values` must have the same length and order as the [`Tensor::values`] of the original argument. After an error,
    /// the parameter still has its old values.
    pub fn set_values<'a>(&mut self, name: &str, values: impl Into<Values<'a>>) -> Result<()> {
        self.prepared.set_values(name, values.into().0).map_err(|error| self.kernel.error(error))
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Prepared({:?})", self.kernel)
    }
}
