//! Builds and runs `examples/c/spmm.c`, and makes the same operands in Rust, so that its result can be compared with
//! the JIT's.

use std::path::Path;
use std::process::Command;

use sparsec::Tensor;

use crate::c::{link, succeed};

pub const ENTRIES_PER_ROW: usize = 16;
pub const KERNEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/spmm.sparse");

/// Compiles the kernel in the file `source`, and writes `NAME.o` and `NAME.h` into `folder`.
pub fn emit(folder: &Path, source: &str, name: &str, options: &[&str]) {
    for (stage, extension) in [("object", "o"), ("header", "h")] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sparsec"));
        command.args(["compile", source, "--emit", stage, "-o", &format!("{name}.{extension}")]);
        succeed(folder, command.args(options));
    }
}

/// Builds the example as `spmm` in `folder`, passing `options` to `sparsec compile`.
pub fn build(folder: &Path, options: &[&str]) {
    emit(folder, KERNEL, "spmm", options);
    link(folder, "cc", &[concat!(env!("CARGO_MANIFEST_DIR"), "/examples/c/spmm.c"), "spmm.o"], "spmm");
}

/// Runs the built example. Returns its result's checksum, and the time of its fastest call in microseconds.
pub fn run(folder: &Path, rows: usize, width: usize, calls: usize) -> [f64; 2] {
    let printed =
        succeed(folder, Command::new(folder.join("spmm")).args([rows, width, calls].map(|number| number.to_string())));
    let numbers = str::from_utf8(&printed).unwrap().split_whitespace().filter_map(|word| word.parse().ok());
    Vec::from_iter(numbers).try_into().unwrap()
}

/// The operands that the C program multiplies. All values are small integers, so every order of summing gives the same
/// result.
pub fn operands(rows: usize, width: usize) -> [Tensor<'static>; 2] {
    let stride = rows / ENTRIES_PER_ROW;
    let entry =
        |at: usize| ([at / ENTRIES_PER_ROW, at % ENTRIES_PER_ROW * stride + at * 7919 % stride], (at % 5 + 1) as f32);
    let a = Tensor::from_entries(&[rows, rows], "csr", (0..rows * ENTRIES_PER_ROW).map(entry));
    let values = Vec::from_iter((0..rows * width).map(|point| (point % 7) as f32));
    // `to_static` makes a copy, which has the same alignment as the C program's arrays.
    [a.unwrap(), Tensor::dense(&[rows, width], &values).unwrap().to_static().unwrap()]
}

pub fn checksum(product: &[f32]) -> f64 {
    product.iter().enumerate().map(|(point, &value)| f64::from(value) * (point % 1021) as f64).sum()
}
