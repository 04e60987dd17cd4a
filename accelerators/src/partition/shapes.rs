//! Helpers for shapes. A tile program is compiled for the exact shapes of its arguments, so every size is a constant.

use sparsec_compiler::tensor::{IndexVar, TensorVar};
use sparsec_dialects::{Dim, Scalar, TensorType};

pub fn fixed_size(size: &Dim) -> u64 {
    if let Dim::Fixed(size) = size { *size } else { unreachable!("a tile program fixes its shapes") }
}

/// A new dense tensor with one dimension for each of `indices`.
pub fn dense_over(name: &str, element: Scalar, indices: &[IndexVar]) -> TensorVar {
    TensorVar::new(name, TensorType::dense(element, indices.iter().map(|index| index.size.clone()).collect()))
}
