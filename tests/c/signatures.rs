//! A header goes only with an object of its own signature.

use std::path::Path;
use std::process::Command;

use crate::c::{library, link, succeed};
use crate::example::emit;
use crate::{HERE, has, targets};

const DECLARED: &str = "kernel k(static w: f32[N], x: f32[N]) -> (y: f32[N]) { y = w * x }";

/// Each function is called from a file of its own.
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

/// Leaves in `folder` the program, the header of `DECLARED`, and the object of `source`.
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

/// What the linker says as it refuses these `inputs`.
fn refusal(folder: &Path, compiler: &str, inputs: &[&str]) -> String {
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
            let said = refusal(folder, "cc", &["main.c", "prepare.c", "k.o"]);
            assert!(said.contains("sparsec_signature_of_k"), "{target}, {other}: {said}");
        }
        let said = refusal(folder, "cc", &["main.c", "prepare.c", "k.o", "-DSPARSEC_FULL_NAMES"]);
        assert!(said.contains("k_call_") && said.contains("k_prepare_"), "{target}: {said}");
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
            let said = run(folder, &[shared.to_str().unwrap()]);
            assert!(said.starts_with(wanted), "{target}: {said}");
        }
    }
}

/// The example's own test shows that its name, which has the hash in it, never changes.
#[test]
fn the_fortran_example_does_not_link_with_another_signature() {
    if has("the_fortran_example_does_not_link", "gfortran") {
        let folder = tempfile::tempdir().unwrap();
        let source = include_str!("../../examples/spmm.sparse").replace("f32", "f64");
        std::fs::write(folder.path().join("k.sparse"), source).unwrap();
        emit(folder.path(), "k.sparse", "spmm", &[]);
        let said = refusal(folder.path(), "gfortran", &[&format!("{HERE}/../../examples/c/spmm.f90"), "spmm.o"]);
        assert!(said.contains("spmm_call_"), "{said}");
    }
}
