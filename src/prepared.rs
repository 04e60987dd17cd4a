use std::fmt;

use sparsec_compiler as compiler;

use crate::{Kernel, Output, Result, Tensor, Values};

/// A kernel that holds its `static` operands, inspected and repacked. [`Kernel::prepare`] makes one.
///
/// Its calls take the other arguments, in order. Those may differ from call to call in values, pattern and size.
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
    /// As [`Kernel::call`], without the `static` arguments.
    pub fn call(&self, arguments: &[&Tensor]) -> Result<Tensor<'static>> {
        self.kernel.caller(Some(&self.prepared)).one(arguments)
    }

    /// As [`Kernel::call_all`], without the `static` arguments.
    pub fn call_all(&self, arguments: &[&Tensor]) -> Result<Vec<Tensor<'static>>> {
        self.kernel.caller(Some(&self.prepared)).all(arguments, None)
    }

    /// As [`Kernel::call_into`], without the `static` arguments.
    pub fn call_into<'o>(
        &self,
        arguments: &[&Tensor],
        outputs: impl IntoIterator<Item = Output<'o>>,
    ) -> Result<Vec<Tensor<'static>>> {
        self.kernel.caller(Some(&self.prepared)).writing(arguments, outputs)
    }

    /// Gives the `static` parameter `name` new values for the same pattern, which is not inspected again.
    ///
    /// They replace those of [`Tensor::values`], one for one. After an error the old ones stand.
    pub fn set_values<'a>(&mut self, name: &str, values: impl Into<Values<'a>>) -> Result<()> {
        self.prepared.set_values(name, values.into().0).map_err(|error| self.kernel.error(error))
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Prepared({:?})", self.kernel)
    }
}
