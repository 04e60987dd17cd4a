//! Skipping a test, or a part of one, whose optional dependency is missing.
//!
//! A machine with only Rust must pass the tests, but CI must run them all, so `SPARSEC_FORBID_SKIP` turns each skip
//! into a failure.

use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

/// Returns `is_found`. If that is false, also prints that `test` skipped the part that `needs` this dependency.
///
/// # Panics
/// If the dependency is missing and `SPARSEC_FORBID_SKIP` is set.
pub fn found_or_skip(test: &str, needs: &str, is_found: bool) -> bool {
    if is_found {
        return true;
    }
    assert!(std::env::var_os("SPARSEC_FORBID_SKIP").is_none(), "{test} needs {needs}, and SPARSEC_FORBID_SKIP is set");
    // `eprintln!` would be captured, and a passing test's captured output is never shown.
    writeln!(std::io::stderr().lock(), "{test}: skipped {needs}, which was not found").expect("standard error is open");
    false
}

/// Like [`found_or_skip`], for an optional `part` of sparsec that `sparsec --version` lists, such as `llvm`.
pub fn part_or_skip(test: &str, part: &str) -> bool {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        let output = Command::new(env!("CARGO_BIN_EXE_sparsec")).arg("--version").output().expect("sparsec starts");
        String::from_utf8_lossy(&output.stdout).into()
    });
    let found = VERSION.lines().find_map(|line| line.strip_prefix(part)?.strip_prefix(": "));
    let found = found.unwrap_or_else(|| panic!("`sparsec --version` does not list `{part}`:\n{}", *VERSION));
    found_or_skip(test, part, !found.starts_with("not found"))
}
