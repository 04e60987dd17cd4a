//! Runs NVIDIA's assembler, `ptxas`, on a module, to catch invalid PTX that the stand-in's own parser would accept.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::error::{CuResultCode, Result};

const TARGETS: [&str; 2] = ["sm_80", "sm_90"];

/// Assembles `text` for each of [`TARGETS`]. A warning counts as a failure.
pub(crate) fn assemble(ptxas: &Path, text: &str) -> Result<()> {
    let failed = |error: std::io::Error| CuResultCode::InvalidPtx.because(format!("{}: {error}", ptxas.display()));
    let folder = tempfile::tempdir().map_err(failed)?;
    fs::write(folder.path().join("k.ptx"), text).map_err(failed)?;
    TARGETS.into_iter().try_for_each(|target| {
        let mut command = Command::new(ptxas);
        command.current_dir(folder.path()).args(["--warning-as-error", "--gpu-name", target, "k.ptx"]);
        let output = command.output().map_err(failed)?;
        CuResultCode::InvalidPtx.unless(output.status.success(), &String::from_utf8_lossy(&output.stderr))
    })
}
