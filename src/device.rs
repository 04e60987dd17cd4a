//! Tensors in a GPU's memory. Keeping them there lets a chain of calls run with no copies to or from the host.

use std::fmt;

use sparsec_runtime::gpu;

use crate::{Element, Error, Result, Tensor};

/// A tensor in a GPU's memory, where it stays between calls. It is immutable, and clones share the memory.
/// [`Kernel::to_device`](crate::Kernel::to_device) makes one.
///
/// A call on device tensors may return before the GPU has finished. Later calls run after it, and
/// [`DeviceTensor::to_host`] waits for it.
///
/// ```
/// use sparsec::{Kernel, Options, Target, Tensor};
///
/// // With a GPU, the target is `Target::Cuda`.
/// let source = "kernel spmv(a: f32[M, M] csr, x: f32[M]) -> (y: f32[M]) { y = a @ x }";
/// let spmv = Kernel::compile_with(source, &Options::new().target(Target::CudaInterpreter))?;
/// let a = spmv.to_device(&Tensor::csr([2, 2], &[0u32, 1, 2], &[1u32, 0], &[2f32, 3.0])?)?;
/// let mut x = spmv.to_device(&Tensor::dense(&[2], &[1f32, 10.0])?)?;
/// for _ in 0..2 {
///     x = spmv.call_on_device(&[&a, &x])?.remove(0);
/// }
/// assert_eq!(x.to_host()?.values::<f32>()?, [6.0, 60.0]);
/// # Ok::<(), sparsec::Error>(())
/// ```
#[derive(Clone)]
pub struct DeviceTensor(pub(crate) gpu::DeviceTensor);

impl DeviceTensor {
    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The type of the values.
    pub fn element(&self) -> Element {
        Element::of(self.0.element())
    }

    /// The format, as [`Tensor::format`] gives it.
    pub fn format(&self) -> String {
        self.0.encoding().without_widths().to_string()
    }

    /// Whether every level is dense, in whichever order.
    pub fn is_dense(&self) -> bool {
        self.0.encoding().is_dense()
    }

    /// Whether the format is `dense`: every level is dense, and they are in the order of the dimensions.
    pub fn is_row_major(&self) -> bool {
        self.0.encoding().is_row_major()
    }

    /// The side of a block along each dimension, as [`Tensor::block_shape`] gives it.
    pub fn block_shape(&self) -> Vec<usize> {
        (0..self.shape().len()).map(|axis| self.0.encoding().block(axis) as usize).collect()
    }

    /// The total size of the tensor's arrays, in bytes.
    pub fn bytes(&self) -> usize {
        self.0.arrays().iter().map(|array| array.len() * array.scalar().bytes()).sum()
    }

    /// Waits until the GPU has finished all the work queued so far, which includes computing this tensor. An error may
    /// come from any earlier call.
    pub fn wait(&self) -> Result<()> {
        self.0.device().synchronize().map_err(Error::runtime)
    }

    /// Copies the tensor to the host's memory.
    pub fn to_host(&self) -> Result<Tensor<'static>> {
        self.0.download().map(Tensor).map_err(Error::runtime)
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceTensor({}{:?} {})", self.0.element(), self.shape(), self.0.encoding())
    }
}

/// The runtime's tensors that `arguments` wrap.
pub(crate) fn device_tensors<'t>(arguments: &[&'t DeviceTensor]) -> Vec<&'t gpu::DeviceTensor> {
    arguments.iter().map(|argument| &argument.0).collect()
}
