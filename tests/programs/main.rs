//! Runs each of `examples/programs` through the Rust API, the command and a C object, and checks what it gives against
//! plain Rust code.
//!
//! The inputs are generated. If the folder `../shared/data/matrices` exists, some of its matrices are inputs too.

mod array;
#[path = "../support/c.rs"]
mod c;
#[path = "../support/from_c.rs"]
mod from_c;
mod graphs;
mod numerical;
mod routes;
#[path = "../support/mod.rs"]
#[expect(dead_code, reason = "no optional part of sparsec is needed")]
mod support;
