//! Describes a kernel's parameters and results, so that a caller can inspect a signature and convert tensors to fit it.

use std::fmt;

use sparsec_compiler as compiler;

use crate::{Element, Error, Result, Tensor};

/// A parameter or a result of a [`Kernel`](crate::Kernel). It prints as it is declared: `s: f32[M, N] csr`.
#[derive(Clone)]
pub struct Parameter {
    pub(crate) inner: compiler::Parameter,
    pub(super) is_inout: bool,
}

impl Parameter {
    /// The name that the kernel declares.
    pub fn name(&self) -> &str {
        &self.inner.name
    }

    /// The type of the values.
    pub fn element(&self) -> Element {
        Element::of(self.inner.ty.element)
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.inner.ty.rank()
    }

    /// The declared format without its index widths, written as [`Tensor::format`] writes it.
    pub fn format(&self) -> String {
        self.inner.ty.encoding.without_widths().to_string()
    }

    /// Whether the parameter is `static`, and so is left out of the calls of a [`Prepared`](crate::Prepared) kernel.
    pub fn is_static(&self) -> bool {
        self.inner.is_static
    }

    /// Whether this is declared `inout`, and so is both a parameter and a result.
    pub fn is_inout(&self) -> bool {
        self.is_inout
    }

    /// Converts `tensor` to this parameter's element type and format, and shares every array that already fits. If the
    /// parameter is a vector, an N x 1 or 1 x N matrix is accepted too.
    pub fn convert<'a>(&self, tensor: &Tensor<'a>) -> Result<Tensor<'a>> {
        self.inner.convert(&tensor.0).map(Tensor).map_err(Error::runtime)
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keywords = [("static ", self.is_static()), ("inout ", self.is_inout)];
        let keywords: String =
            keywords.into_iter().filter_map(|(keyword, applies)| applies.then_some(keyword)).collect();
        write!(f, "{keywords}{}: {}", self.inner.name, self.inner.ty)
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
