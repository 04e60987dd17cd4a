//! Runs the `sparsec` binary once.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::process::Command;

pub struct Invocation<'a> {
    pub arguments: &'a [String],
    pub stdin: &'a str,
    pub stderr_to_stdout: bool,
}

#[derive(Default)]
pub struct Output {
    /// `None` if a signal ended the process.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `sparsec` with temporary files as its streams. Unlike pipes, files cannot fill up and deadlock, and standard
/// output and standard error can share one and stay in order.
pub fn run_sparsec(invocation: &Invocation) -> io::Result<Output> {
    let (mut stdin, stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
    stdin.write_all(invocation.stdin.as_bytes())?;
    stdin.rewind()?;
    let status = Command::new(env!("CARGO_BIN_EXE_sparsec"))
        .args(invocation.arguments)
        .env("NO_COLOR", "1")
        .env("SPARSEC_CACHE", "none")
        .stdin(stdin)
        .stdout(stdout.try_clone()?)
        .stderr(if invocation.stderr_to_stdout { &stdout } else { &stderr }.try_clone()?)
        .status()?;
    Ok(Output { status: status.code(), stdout: read_back(stdout)?, stderr: read_back(stderr)? })
}

fn read_back(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
