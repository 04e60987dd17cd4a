//! Tests of the harness's rules for RUN lines, for whole files and for expected diagnostics.

use std::cell::RefCell;
use std::fs;
use std::path::Path;

use libtest_mimic::{Failed, Trial};

use super::Expect::{self, Fail, Pass};
use super::{fake_sparsec, trial};
use crate::failure;
use crate::process::Invocation;
use crate::runner::{self, Host, Verdict};

const PATH: &str = "/a folder/a test.sparse";

/// Each case is a name, the text after `RUN:`, the text after `CHECK:`, and the expected verdict.
#[rustfmt::skip]
const RUN_LINES: &[(&str, &str, &str, Expect)] = &[
    ("paths with spaces", "sparsec echo %s a=%S/b | FileCheck %s", "</a folder/a test.sparse><a=/a folder/b>", Pass),
    ("other percent signs", "sparsec echo %%s %sum %0 %%target | FileCheck %s", "<%s><%sum><%0><%target>", Pass),
    ("quotes", r#"sparsec echo 'a | b' "|" \| c|FileCheck %s"#, "<a | b><|><|><c>", Pass),
    ("continuation", "sparsec echo a\\\n// RUN: b \\\n// RUN: | FileCheck %s", "<a><b>", Pass),
    ("continuation at the end", "sparsec echo a | FileCheck %s \\", "a", Fail("ends in a backslash")),
    ("pipe", "sparsec echo a | sparsec shout | FileCheck %s", "<A>", Pass),
    ("mismatch", "sparsec echo a | FileCheck %s", "b", Fail("test:2: CHECK: b")),
    ("every target", "sparsec echo %target | FileCheck %s", "{{interp|cranelift}}", Fail("%target = llvm")),
    ("failing stage", "sparsec exit 1 | sparsec echo a | FileCheck %s", "a", Fail("expected status 0\nfarewell")),
    ("not with status 1", "not sparsec exit 1 2>&1 | FileCheck %s", "farewell", Pass),
    ("not with status 2", "not sparsec exit 2 2>&1 | FileCheck %s", "farewell", Pass),
    ("not with success", "not sparsec exit 0 2>&1 | FileCheck %s", "farewell", Fail("with status 0")),
    ("not with a panic", "not sparsec exit 101 2>&1 | FileCheck %s", "farewell", Fail("with status 101")),
    ("not with a signal", "not sparsec exit signal 2>&1 | FileCheck %s", "farewell", Fail("by a signal")),
    ("standard error is not piped", "not sparsec exit 1 | FileCheck %s", "farewell", Fail("is empty")),
    ("other command", "sparsec echo a | grep a | FileCheck %s", "a", Fail("unknown command `grep a`")),
    ("negated checker", "sparsec echo a | not FileCheck %s", "b", Fail("unknown command")),
    ("redirection", "sparsec echo a > b | FileCheck %s", "a", Fail("needs a shell")),
    ("open quote", "sparsec echo 'a | FileCheck %s", "a", Fail("not closed")),
    ("checker alone", "FileCheck %s", "a", Fail("must start with sparsec")),
    ("checker in the middle", "sparsec echo a | FileCheck %s | sparsec shout", "a", Fail("must end")),
    ("unknown option", "sparsec echo a | FileCheck %s --strict", "a", Fail("option `--strict`")),
    ("no checker", "sparsec echo a", "a", Fail("nothing is checked")),
    ("negated verification", "not sparsec compile %s | VerifyDiagnostics %s", "a", Fail("drop `not`")),
];

const CHECKED: &str = "// RUN: sparsec echo a | FileCheck %s\n// CHECK: a\n";

/// Each case is a name, the lines that follow [`CHECKED`] in the file, and the expected verdict.
#[rustfmt::skip]
const FILES: &[(&str, &str, Expect)] = &[
    ("every run line runs", "// RUN: sparsec exit 1", Fail("test:3:")),
    ("temporary folder is shared", "// RUN: sparsec create %t/a\n// RUN: sparsec create %t/a", Fail("test:4:")),
    ("unknown suffix", "// CHECK-NXET: b", Fail("test:3: `CHECK-NXET` has an unknown suffix")),
    ("count of zero", "// CHECK-COUNT-0: b", Fail("unknown suffix")),
    ("missing colon", "// CHECK-NEXT b", Fail("followed by a colon")),
    ("unused prefix", "// OTHER-NEXT: b", Fail("no RUN line uses `OTHER-NEXT`")),
    ("suffix is a prefix", "// RUN: sparsec echo b | FileCheck %s --check-prefix=CHECK-B\n// CHECK-B: b", Pass),
    ("prose is no directive", "// Note: nothing to see.\n// COM: CHECK-NXET: b", Pass),
    ("unverified expectation", "bad // expected-error {{bad}}", Fail("no RUN line ends in VerifyDiagnostics")),
    ("unknown requirement", "// REQUIRES: gpu", Fail("unknown requirement `gpu`")),
];

/// Each case is a name, more arguments for `sparsec compile`, the lines after the RUN line, and the expected verdict.
#[rustfmt::skip]
const DIAGNOSTICS: &[(&str, &str, &str, Expect)] = &[
    ("same line", "", "bad // expected-error {{found bad}}", Pass),
    ("offsets", "", "// expected-error@+1 {{bad1}}\nbad1\nbad2\n\n// expected-error@-2 {{bad2}}", Pass),
    ("two on a line", "", "bad12 bad1 // expected-error {{bad1}} expected-error {{bad12}}", Pass),
    ("closing brace", "", "bad{} // expected-error {{bad{}}}", Pass),
    ("crlf", "", "fatal // expected-error {{fatal}}\r\n// -----\r\nfatal // expected-error {{fatal}}\r\n", Pass),
    ("wrong line", "", "bad\n// expected-error {{bad}}", Fail("test:3: no error")),
    ("wrong file", "--blame other.mtx", "bad // expected-error {{bad}}", Fail("no error")),
    ("source echo does not count", "", "bad // expected-error {{echoed}}", Fail("no error")),
    ("label does not count", "", "bad // expected-error {{label}}", Fail("no error")),
    ("missing", "", "good // expected-error {{bad}}", Fail("no error")),
    ("unexpected", "", "bad // expected-error {{bad}}\nbad2", Fail("test:3: unexpected error: found bad2")),
    ("repeated", "", "bad bad // expected-error {{bad}}", Fail("unexpected error")),
    ("help", "", "bad? // expected-error {{bad}}\n// expected-help@-1 {{again, but better}}", Pass),
    ("missing help", "", "bad // expected-error {{bad}} expected-help {{again}}", Fail("no help")),
    ("unexpected help", "", "bad? // expected-error {{bad}}", Fail("unexpected help")),
    ("help is no error", "", "bad? // expected-error {{again}}", Fail("no error")),
    ("misspelt", "", "good // expected-eror {{bad}}", Fail("malformed")),
    ("no braces", "", "good // expected-error bad", Fail("malformed")),
    ("empty substring", "", "bad // expected-error {{}}", Fail("malformed")),
    ("pieces", "", "fatal // expected-error {{fatal}}\n// -----\ngood\n// -----\nbad // expected-error {{bad}}", Pass),
    ("piece without expectations", "", "fatal // expected-error {{fatal}}\n// -----\nbad", Fail("test:4: unexpected")),
    ("silent failure", "--exit 1", "good", Fail("expected status 0")),
    ("errors with success", "--exit 0", "bad // expected-error {{bad}}", Fail("expected status 1")),
    ("errors with a panic", "--exit 101", "bad // expected-error {{bad}}", Fail("with status 101")),
];

pub fn trials() -> Vec<Trial> {
    let case = |group, name, source: String, expect: Expect| trial(group, name, move || expect.compare(run(&source)));
    let unused_checks = "// RUN: sparsec echo a | FileCheck %s --check-prefix=A\n// A: a\n// CHECK: a";
    let mut trials = vec![
        case("file", "no run line", "// CHECK: a".into(), Fail("has no RUN line")),
        case("file", "unused checks", unused_checks.into(), Fail("test:3: no RUN line uses `CHECK`")),
        trial("file", "llvm is optional", llvm_is_optional),
        trial("file", "discovery", discovery),
    ];
    for &(name, command, check, expect) in RUN_LINES {
        trials.push(case("run_line", name, format!("// RUN: {command}\n// CHECK: {check}\n"), expect));
    }
    for &(name, rest, expect) in FILES {
        trials.push(case("file", name, format!("{CHECKED}{rest}"), expect));
    }
    for &(name, arguments, rest, expect) in DIAGNOSTICS {
        let source = format!("// RUN: sparsec compile %s {arguments} | VerifyDiagnostics %s\n{rest}");
        trials.push(case("diagnostics", name, source, expect));
    }
    trials
}

fn run(source: &str) -> failure::Result<Verdict> {
    runner::run(Path::new(PATH), source, &Host { sparsec: &fake_sparsec::run, part_or_skip: &|_| true })
}

fn llvm_is_optional() -> Result<(), Failed> {
    let targets_run = |header: &str, has_llvm: bool| {
        let targets = RefCell::new(Vec::new());
        let sparsec = |invocation: &Invocation| {
            targets.borrow_mut().push(invocation.arguments[1].clone());
            fake_sparsec::run(invocation)
        };
        let source = format!("{header}\n// RUN: sparsec echo %target | FileCheck %s\n// CHECK: <");
        let verdict = runner::run(Path::new(PATH), &source, &Host { sparsec: &sparsec, part_or_skip: &|_| has_llvm });
        (verdict.unwrap(), targets.take().join(" "))
    };
    assert_eq!(targets_run("", false), (Verdict::Passed, "interp cranelift".into()));
    assert_eq!(targets_run("// REQUIRES: llvm", true), (Verdict::Passed, "interp cranelift llvm".into()));
    assert_eq!(targets_run("// REQUIRES: llvm", false), (Verdict::Lacks("llvm".into()), String::new()));
    Ok(())
}

fn discovery() -> Result<(), Failed> {
    let folder = tempfile::tempdir()?;
    let root = folder.path();
    fs::create_dir_all(root.join("deep/inputs"))?;
    for name in ["a.sir", "b.mtx", "deep/c.sparse", "deep/inputs/d.sparse"] {
        fs::write(root.join(name), "")?;
    }
    let names: Vec<_> = crate::find_test_files(root).iter().map(|path| crate::test_name(root, path)).collect();
    assert_eq!(names, ["a.sir", "deep/c.sparse"]);
    Ok(())
}
