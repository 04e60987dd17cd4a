//! Input and output: reads and writes tensors in the common file formats, and draws pictures of their patterns.

pub mod files;
pub mod picture;
