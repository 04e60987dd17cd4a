//! A reimplementation of LLVM's FileCheck, so that the tests need no LLVM tools.
//!
//! It lacks numeric expressions. It is stricter than LLVM's only where a mistake in a test would otherwise pass
//! unnoticed.

mod directive;
mod options;
mod pattern;
mod posix;
mod scan;

pub use directive::reject_stray_directives;
pub use options::Options;

use crate::failure::{Failure, Result};

/// Checks `input` against the directives in `source`. Faults in `options` are blamed on `run_line`.
pub fn check(source: &str, options: &Options, run_line: usize, input: &str) -> Result<()> {
    let directives = directive::parse(&fold_whitespace(source), options, run_line)?;
    if input.is_empty() {
        return Err(Failure::at(run_line, "the input to FileCheck is empty"));
    }
    scan::scan(&directives, &fold_whitespace(input))
}

fn fold_whitespace(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        match character {
            ' ' | '\t' if folded.ends_with(' ') => {}
            '\t' => folded.push(' '),
            _ => folded.push(character),
        }
    }
    folded
}
