//! Runs MLIR's own command-line tools.

use std::io::{Seek, Write};
use std::process::Command;

pub const OPT: &str = "mlir-opt-22";

pub fn are_installed() -> bool {
    Command::new(OPT).arg("--version").output().is_ok()
}

/// Runs `tool` on the text `input`, asserts that it succeeds, and returns what it prints.
pub fn run(tool: &str, arguments: &[&str], input: &str) -> String {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    let output = Command::new(tool).args(arguments).stdin(file).output().unwrap();
    assert!(output.status.success(), "{tool}: {}\n{input}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
