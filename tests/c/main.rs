//! Calls sparsec's object files from C, C++ and Fortran. These tests cover the calling convention, errors and
//! compatibility, and `tests/differential` checks the results of generated kernels.

#[path = "../support/c.rs"]
mod c;
mod example;
mod signatures;
#[path = "../support/mod.rs"]
mod support;

use std::path::Path;
use std::process::Command;

use sparsec::Kernel;
use sparsec_runtime::exec::object::InstructionSet;

use crate::c::{link, succeed};
use crate::example::emit;

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c");

/// Whether `compiler` is installed. If it is not, `test` is reported as skipped.
fn has(test: &str, compiler: &str) -> bool {
    support::found_or_skip(test, compiler, c::has(compiler))
}

fn targets(test: &str) -> &'static [&'static str] {
    if support::part_or_skip(test, "llvm") { &["cranelift", "llvm"] } else { &["cranelift"] }
}

/// Runs `program` in `folder`, and returns its standard output.
fn printed(folder: &Path, program: &str) -> String {
    String::from_utf8(succeed(folder, &mut Command::new(folder.join(program)))).unwrap()
}

/// Compiles each of these kernels in `kernels.sparse`.
fn emit_all(folder: &Path, names: &[&str], options: &[&str]) {
    for name in names {
        emit(folder, &format!("{HERE}/kernels.sparse"), name, &[&["--kernel", name], options].concat());
    }
}

#[test]
fn the_example_matches_the_jit_at_sizes_that_it_was_not_planned_for() {
    if !has("the_example_matches_the_jit", "cc") {
        return;
    }
    let (folder, jit) =
        (tempfile::tempdir().unwrap(), Kernel::compile(include_str!("../../examples/spmm.sparse")).unwrap());
    for target in targets("the_example_matches_the_jit") {
        example::build(folder.path(), &["--target", target, "--threads", "3", "--dim", "M=4096,K=4096,N=32"]);
        for (rows, width) in [(4096, 32), (4096, 33), (16, 32), (17, 1), (20_000, 5)] {
            let [a, x] = example::operands(rows, width);
            let expected = example::checksum(jit.call(&[&a, &x]).unwrap().values().unwrap());
            assert_eq!(example::run(folder.path(), rows, width, 2)[0], expected, "{target}, {rows} x {width}");
        }
    }
}

const CALLED: [&str; 10] =
    ["spmv", "add", "lookup", "scale", "weights", "others", "shift", "wide", "banded", "nearest"];

/// Builds and runs `calls.c`, with the headers in `folder` and the object files in the folder `objects`.
fn check_calls(folder: &Path, objects: &Path) {
    let inputs = CALLED.iter().map(|name| format!("{}/{name}.o", objects.display())).chain([format!("{HERE}/calls.c")]);
    link(folder, "cc", &Vec::from_iter(Vec::from_iter(inputs).iter().map(String::as_str)), "calls");
    assert_eq!(printed(folder, "calls"), "passed\n");
}

#[test]
fn calls_from_c_are_checked() {
    if !has("calls_from_c_are_checked", "cc") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    for target in targets("calls_from_c_are_checked") {
        emit_all(folder.path(), &CALLED, &["--target", target]);
        check_calls(folder.path(), folder.path());
    }
}

/// The folder `revision-1` holds objects and a header from the first revision of the object format, made with `--cpu
/// x86-64 --threads 2`. They stand for files that users already have, so never regenerate them.
#[test]
#[cfg(target_arch = "x86_64")]
fn kept_objects_and_headers_work_with_this_library_and_with_new_ones() {
    if has("kept_objects_and_headers_work", "cc") {
        let (folder, old) = (tempfile::tempdir().unwrap(), Path::new(HERE).join("revision-1"));
        emit_all(folder.path(), &CALLED, &["--target", "cranelift"]);
        check_calls(folder.path(), &old);
        std::fs::copy(old.join("weights.h"), folder.path().join("weights.h")).unwrap();
        check_calls(folder.path(), &old);
        check_calls(folder.path(), folder.path());
    }
}

#[test]
fn an_empty_sum_keeps_the_pattern_of_what_it_multiplies() {
    if has("an_empty_sum_keeps_the_pattern", "cc") {
        let folder = tempfile::tempdir().unwrap();
        emit_all(folder.path(), &["sampled"], &["--threads", "1"]);
        link(folder.path(), "cc", &[&format!("{HERE}/empty_sums.c"), "sampled.o"], "empty_sums");
        assert_eq!(printed(folder.path(), "empty_sums"), "3 0 3 0\n3 6 3 0\n3 0 3 6\n3 6 3 6\n");
    }
}

#[test]
fn a_loop_gathers_by_static_indices_only_once_they_are_checked() {
    if has("a_loop_gathers_by_static_indices", "cc") {
        let folder = tempfile::tempdir().unwrap();
        emit_all(folder.path(), &["growth"], &[]);
        link(folder.path(), "cc", &[&format!("{HERE}/bad_static_ids.c"), "growth.o"], "bad_static_ids");
        let lines = printed(folder.path(), "bad_static_ids");
        assert!(lines.starts_with("8\n") && lines.contains("2000000000"), "{lines}");
    }
}

#[test]
fn an_object_keeps_long_sums_accurate_and_products_in_range() {
    if has("an_object_keeps_long_sums_accurate", "cc") {
        let folder = tempfile::tempdir().unwrap();
        emit_all(folder.path(), &["bins", "squares"], &[]);
        link(folder.path(), "cc", &[&format!("{HERE}/accuracy.c"), "bins.o", "squares.o"], "accuracy");
        assert_eq!(printed(folder.path(), "accuracy"), "5000.00 5000.00 100.00\n");
    }
}

#[test]
fn a_panic_in_a_service_is_an_error_on_any_thread() {
    if has("a_panic_in_a_service", "cc") {
        let folder = tempfile::tempdir().unwrap();
        emit_all(folder.path(), &["constant"], &[]);
        let object = std::fs::read(folder.path().join("constant.o")).unwrap();
        let manifest = object.split(|&byte| byte == 0).find(|text| text.starts_with(b"{\"revision\"")).unwrap();
        let text = format!("#define MANIFEST {:?}\n", str::from_utf8(manifest).unwrap());
        std::fs::write(folder.path().join("manifest.h"), text).unwrap();
        link(folder.path(), "cc", &[&format!("{HERE}/panics.c")], "panics");
        let message = printed(folder.path(), "panics");
        assert_eq!(message.matches("6 a fault in sparsec: ").count(), 3, "{message}");
    }
}

#[test]
fn an_object_of_a_later_revision_is_refused() {
    if has("an_object_of_a_later_revision", "cc") {
        let folder = tempfile::tempdir().unwrap();
        emit(folder.path(), example::KERNEL, "spmm", &[]);
        let (mut object, key) = (std::fs::read(folder.path().join("spmm.o")).unwrap(), b"\"revision\":");
        let digit = object.windows(key.len()).position(|bytes| bytes == key).unwrap() + key.len();
        object[digit] += 1;
        std::fs::write(folder.path().join("spmm.o"), object).unwrap();
        link(folder.path(), "cc", &[&format!("{HERE}/../../examples/c/spmm.c"), "spmm.o"], "spmm");
        let message = Command::new(folder.path().join("spmm")).output().unwrap().stderr;
        assert!(String::from_utf8_lossy(&message).contains("link the library of the sparsec that made it"));
    }
}

#[test]
fn cpp_takes_complex_numbers_and_calls_from_many_threads() {
    if has("cpp_takes_complex_numbers", "c++") {
        let folder = tempfile::tempdir().unwrap();
        emit_all(folder.path(), &["rotate"], &[]);
        link(folder.path(), "c++", &[&format!("{HERE}/threads.cpp"), "rotate.o"], "threads");
        assert_eq!(printed(folder.path(), "threads"), "8 of 8 are right\n");
    }
}

#[test]
fn the_fortran_example_runs() {
    if has("the_fortran_example_runs", "gfortran") {
        let folder = tempfile::tempdir().unwrap();
        emit(folder.path(), example::KERNEL, "spmm", &[]);
        link(folder.path(), "gfortran", &[&format!("{HERE}/../../examples/c/spmm.f90"), "spmm.o"], "spmm");
        assert_eq!(printed(folder.path(), "spmm"), "  11.0  14.0\n   9.0  12.0\n");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_object_runs_on_the_processor_that_it_names_and_is_refused_on_an_older_one() {
    if !has("an_object_runs_on_the_processor", "cc") {
        return;
    }
    let (folder, [a, x]) = (tempfile::tempdir().unwrap(), example::operands(1024, 32));
    let product = Kernel::compile(include_str!("../../examples/spmm.sparse")).unwrap().call(&[&a, &x]).unwrap();
    let expected = format!("checksum {}\n", example::checksum(product.values().unwrap()));
    for target in targets("an_object_runs_on_the_processor") {
        for (cpu, needs) in
            [("x86-64", InstructionSet::Base), ("haswell", InstructionSet::V3), ("znver4", InstructionSet::V4)]
        {
            example::build(folder.path(), &["--target", target, "--cpu", cpu]);
            let output = Command::new(folder.path().join("spmm")).output().unwrap();
            let (text, wanted) = match needs <= InstructionSet::of_the_host() {
                true => (output.stdout, expected.clone()),
                false => (output.stderr, format!("spmm: `spmm` needs an {} processor", needs.name())),
            };
            assert!(text.starts_with(wanted.as_bytes()), "{target}, {cpu}: {}", String::from_utf8_lossy(&text));
            let calls_for_arithmetic =
                std::fs::read(folder.path().join("spmm.o")).unwrap().windows(4).any(|bytes| bytes == b"fmaf");
            assert!(!calls_for_arithmetic, "{target}, {cpu}");
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_object_prefetches_as_suits_the_processor_that_it_names() {
    if !support::part_or_skip("an_object_prefetches", "llvm") {
        return;
    }
    // An x86 prefetch is the bytes 0F 18, and then a byte whose bits 3 to 5 give its kind: 1 for `prefetcht0`, and 3
    // for `prefetcht2`.
    for (cpu, kind) in [("znver5", 1), ("sapphirerapids", 3)] {
        let folder = tempfile::tempdir().unwrap();
        let options = ["--target", "llvm", "--cpu", cpu, "--dim", "V=2000000,N=500000,E=64"];
        emit(folder.path(), &format!("{HERE}/../passes/plan/hints.sparse"), "k", &options);
        let code = std::fs::read(folder.path().join("k.o")).unwrap();
        let prefetches = code.windows(3).filter(|bytes| bytes[..2] == [0x0f, 0x18] && (bytes[2] >> 3) & 7 == kind);
        assert!(prefetches.count() >= 4, "{cpu}");
    }
}

#[test]
fn bad_options_are_refused_and_write_nothing() {
    let folder = tempfile::tempdir().unwrap();
    for (options, message) in [
        ("--emit object", "name it with `-o`"),
        ("--emit object -o out --cpu nativ", "there is no CPU `nativ`; did you mean `native`?"),
        ("--emit object -o out --target ipu", "an object file is for `--target cpu`"),
        ("--emit header -o out --symbol 2x", "`2x` cannot name a function in C"),
        ("--emit header -o out --symbol sparsec", "`sparsec` is reserved"),
        ("--emit header -o out --symbol a*/b", "`a*/b` cannot name a function in C"),
        ("--emit asm -o out --cpu native", "belong to `--emit object`"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sparsec"));
        let output =
            command.args(["compile", example::KERNEL]).args(options.split(' ')).current_dir(&folder).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && stderr.contains(message), "{options}: {stderr}");
        assert!(!folder.path().join("out").exists());
    }
}
