//! A stand-in for `sparsec`, with which the harness's tests choose any output and status.

use std::{fs, io};

use crate::process::{Invocation, Output};

pub fn run(invocation: &Invocation) -> io::Result<Output> {
    let mut output = Output { status: Some(0), ..Output::default() };
    match invocation.arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["echo", words @ ..] => output.stdout = words.iter().map(|word| format!("<{word}>")).collect(),
        ["shout"] => output.stdout = invocation.stdin.to_uppercase(),
        ["create", path] => _ = fs::File::create_new(path)?,
        ["exit", status] => (output.status, output.stderr) = (status.parse().ok(), "farewell".into()),
        ["compile", path] => output = compile(path, path)?,
        ["compile", path, "--blame", shown] => output = compile(path, shown)?,
        ["compile", path, "--exit", status] => output = Output { status: status.parse().ok(), ..compile(path, path)? },
        other => panic!("the fake sparsec cannot {other:?}"),
    }
    if invocation.stderr_to_stdout {
        output.stdout += &std::mem::take(&mut output.stderr);
    }
    Ok(output)
}

/// Prints an error for each word of the file that starts with `bad`, with a help if the word ends in `?`. The word
/// `fatal` is an error too, and no line after it is read.
fn compile(path: &str, shown_path: &str) -> io::Result<Output> {
    let mut stderr = String::new();
    for (line, text) in (1..).zip(fs::read_to_string(path)?.lines()) {
        let code = text.split("//").next().unwrap_or_default();
        for word in code.split_whitespace().filter(|&word| word.starts_with("bad") || word == "fatal") {
            stderr += &format!("error: found {word}\n  --> {shown_path}:{line}:1\n   |\n{line:2} | {text}\n");
            stderr += "   | ^^^ label\n";
            if word.ends_with('?') {
                stderr += "   |\n   = help: try again,\n           but better\n";
            }
        }
        if code.contains("fatal") {
            break;
        }
    }
    Ok(Output { status: Some(i32::from(!stderr.is_empty())), stdout: String::new(), stderr })
}
