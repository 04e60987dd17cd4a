//! Finds the program `sparsec-mlir`, and sends it requests. Each request runs in a new process, so that a crash inside
//! MLIR becomes an error here.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::de::DeserializeOwned;
use sparsec_dialects::Reason;
use sparsec_mlir_messages::{Reply, Request, VERSION, decode, encode};

use crate::Error;

const NAME: &str = "sparsec-mlir";

/// Looks for `sparsec-mlir` beside the running program, then on `PATH`. The error is a phrase that starts with "not
/// found".
pub fn find() -> Result<PathBuf, String> {
    let beside = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = beside.into_iter().chain(std::env::split_paths(&path));
    let mut candidates = folders.map(|folder| folder.join(NAME).with_extension(std::env::consts::EXE_EXTENSION));
    candidates.find(|path| path.is_file()).ok_or_else(|| {
        "not found beside this program or on PATH; install it from sparsec's source with `mlir/install`, which needs MLIR 22".into()
    })
}

/// Runs `sparsec-mlir` on one request. The outer error means that the program is missing, unusable or has crashed. The
/// error inside the reply is a diagnostic from MLIR.
pub fn send_request<T: DeserializeOwned>(request: &Request) -> Result<Reply<T>, Error> {
    let path = find().map_err(|reason| Error::MissingTarget(format!("this needs `{NAME}`, which was {reason}")))?;
    let unusable = |cause: &dyn std::fmt::Display| Error::MissingTarget(format!("{}: {cause}", path.display()));
    let request = encode(request).map_err(|error| unusable(&error))?;
    let mut command = Command::new(&path);
    command.arg(VERSION).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| unusable(&error))?;
    // This cannot deadlock, because the child reads its whole input before it writes. A failed write is ignored: the
    // child has then ended early, and its exit status says why.
    _ = child.stdin.take().expect("it is piped").write_all(&request);
    let output = child.wait_with_output().map_err(|error| unusable(&error))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let detail =
        stderr.lines().next().map_or(String::new(), |line| format!(": {}", line.chars().take(300).collect::<String>()));
    match output.status.code() {
        Some(0) => decode(&output.stdout).map_err(|error| unusable(&format_args!("its reply cannot be read: {error}"))),
        Some(2) => Err(unusable(&format_args!("it failed{detail}"))),
        _ => Err(Error::Upstream { reason: Reason::External, message: format!("crashed ({}){detail}", output.status) }),
    }
}
