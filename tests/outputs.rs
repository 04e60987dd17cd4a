//! The command's exit status, and what it leaves on disk.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

const KERNEL: &str =
    "kernel k(table: f32[V], ids: i32[N]) -> (y: f32[N], z: f32[V]) { y = take(table, ids)\nz = table }";
const PRECIOUS: &str = "an earlier result";

fn column(numbers: &str) -> String {
    format!("%%MatrixMarket matrix array real general\n2 1\n{}\n", numbers.replace(' ', "\n"))
}

/// Runs the command in a folder that holds `y.mtx`. Returns its status, and what that file then holds.
fn run(arguments: &str) -> (i32, String) {
    let (folder, tables) = (TempDir::new().unwrap(), [column("5 6"), column("1 0"), column("0 2"), column("0")]);
    let names = ["k.sparse", "y.mtx", "table.mtx", "ids.mtx", "beyond.mtx", "truncated.mtx"];
    for (name, text) in names.iter().zip([KERNEL, PRECIOUS].into_iter().chain(tables.iter().map(String::as_str))) {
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
    ] {
        assert_eq!(run(arguments), (1, PRECIOUS.into()), "{arguments}");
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
    ] {
        assert_eq!(run(arguments), (2, PRECIOUS.into()), "{arguments}");
    }
}
