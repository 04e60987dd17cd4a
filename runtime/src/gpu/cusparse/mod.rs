//! Computes sparse products with NVIDIA's cuSPARSE, for `--target cusparse`. The library is loaded on first use.
//!
//! A [`Routine`] says what the library offers for given formats and types. Choosing one needs no GPU, so the compiler
//! can refuse a kernel early. Each product checks its operands against a routine, so no argument makes the library
//! access memory outside an array. An operand that the library cannot take gives an
//! [`ErrorKind::Data`](crate::ErrorKind::Data), whose message is a clause in which "it" means cuSPARSE.
//!
//! Descriptors are small records on the host, and scratch memory comes from sparsec's pool. Both are cheap, so they
//! are created for each call.

mod descriptor;
mod factor;
mod layout;
mod library;
mod matrix;
pub mod multiply;
mod routine;
pub mod sddmm;
pub mod spgemm;
mod version;

pub use self::factor::CusparseScalar;
pub use self::layout::{CusparseFormat, CusparseLayout};
pub use self::matrix::{CusparseMatrix, CusparseOutput, flat_values, with_values, with_widths};
pub use self::multiply::multiply;
pub use self::routine::Routine;
pub use self::sddmm::sddmm;
pub use self::spgemm::spgemm;
