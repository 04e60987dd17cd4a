//! The front end, passes and back ends of sparsec. Internal and unstable: programs use the `sparsec` crate.

mod algebra;
pub mod front;
