//! Reads what a test file asks for, and rejects a file in which some check would never run.

use std::sync::LazyLock;

use regex::Regex;

use crate::diagnostics;
use crate::failure::{Failure, Result};
use crate::filecheck;
use crate::run_line::{self, Checker, Pipeline};

pub struct TestFile {
    pub requires: Vec<String>,
    pub runs: Vec<Run>,
}

pub struct Run {
    pub line: usize,
    pub pipeline: Pipeline,
}

pub fn parse(source: &str) -> Result<TestFile> {
    static HEADER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\s*//\s*(RUN|REQUIRES):\s*(.*?)\s*$").unwrap());
    let mut file = TestFile { requires: Vec::new(), runs: Vec::new() };
    let mut continued: Option<(usize, String)> = None;
    for (line, text) in (1..).zip(source.lines()) {
        let Some(header) = HEADER.captures(text) else { continue };
        match header.extract().1 {
            ["REQUIRES", part @ ("llvm" | "sparsec-mlir")] => file.requires.push(part.into()),
            ["REQUIRES", other] => return Err(Failure::at(line, format!("unknown requirement `{other}`"))),
            [_, text] => {
                let (line, start) = continued.take().unwrap_or((line, String::new()));
                if let Some(text) = text.strip_suffix('\\') {
                    continued = Some((line, format!("{start}{text} ")));
                } else {
                    let pipelines = run_line::parse(&(start + text)).map_err(|message| Failure::at(line, message))?;
                    file.runs.extend(pipelines.into_iter().map(|pipeline| Run { line, pipeline }));
                }
            }
        }
    }
    if let Some((line, _)) = continued {
        return Err(Failure::at(line, "the last RUN line ends in a backslash"));
    }
    reject_unused_checks(source, &file.runs)?;
    Ok(file)
}

fn reject_unused_checks(source: &str, runs: &[Run]) -> Result<()> {
    let first = runs.first().ok_or_else(|| Failure::at(1, "the file has no RUN line"))?;
    let (mut prefixes, mut verifies_diagnostics) = (Vec::new(), false);
    for run in runs {
        match &run.pipeline.checker {
            Some(Checker::FileCheck(options)) => prefixes.extend(options.prefixes.iter().map(String::as_str)),
            Some(Checker::VerifyDiagnostics) => verifies_diagnostics = true,
            None => {}
        }
    }
    if prefixes.is_empty() && !verifies_diagnostics {
        return Err(Failure::at(first.line, "nothing is checked: no RUN line ends in FileCheck or VerifyDiagnostics"));
    }
    if !verifies_diagnostics && let Some(expected) = diagnostics::expected_in(source)?.first() {
        return Err(Failure::at(expected.line, "a diagnostic is expected, but no RUN line ends in VerifyDiagnostics"));
    }
    filecheck::reject_stray_directives(source, &prefixes)
}
