//! Loads a page in headless Chromium and queries it, to test what a browser really shows.

use std::io::{ErrorKind, Write};
use std::process::Command;

use serde_json::Value;

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--enable-logging=stderr",
    "--dump-dom",
];

/// Shows `page` at the width of a phone, and returns the value of `query`, a JavaScript function that takes the
/// document.
///
/// If Chromium is missing, prints that `test` was skipped and returns `None`.
///
/// # Panics
/// If the page logs to the console, as an error or a blocked request does. Also if Chromium is missing and
/// `SPARSEC_FORBID_SKIP` is set.
pub fn query_or_skip(test: &str, page: &str, query: &str) -> Option<Value> {
    let directory = tempfile::tempdir().unwrap();
    let harness = directory.path().join("harness.html");
    // The page forbids scripts, so it is loaded in a frame and the query runs in the enclosing document.
    let script = format!(
        "onload = () => document.body.textContent = \
         'ANSWER' + JSON.stringify(({query})(frames[0].document)) \
         .replaceAll('<', '\\\\u003c').replaceAll('>', '\\\\u003e') + 'ANSWER'"
    );
    let frame = maud::html! { iframe width="380" srcdoc=(page) {} }.into_string();
    std::fs::write(&harness, format!("<!DOCTYPE html><meta charset=utf-8>{frame}<script>{script}</script>")).unwrap();

    let mut chromium = Command::new("chromium");
    chromium.args(FLAGS).arg(format!("--user-data-dir={}", directory.path().join("user").display()));
    if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n") {
        chromium.arg("--no-sandbox");
    }
    let output = match chromium.arg(&harness).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let may_skip = std::env::var_os("SPARSEC_FORBID_SKIP").is_none();
            assert!(may_skip, "{test} needs Chromium, and SPARSEC_FORBID_SKIP is set");
            // `eprintln!` would be captured, and a passing test's captured output is never shown.
            writeln!(std::io::stderr().lock(), "{test}: skipped, as Chromium was not found").unwrap();
            return None;
        }
        output => output.unwrap(),
    };
    let (dom, log) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && !log.contains(":CONSOLE"), "{log}");
    Some(serde_json::from_str(dom.split("ANSWER").nth(1).expect("the query ran")).expect("the query ran"))
}
