//! Cutting a tensor along an axis, and joining the parts.

use std::ops::Range;

use sparsec_runtime as runtime;

use crate::tensor::wrap;
use crate::{Error, Result, Tensor};

impl<'a> Tensor<'a> {
    /// For each axis, the size of the format's blocks or groups: 1 where it has none.
    pub fn block_shape(&self) -> Vec<usize> {
        (0..self.shape().len()).map(|axis| self.0.encoding().block(axis) as usize).collect()
    }

    /// What lies in `range` along `axis`, in the same format. The range may not cut through a block.
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Result<Tensor<'a>> {
        wrap(self.0.slice(axis, range))
    }

    /// The number of stored entries in each stretch of `width` coordinates along `axis`.
    pub fn count_along(&self, axis: usize, width: usize) -> Result<Vec<usize>> {
        self.0.count_along(axis, width).map_err(Error::runtime)
    }
}

impl Tensor<'static> {
    /// The `parts` one after another along `axis`. They must agree in all else.
    pub fn concatenate(parts: &[&Tensor], axis: usize) -> Result<Tensor<'static>> {
        wrap(runtime::Tensor::concatenate(&Vec::from_iter(parts.iter().map(|part| &part.0)), axis))
    }
}
