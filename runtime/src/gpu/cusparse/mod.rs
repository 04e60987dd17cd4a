//! Products through NVIDIA's cuSPARSE, which is loaded on first use.
//!
//! A [`Routine`] says what the library offers for some formats and types, and needs no GPU. Each product checks its operands
//! against one, so no argument makes the library reach outside an array. An operand that it cannot take is an
//! [`ErrorKind::Data`](crate::ErrorKind::Data), whose message is a reason as those of [`Routine`] are.
//!
//! Descriptors are small records on the host, and workspaces come from the driver's pool, so both are made for each call.

mod descriptor;
mod factor;
mod layout;
mod library;
mod matrix;
pub mod multiply;
mod routine;
pub mod sddmm;
pub mod spgemm;

pub use self::factor::Factor;
pub use self::layout::{Format, Layout};
pub use self::matrix::{Matrix, Output, flat_values, with_values, with_widths};
pub use self::multiply::multiply;
pub use self::routine::Routine;
pub use self::sddmm::sddmm;
pub use self::spgemm::spgemm;
