//! Building and running C programs that call object files.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Whether this machine can build such a program with `compiler`.
pub fn has(compiler: &str) -> bool {
    cfg!(target_os = "linux") && Command::new(compiler).arg("--version").output().is_ok()
}

/// The static library. Cargo builds it beside the running program, under a name with a hash in it.
pub fn library() -> PathBuf {
    let program = std::env::current_exe().unwrap();
    let is_it = |path: &PathBuf| {
        path.file_name().unwrap().to_string_lossy().starts_with("libsparsec_c-")
            && path.extension().is_some_and(|own| own == "a")
    };
    let beside = program.parent().unwrap().read_dir().unwrap().map(|entry| entry.unwrap().path());
    beside.filter(is_it).max_by_key(|path| path.metadata().unwrap().modified().unwrap()).expect("cargo has built it")
}

/// Runs `command` in `folder`, where it must succeed. Returns what it printed.
pub fn succeed(folder: &Path, command: &mut Command) -> Vec<u8> {
    let output = command.current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Links the library and `inputs` into `output`, with any warning as an error.
pub fn link(folder: &Path, compiler: &str, inputs: &[&str], output: &str) {
    let mut command = Command::new(compiler);
    command.args(["-O1", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."]).args(inputs).arg(library());
    succeed(folder, command.args(["-lm", "-pthread", "-Wl,--gc-sections,--fatal-warnings", "-s", "-o", output]));
}
