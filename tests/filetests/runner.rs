//! Runs the pipelines of one test file.

use std::path::Path;
use std::{fs, io};

use crate::failure::{Failure, Result};
use crate::process::{Invocation, Output};
use crate::run_line::{Checker, Paths};
use crate::test_file::{self, Run};
use crate::{diagnostics, filecheck};

/// The world outside the harness, which the harness's own tests replace.
pub struct Host<'a> {
    pub sparsec: &'a dyn Fn(&Invocation) -> io::Result<Output>,
    pub part_or_skip: &'a dyn Fn(&str) -> bool,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Passed,
    /// The file was not run, because it requires this optional part of sparsec.
    Lacks(String),
}

pub fn run(path: &Path, source: &str, host: &Host) -> Result<Verdict> {
    let file = test_file::parse(source)?;
    if let Some(part) = file.requires.iter().find(|part| !(host.part_or_skip)(part)) {
        return Ok(Verdict::Lacks(part.clone()));
    }
    let needs_llvm = |run: &Run| run.pipeline.target == Some("llvm");
    let skips_llvm = file.runs.iter().any(needs_llvm) && !(host.part_or_skip)("llvm");
    let temporary = tempfile::tempdir().expect("a temporary folder can be made");
    let paths = Paths { file: path, folder: path.parent().expect("a file has a folder"), temporary: temporary.path() };
    for run in file.runs.iter().filter(|run| !(skips_llvm && needs_llvm(run))) {
        run_pipeline(run, source, paths, host).map_err(|failure| {
            let target = run.pipeline.target.map(|target| format!(", with %target = {target}")).unwrap_or_default();
            failure.with_note(&format!("in the RUN at line {}{target}", run.line))
        })?;
    }
    Ok(Verdict::Passed)
}

fn run_pipeline(run: &Run, source: &str, paths: Paths, host: &Host) -> Result<()> {
    match &run.pipeline.checker {
        None => run_stages(run, paths, None, host).map(drop),
        Some(Checker::FileCheck(options)) => {
            filecheck::check(source, options, run.line, &run_stages(run, paths, None, host)?.stdout)
        }
        Some(Checker::VerifyDiagnostics) => verify_pieces(run, source, paths, host),
    }
}

fn verify_pieces(run: &Run, source: &str, paths: Paths, host: &Host) -> Result<()> {
    let folder = tempfile::tempdir().expect("a temporary folder can be made");
    let file = &folder.path().join(paths.file.file_name().expect("a file has a name"));
    for piece in diagnostics::split_into_pieces(source) {
        fs::write(file, &piece).expect("a temporary file can be written");
        let expected = diagnostics::expected_in(&piece)?;
        let status = i32::from(!expected.is_empty());
        // Statuses 0 and 1 are both accepted here, because the comparison gives the better message: it names the
        // diagnostic that is missing or unexpected.
        let output = run_stages(run, Paths { file, ..paths }, Some(&[0, 1]), host)?;
        diagnostics::verify(&expected, &output.stderr, file, run.line)?;
        if output.status != Some(status) {
            let line = expected.first().map_or(run.line, |first| first.line);
            return Err(wrong_status(line, "sparsec", &[status], &output));
        }
    }
    Ok(())
}

/// Runs the pipeline's commands, and returns the output of the last. `last_statuses`, if given, lists the exit statuses
/// that the last command may have.
fn run_stages(run: &Run, paths: Paths, last_statuses: Option<&[i32]>, host: &Host) -> Result<Output> {
    let mut output = Output::default();
    for (stage_number, stage) in (1..).zip(&run.pipeline.stages) {
        let arguments = &stage.arguments(paths);
        let command = format!("sparsec {}", arguments.join(" "));
        let invocation = Invocation { arguments, stdin: &output.stdout, stderr_to_stdout: stage.stderr_to_stdout };
        output = (host.sparsec)(&invocation)
            .map_err(|error| Failure::at(run.line, format!("cannot run `{command}`: {error}")))?;
        let statuses = match last_statuses {
            Some(statuses) if stage_number == run.pipeline.stages.len() => statuses,
            _ if stage.negated => &[1, 2],
            _ => &[0],
        };
        if !output.status.is_some_and(|status| statuses.contains(&status)) {
            return Err(wrong_status(run.line, &command, statuses, &output));
        }
    }
    Ok(output)
}

fn wrong_status(line: usize, command: &str, expected: &[i32], output: &Output) -> Failure {
    let ending = output.status.map_or("was ended by a signal".into(), |status| format!("exited with status {status}"));
    let expected = expected.iter().map(i32::to_string).collect::<Vec<_>>().join(" or ");
    Failure::at(line, format!("`{command}` {ending}, expected status {expected}"))
        .with_note(&output.stdout)
        .with_note(&output.stderr)
}
