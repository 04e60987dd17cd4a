//! Parses the text of a RUN line into pipelines, and substitutes paths into their arguments.

use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::filecheck;

const TARGETS: [&str; 3] = ["interp", "cranelift", "llvm"];
const SHELL_OPERATORS: [&str; 8] = ["&", "&&", ";", "<", ">", ">>", "2>", "&>"];

/// Matches a substitution. The word boundary keeps it from matching the start of an IR name such as `%sum`.
static SUBSTITUTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"%%|%(?:target|s|S|t)\b").unwrap());

pub struct Pipeline {
    /// What `%target` stood for, if the line has it.
    pub target: Option<&'static str>,
    pub stages: Vec<Stage>,
    pub checker: Option<Checker>,
}

/// One call of `sparsec`.
pub struct Stage {
    arguments: Vec<String>,
    pub negated: bool,
    pub stderr_to_stdout: bool,
}

pub enum Checker {
    FileCheck(filecheck::Options),
    VerifyDiagnostics,
}

/// What `%s`, `%S` and `%t` stand for.
#[derive(Clone, Copy)]
pub struct Paths<'a> {
    pub file: &'a Path,
    pub folder: &'a Path,
    pub temporary: &'a Path,
}

/// Parses the text after `RUN:`. Returns one pipeline, or one for each target if `text` has `%target`.
pub fn parse(text: &str) -> Result<Vec<Pipeline>, String> {
    if !SUBSTITUTION.find_iter(text).any(|found| found.as_str() == "%target") {
        return Ok(vec![parse_pipeline(text, None)?]);
    }
    let for_target = |target| {
        let text = SUBSTITUTION.replace_all(text, |found: &Captures| found[0].replace("%target", target));
        parse_pipeline(&text, Some(target))
    };
    TARGETS.into_iter().map(for_target).collect()
}

impl Stage {
    /// The arguments with `paths` substituted. This is done after the split into words, so a path with spaces stays one
    /// argument.
    pub fn arguments(&self, paths: Paths) -> Vec<String> {
        let replacement = |found: &Captures| match &found[0] {
            "%s" => paths.file.display().to_string(),
            "%S" => paths.folder.display().to_string(),
            "%t" => paths.temporary.display().to_string(),
            other => other.replace("%%", "%"),
        };
        self.arguments.iter().map(|argument| SUBSTITUTION.replace_all(argument, replacement).into_owned()).collect()
    }
}

fn parse_pipeline(text: &str, target: Option<&'static str>) -> Result<Pipeline, String> {
    let (mut stages, mut checker) = (Vec::new(), None);
    for command in split_at_pipes(text) {
        if checker.is_some() {
            return Err("FileCheck or VerifyDiagnostics must end its pipeline".into());
        }
        let words = shlex::split(command).ok_or("a quote is not closed")?;
        match words.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
            ["sparsec", arguments @ ..] => stages.push(parse_stage(arguments)?),
            ["not", "sparsec", arguments @ ..] => stages.push(Stage { negated: true, ..parse_stage(arguments)? }),
            ["FileCheck", "%s", flags @ ..] => checker = Some(Checker::FileCheck(filecheck::Options::parse(flags)?)),
            ["VerifyDiagnostics", "%s"] => checker = Some(Checker::VerifyDiagnostics),
            _ => {
                let known = "`sparsec ...`, `not sparsec ...`, `FileCheck %s ...` or `VerifyDiagnostics %s`";
                return Err(format!("unknown command `{}`: expected {known}", command.trim()));
            }
        }
    }
    let last = stages.last().ok_or("a pipeline must start with sparsec")?;
    if matches!(checker, Some(Checker::VerifyDiagnostics)) && (last.negated || last.stderr_to_stdout) {
        return Err("VerifyDiagnostics checks the status and reads standard error itself: drop `not` and `2>&1`".into());
    }
    Ok(Pipeline { target, stages, checker })
}

fn parse_stage(words: &[&str]) -> Result<Stage, String> {
    if let Some(operator) = words.iter().find(|word| SHELL_OPERATORS.contains(word)) {
        return Err(format!("`{operator}` needs a shell, and RUN lines have none"));
    }
    let arguments = words.iter().filter(|&&word| word != "2>&1").map(ToString::to_string).collect();
    Ok(Stage { arguments, negated: false, stderr_to_stdout: words.contains(&"2>&1") })
}

/// Splits `text` at each `|` that is not quoted. `shlex` cannot do this, since its words do not say what was quoted.
fn split_at_pipes(text: &str) -> Vec<&str> {
    let (mut quote, mut escaped) = (None, false);
    let is_pipe = |character| {
        match (quote, character) {
            _ if escaped => escaped = false,
            (None, '|') => return true,
            (None | Some('"'), '\\') => escaped = true,
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
        false
    };
    text.split(is_pipe).collect()
}
