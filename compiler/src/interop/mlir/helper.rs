//! Finding `sparsec-mlir`, and asking it things.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::de::DeserializeOwned;
use sparsec_mlir_messages::{Reply, Request, VERSION, decode, encode};

use crate::Error;

const NAME: &str = "sparsec-mlir";

/// Its path, beside this program or else on `PATH`, or why there is none, in words that start with "not found".
pub fn find() -> Result<PathBuf, String> {
    let beside = std::env::current_exe().ok().and_then(|own| Some(own.parent()?.to_owned()));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = beside.into_iter().chain(std::env::split_paths(&path));
    let mut candidates = folders.map(|folder| folder.join(NAME).with_extension(std::env::consts::EXE_EXTENSION));
    candidates.find(|path| path.is_file()).ok_or_else(|| {
        "not found beside this program or on PATH; install it from sparsec's source with `mlir/install`, which needs MLIR 22".into()
    })
}

pub fn ask<T: DeserializeOwned>(request: &Request) -> Result<Reply<T>, Error> {
    let path = find().map_err(|reason| Error::MissingTarget(format!("this needs `{NAME}`, which was {reason}")))?;
    let fault = |cause: &dyn std::fmt::Display| Error::MissingTarget(format!("{}: {cause}", path.display()));
    let request = encode(request).map_err(|error| fault(&error))?;
    let mut command = Command::new(&path);
    command.arg(VERSION).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| fault(&error))?;
    // It reads all before it writes. If it ends first, its status says why.
    _ = child.stdin.take().expect("it is piped").write_all(&request);
    let output = child.wait_with_output().map_err(|error| fault(&error))?;
    let said = String::from_utf8_lossy(&output.stderr);
    let said =
        said.lines().next().map_or(String::new(), |line| format!(": {}", line.chars().take(300).collect::<String>()));
    match output.status.code() {
        Some(0) => decode(&output.stdout).map_err(|error| fault(&format_args!("its reply cannot be read: {error}"))),
        Some(2) => Err(fault(&format_args!("it failed{said}"))),
        _ => Err(Error::Upstream(format!("crashed ({}){said}", output.status))),
    }
}
