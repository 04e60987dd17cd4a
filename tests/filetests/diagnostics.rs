//! Compares the diagnostics that a file expects with those that `sparsec` rendered.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::failure::{Failure, Result};

pub struct Expected {
    /// The line that the diagnostic must point at.
    pub line: usize,
    kind: String,
    substring: String,
}

struct Reported<'a> {
    /// The line that the diagnostic points at, or `None` if that is not in the file under test.
    line: Option<usize>,
    kind: &'a str,
    message: String,
}

/// The parts between `// -----` lines, each padded so that its lines keep their numbers.
pub fn split_into_pieces(source: &str) -> Vec<String> {
    let mut pieces = vec![String::new()];
    for (line, text) in (1..).zip(source.split_inclusive('\n')) {
        if text.trim() == "// -----" {
            pieces.push("\n".repeat(line));
        } else if let Some(piece) = pieces.last_mut() {
            piece.push_str(text);
        }
    }
    pieces
}

pub fn expected_in(source: &str) -> Result<Vec<Expected>> {
    // `ATTEMPT` matches more than the syntax allows, so that a misspelt expectation is an error and not just a comment.
    static ATTEMPT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\bexpected-(?:error|help|\S+\s*\{\{)(?:.*?\}\})?\}*").unwrap());
    static EXPECTATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^expected-(error|help)(?:@([+-]\d{1,6}))?\s*\{\{(.*\S.*)\}\}$").unwrap());
    let mut expected = Vec::new();
    for (line, text) in (1_usize..).zip(source.lines()) {
        let Some((_, comment)) = text.split_once("//") else { continue };
        for attempt in ATTEMPT.find_iter(comment) {
            let malformed = || Failure::at(line, "malformed expectation: write `expected-error@+1 {{substring}}`");
            let parts = EXPECTATION.captures(attempt.as_str()).ok_or_else(malformed)?;
            let offset = parts.get(2).map_or(0, |offset| offset.as_str().parse().expect("six digits fit"));
            let line = line.checked_add_signed(offset).ok_or_else(malformed)?;
            expected.push(Expected { line, kind: parts[1].into(), substring: parts[3].into() });
        }
    }
    Ok(expected)
}

/// Pairs expected and reported diagnostics one to one.
pub fn verify(expected: &[Expected], stderr: &str, file: &Path, run_line: usize) -> Result<()> {
    let fail = |line, message: String| Err(Failure::at(line, message).with_note(&format!("standard error:\n{stderr}")));
    let mut unclaimed = reported_in(stderr, file);
    // Longest first, so that a vague substring does not claim the message that a precise one needs.
    let mut expected: Vec<_> = expected.iter().collect();
    expected.sort_by_key(|expected| (expected.line, Reverse(expected.substring.len())));
    for Expected { line, kind, substring } in expected {
        let fits = |seen: &Reported| seen.line == Some(*line) && seen.kind == kind && seen.message.contains(substring);
        let Some(index) = unclaimed.iter().position(fits) else {
            return fail(*line, format!("no {kind} on this line contains `{substring}`"));
        };
        unclaimed.remove(index);
    }
    match unclaimed.first() {
        Some(Reported { line, kind, message }) => {
            fail(line.unwrap_or(run_line), format!("unexpected {kind}: {message}"))
        }
        None => Ok(()),
    }
}

fn reported_in<'a>(stderr: &'a str, file: &Path) -> Vec<Reported<'a>> {
    static TITLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^(?: *= )?(error|help): (.*)$").unwrap());
    static LOCATION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^ *--> (.*):(\d{1,9}):\d+$").unwrap());
    // A message's further lines are indented, and lack the gutter of a source excerpt.
    static CONTINUATION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^ {7,}[^ |=]").unwrap());
    let mut reported = Vec::new();
    let mut error_line = None;
    let mut lines = stderr.lines().peekable();
    while let Some(text) = lines.next() {
        let Some((_, [kind, message])) = TITLE.captures(text).map(|title| title.extract()) else { continue };
        let mut message = message.to_string();
        while let Some(more) = lines.next_if(|text| CONTINUATION.is_match(text)) {
            message = format!("{message} {}", more.trim());
        }
        if kind == "error" {
            let location = lines.peek().and_then(|text| LOCATION.captures(text));
            error_line = location
                .filter(|location| Path::new(&location[1]).file_name() == file.file_name())
                .map(|location| location[2].parse().expect("nine digits fit"));
        }
        reported.push(Reported { line: error_line, kind, message });
    }
    reported
}
