//! Checks that a header works only with an object file of the same kernel signature. With any other, the program must
//! fail to link or get an error, since the call would otherwise misread its arguments.

use std::path::Path;
use std::process::Command;

use crate::c::{library, link, succeed};
use crate::example::emit;
use crate::{HERE, has, targets};

const DECLARED: &str = "kernel k(static w: f32[N], x: f32[N]) -> (y: f32[N]) { y = w * x }";

/// The files of a C program. It prepares the kernel in one file and calls it in another, so that two files include the
/// header.
const PROGRAM: [(&str, &str); 2] = [
    (
        "prepare.c",
        r#"#include "k.h"
        int prepare(const sparsec_dense_1d_f32 *w, k_prepared **held) { return k_prepare(w, held); }"#,
    ),
    (
        "main.c",
        r#"#include <stdio.h>
        #include "k.h"
        int prepare(const sparsec_dense_1d_f32 *w, k_prepared **held);
        int main(void) {
            float three = 3, product = 0;
            sparsec_dense_1d_f32 x = {{1}, &three}, y = {{1}, &product};
            k_prepared *held;
            if (prepare(&x, &held) || k_call(held, &x, &y)) return puts(sparsec_error()) < 0;
            return printf("%g\n", product) < 0;
        }"#,
    ),
];

/// Writes into `folder` the C program, the header for `DECLARED`, and the object file for `source`.
fn write(folder: &Path, source: &str, target: &str) {
    let build = |text| {
        std::fs::write(folder.join("k.sparse"), text).unwrap();
        emit(folder, "k.sparse", "k", &["--target", target]);
    };
    build(DECLARED);
    let header = std::fs::read(folder.join("k.h")).unwrap();
    build(source);
    std::fs::write(folder.join("k.h"), header).unwrap();
    PROGRAM.iter().for_each(|(name, text)| std::fs::write(folder.join(name), text).unwrap());
}

/// Asserts that `inputs` fail to link, and returns the linker's message.
fn link_error(folder: &Path, compiler: &str, inputs: &[&str]) -> String {
    let output = Command::new(compiler).args(inputs).arg(library()).arg("-lm").current_dir(folder).output().unwrap();
    assert!(!output.status.success(), "{inputs:?} link");
    String::from_utf8_lossy(&output.stderr).into()
}

fn run(folder: &Path, inputs: &[&str]) -> String {
    link(folder, "cc", &[&["main.c", "prepare.c"], inputs].concat(), "main");
    crate::printed(folder, "main")
}

#[test]
fn another_body_links_and_another_signature_does_not() {
    if !has("another_signature_does_not_link", "cc") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for target in targets("another_signature_does_not_link") {
        write(folder, &DECLARED.replace("w * x", "w + x"), target);
        for option in ["-O2", "-flto", "-DSPARSEC_FULL_NAMES"] {
            assert_eq!(run(folder, &["k.o", option]), "6\n", "{target}, {option}");
        }
        let swapped = DECLARED.replace("static w: f32[N], x", "w: f32[N], static x");
        for other in [DECLARED.replace("f32", "f64"), DECLARED.replace("y: f32[N]", "y: f32[N] csf"), swapped] {
            write(folder, &other, target);
            let message = link_error(folder, "cc", &["main.c", "prepare.c", "k.o"]);
            assert!(message.contains("sparsec_signature_of_k"), "{target}, {other}: {message}");
        }
        let message = link_error(folder, "cc", &["main.c", "prepare.c", "k.o", "-DSPARSEC_FULL_NAMES"]);
        assert!(message.contains("k_call_") && message.contains("k_prepare_"), "{target}: {message}");
    }
}

#[test]
fn a_shared_library_of_another_signature_gives_an_error() {
    if !has("a_shared_library_of_another_signature", "cc") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let (folder, shared) = (folder.path(), folder.path().join("libk.so"));
    for target in targets("a_shared_library_of_another_signature") {
        let other = DECLARED.replace("f32", "f64");
        for (source, wanted) in [(DECLARED, "9\n"), (&other, "the header of `k` has another signature")] {
            write(folder, source, target);
            succeed(folder, Command::new("cc").args(["-shared", "k.o", "-o", "libk.so"]));
            let message = run(folder, &[shared.to_str().unwrap()]);
            assert!(message.starts_with(wanted), "{target}: {message}");
        }
    }
}

/// Fortran has no header, so the example calls the kernel by its full name, which contains a hash of the signature.
/// `the_fortran_example_runs` shows that this name stays the same.
#[test]
fn the_fortran_example_does_not_link_with_another_signature() {
    if has("the_fortran_example_does_not_link", "gfortran") {
        let folder = tempfile::tempdir().unwrap();
        let source = include_str!("../../examples/spmm.sparse").replace("f32", "f64");
        std::fs::write(folder.path().join("k.sparse"), source).unwrap();
        emit(folder.path(), "k.sparse", "spmm", &[]);
        let message = link_error(folder.path(), "gfortran", &[&format!("{HERE}/../../examples/c/spmm.f90"), "spmm.o"]);
        assert!(message.contains("spmm_call_"), "{message}");
    }
}
