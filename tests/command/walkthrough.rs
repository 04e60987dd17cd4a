//! Runs the commands in `docs/architecture.md`, so that the IR which it shows is what the compiler makes.

use std::process::Command;

/// Whether `output` consists of the `shown` lines, where a line of `...` stands for any number of others.
fn matches(shown: &[&str], output: &[&str]) -> bool {
    match shown.split_first() {
        None => output.is_empty(),
        Some((&"...", rest)) => (0..=output.len()).any(|skipped| matches(rest, &output[skipped..])),
        Some((line, rest)) => output.first() == Some(line) && matches(rest, &output[1..]),
    }
}

#[test]
fn each_stage_prints_what_the_page_shows() {
    let page = include_str!("../../docs/architecture.md");
    let blocks =
        Vec::from_iter(page.split("```console\n$ sparsec ").skip(1).filter_map(|rest| rest.split("```").next()));
    assert_eq!(blocks.len(), 6);
    for block in blocks {
        let (arguments, shown) = block.split_once('\n').unwrap();
        let done = Command::new(env!("CARGO_BIN_EXE_sparsec")).args(arguments.split(' ')).output().unwrap();
        let output = String::from_utf8(done.stdout).unwrap();
        let [shown_lines, output_lines] = [shown, &output].map(|text| Vec::from_iter(text.trim_end().lines()));
        assert!(matches(&shown_lines, &output_lines), "`sparsec {arguments}` prints:\n{output}");
    }
}
