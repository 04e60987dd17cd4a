//! Slices a tensor along an axis, and concatenates the parts. A program needs these to distribute a kernel's work by a
//! [`Split`](crate::Split).

use std::ops::Range;

use sparsec_runtime as runtime;

use super::wrap;
use crate::{Error, Result, Tensor};

impl<'a> Tensor<'a> {
    /// The size of the format's blocks, or of its N:M groups, along each axis. It is 1 for an axis that has neither.
    pub fn block_shape(&self) -> Vec<usize> {
        (0..self.shape().len()).map(|axis| self.0.encoding().block(axis) as usize).collect()
    }

    /// The part of the tensor whose coordinates along `axis` are in `range`, in the same format. The range may not cut
    /// through a block: see [`Tensor::block_shape`].
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Result<Tensor<'a>> {
        wrap(self.0.slice(axis, range))
    }

    /// Divides `axis` into intervals of `width` coordinates, and returns the number of stored entries in each.
    pub fn count_along(&self, axis: usize, width: usize) -> Result<Vec<usize>> {
        self.0.count_along(axis, width).map_err(Error::runtime)
    }
}

impl Tensor<'static> {
    /// Joins `parts` in order along `axis`. They must have the same element type and format, and the same size along
    /// every other axis.
    pub fn concatenate(parts: &[&Tensor], axis: usize) -> Result<Tensor<'static>> {
        wrap(runtime::Tensor::concatenate(&Vec::from_iter(parts.iter().map(|part| &part.0)), axis))
    }
}
