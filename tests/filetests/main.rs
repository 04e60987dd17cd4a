//! Runs each `.sir`, `.sparse` and `.mlir` file under `tests/` as a test, in the manner of LLVM's lit and FileCheck but
//! with no shell and no external tool. `README.md` beside this file gives the syntax.

mod diagnostics;
mod failure;
mod filecheck;
mod process;
mod run_line;
mod runner;
mod selftests;
#[path = "../support/mod.rs"]
mod support;
mod test_file;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use runner::{Host, Verdict};

fn main() -> ExitCode {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    let mut trials = selftests::trials();
    for path in find_test_files(&root) {
        let name = test_name(&root, &path);
        trials.push(Trial::ignorable_test(name.clone(), move || run_file(&name, &path)));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn run_file(name: &str, path: &Path) -> Result<Completion, Failed> {
    let host = Host { sparsec: &process::run_sparsec, part_or_skip: &|part| support::part_or_skip(name, part) };
    match runner::run(path, &fs::read_to_string(path)?, &host) {
        Ok(Verdict::Passed) => Ok(Completion::Completed),
        Ok(Verdict::Lacks(part)) => Ok(Completion::ignored_with(format!("needs {part}"))),
        Err(failure) => Err(failure.render(&format!("tests/{name}")).into()),
    }
}

fn find_test_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("cannot list {}: {error}", folder.display()));
    let mut files = Vec::new();
    for entry in entries {
        let path = entry.expect("a listed entry is readable").path();
        if path.is_dir() {
            if !path.ends_with("inputs") {
                files.extend(find_test_files(&path));
            }
        } else if path
            .extension()
            .is_some_and(|extension| ["sir", "sparse", "mlir"].iter().any(|known| extension == *known))
        {
            files.push(path);
        }
    }
    files.sort();
    files
}

fn test_name(root: &Path, path: &Path) -> String {
    let relative = path.strip_prefix(root).expect("the search stays under its root");
    relative.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}
