//! Builds and runs C programs that call sparsec's object files.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Whether this machine can build such a program with `compiler`.
pub fn has(compiler: &str) -> bool {
    cfg!(target_os = "linux") && Command::new(compiler).arg("--version").output().is_ok()
}

/// The path of `libsparsec_c`. Cargo builds it beside the running program, under a name with a hash in it, so this
/// takes the newest.
pub fn library() -> PathBuf {
    let program = std::env::current_exe().unwrap();
    let is_library = |path: &PathBuf| {
        path.file_name().unwrap().to_string_lossy().starts_with("libsparsec_c-")
            && path.extension().is_some_and(|extension| extension == "a")
    };
    let beside = program.parent().unwrap().read_dir().unwrap().map(|entry| entry.unwrap().path());
    beside
        .filter(is_library)
        .max_by_key(|path| path.metadata().unwrap().modified().unwrap())
        .expect("cargo has built it")
}

/// Runs `command` in `folder`, asserts that it succeeds, and returns its standard output.
pub fn succeed(folder: &Path, command: &mut Command) -> Vec<u8> {
    let output = command.current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Compiles `inputs` and links them with the static library into `output`. Any warning is an error.
pub fn link(folder: &Path, compiler: &str, inputs: &[&str], output: &str) {
    let mut command = Command::new(compiler);
    command.args(["-O1", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."]).args(inputs).arg(library());
    succeed(folder, command.args(["-lm", "-pthread", "-Wl,--gc-sections,--fatal-warnings", "-s", "-o", output]));
}
