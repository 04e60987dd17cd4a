//! Checks the command's exit status, and that a run which fails or is killed leaves existing files as they were.

use std::fs;
use std::process::{Command, Stdio};

use tempfile::TempDir;

const KERNEL: &str =
    "kernel k(table: f32[V], ids: i32[N]) -> (y: f32[N], z: f32[V]) { y = take(table, ids)\nz = table }";
const OLD_OUTPUT: &str = "an earlier result";

fn column(numbers: &str) -> String {
    format!("%%MatrixMarket matrix array real general\n2 1\n{}\n", numbers.replace(' ', "\n"))
}

/// Runs the command in a folder that already holds `y.mtx`. Returns the exit status, and the contents of that file
/// afterwards.
fn run(arguments: &str) -> (i32, String) {
    let (folder, tables) = (TempDir::new().unwrap(), [column("5 6"), column("1 0"), column("0 2"), column("0")]);
    let names = ["k.sparse", "y.mtx", "table.mtx", "ids.mtx", "beyond.mtx", "truncated.mtx"];
    for (name, text) in names.iter().zip([KERNEL, OLD_OUTPUT].into_iter().chain(tables.iter().map(String::as_str))) {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_sparsec"));
    let output = command.current_dir(&folder).args(arguments.split(' ')).output().unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty(), "{arguments}: {output:?}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), names.len(), "{arguments} leaves a file behind");
    (output.status.code().expect("no signal"), fs::read_to_string(folder.path().join("y.mtx")).unwrap())
}

#[test]
fn success_replaces_the_output() {
    let (status, text) = run("run k.sparse table=table.mtx ids=ids.mtx -o y=y.mtx");
    let values: Vec<f64> = text.lines().skip(2).map(|line| line.parse().unwrap()).collect();
    assert_eq!((status, values), (0, vec![6.0, 5.0]));
}

#[test]
fn a_fault_in_the_kernel_or_the_data_exits_with_1_and_replaces_nothing() {
    for arguments in [
        "run table.mtx -o y=y.mtx",
        "run k.sparse table=table.mtx ids=beyond.mtx -o y=y.mtx",
        "run k.sparse table=truncated.mtx ids=ids.mtx -o y=y.mtx",
        "run k.sparse table=absent.mtx ids=ids.mtx -o y=y.mtx",
        "run k.sparse table=table.mtx ids=ids.mtx --dim V=3 -o y=y.mtx",
        "run k.sparse table=table.mtx ids=ids.mtx -o y=y.mtx -o z=absent/z.mtx",
        "compile table.mtx --emit loop -o y.mtx",
        "opt k.sparse -o y.mtx",
        "convert truncated.mtx y.mtx",
        "prune y.mtx y.mtx --density 0.5",
        "run k.sparse table=random ids=random --dim V=20000000,N=1 -o y=y.mtx --max-memory 50MB",
    ] {
        assert_eq!(run(arguments), (1, OLD_OUTPUT.into()), "{arguments}");
    }
}

#[test]
fn a_wrong_command_line_exits_with_2_and_replaces_nothing() {
    for arguments in [
        "run k.sparse table=table.mtx -o y=y.mtx",
        "run k.sparse table=table.mtx ids=ids.mtx -o y=y.mtx -o w=y.mtx",
        "run k.sparse table=table.mtx ids=ids.mtx -o y=y.mtx -o z=./y.mtx",
        "run k.sparse table=table.mtx ids=ids.mtx -o y=y.mtx --threads 0",
        "run k.sparse table=table.mtx ids=random:2 -o y=y.mtx",
        "compile k.sparse -o y.mtx",
        "compile k.sparse --emit loop -o ./k.sparse",
    ] {
        assert_eq!(run(arguments), (2, OLD_OUTPUT.into()), "{arguments}");
    }
}

/// Returns a folder with an `a.mtx` so long that writing it takes a while, and that file's text.
fn with_a_long_file() -> (TempDir, String) {
    let (folder, count) = (TempDir::new().unwrap(), 1_000_000);
    let text = format!("%%MatrixMarket matrix array real general\n{count} 1\n{}", "0.1\n".repeat(count));
    fs::write(folder.path().join("a.mtx"), &text).unwrap();
    (folder, text)
}

fn assert_untouched(folder: &TempDir, text: &str) {
    assert!(fs::read_to_string(folder.path().join("a.mtx")).unwrap() == text);
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_failed_write_leaves_the_input_whole() {
    let (folder, text) = with_a_long_file();
    let script = r#"ulimit -f 64; exec "$0" prune a.mtx a.mtx --density 0.9"#;
    let output =
        Command::new("sh").current_dir(&folder).args(["-c", script, env!("CARGO_BIN_EXE_sparsec")]).output().unwrap();
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("a.mtx"), "{output:?}");
    assert_untouched(&folder, &text);
}

#[cfg(target_os = "linux")]
#[test]
fn an_interrupted_write_leaves_the_input_whole() {
    let (folder, text) = with_a_long_file();
    let mut command = Command::new(env!("CARGO_BIN_EXE_sparsec"));
    let mut child = command.current_dir(&folder).args(["prune", "a.mtx", "a.mtx", "--density", "0.9"]).spawn().unwrap();
    let has_written = |counts: String| !counts.contains("wchar: 0\n");
    while !fs::read_to_string(format!("/proc/{}/io", child.id())).is_ok_and(has_written) {
        assert!(child.try_wait().unwrap().is_none(), "it was not seen writing");
    }
    child.kill().unwrap();
    child.wait().unwrap();
    assert_untouched(&folder, &text);
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let (folder, _) = with_a_long_file();
    let mut command = Command::new(env!("CARGO_BIN_EXE_sparsec"));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output =
        command.current_dir(&folder).args(["spy", "a.mtx"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
