//! Tests of the `sparsec` command that a file test cannot express, because they set variables or look at the disk.
//!
//! The `.sparse` and `.sir` files in this folder are file tests, which `tests/filetests` runs.

mod llvm_setting;
mod outputs;
mod schedules;
mod walkthrough;
