//! `sparsec-mlir`: gives `sparsec` the use of MLIR's parser, sparsifier and execution engine. `sparsec` starts it once
//! for each request.
//!
//! It is a separate program because it links the whole of LLVM, and so that a crash in MLIR cannot take `sparsec` down.
//! It exits with status 2 if the caller has another version, or if a message cannot be read or written.

mod describe;
mod execute;
mod libm;
mod session;

use std::io::{Read, Write};
use std::process::ExitCode;

use sparsec_mlir_messages::{Request, VERSION, decode, encode};

use crate::session::MlirSession;

fn main() -> ExitCode {
    let served = match std::env::args().nth(1).as_deref() {
        Some(VERSION) => serve(),
        Some("--version" | "-V") => writeln!(std::io::stdout(), "sparsec-mlir {VERSION}").map_err(Into::into),
        _ => Err(format!("this is version {VERSION}, and only the `sparsec` of that version can use it").into()),
    };
    served.map_or_else(
        |error| {
            eprintln!("sparsec-mlir: {error}");
            ExitCode::from(2)
        },
        |()| ExitCode::SUCCESS,
    )
}

fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let mut request = Vec::new();
    std::io::stdin().read_to_end(&mut request)?;
    let session = MlirSession::new();
    let reply = match decode(&request)? {
        Request::Parse(text) => encode(&describe::functions(&session, &text)),
        Request::Run(job) => encode(&execute::run(&session, &job)),
    };
    Ok(std::io::stdout().write_all(&reply?)?)
}
