//! Compares sparsec with MLIR's own sparsifier, which these tests call "upstream". They need `sparsec-mlir`.
//!
//! The `.mlir` and `.sparse` files in this folder are file tests, which `tests/filetests` runs.

mod examples;
mod loops;
#[path = "../support/mlir_tools.rs"]
mod mlir_tools;
#[path = "../support/mod.rs"]
mod support;
mod values;
