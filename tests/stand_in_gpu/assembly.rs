//! Checks that each vendor's assembler takes the code of every example, and keeps all its values in registers. That
//! covers the instructions of the tensor cores, which the stand-in lacks.

use std::io::Write;
use std::process::{Command, Stdio};

use regex::Regex;

use crate::generated::example_kernels;
use crate::stand_in::test_name;
use crate::support::{found_or_skip, part_or_skip};

/// The examples, and a product on the tensor cores for each type, each kind of left factor and each layout of the
/// right.
fn kernels() -> Vec<(String, String)> {
    let mut kernels = example_kernels();
    for (factor, sum) in [("f16", "f16"), ("bf16", "f32"), ("i8", "i32")] {
        for (format, right) in [("nm<2, 4>", "b"), ("nm<2, 4>", "b.T"), ("dense", "b.T"), ("bsr<64, 64>", "b")] {
            let [factor, sum] = [factor, sum].map(|element| format!("{element}[4096, 4096]"));
            let source =
                format!("kernel product(a: {factor} {format}, b: {factor}) -> (y: {sum}) {{ y = a @ {right} }}");
            kernels.push((source, "product".into()));
        }
    }
    kernels
}

/// What `command` prints when it is given `input`. It must succeed.
fn pipe(command: &mut Command, input: &str) -> String {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {text}");
    text
}

fn assembly(source: &str, name: &str, target: &str, gpu: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sparsec"));
    pipe(
        command.args(["compile", "-", "--emit=asm", "--kernel", name, "--target", target]).env("SPARSEC_GPU", gpu),
        source,
    )
}

fn is_installed(program: &str) -> bool {
    found_or_skip(&test_name(), program, Command::new(program).arg("--version").output().is_ok())
}

fn check_for_nvidia(gpu: &str) {
    if !is_installed("ptxas") {
        return;
    }
    let (folder, fault) = (tempfile::tempdir().unwrap(), Regex::new(r"[1-9]\d* bytes spill|Performance Loss").unwrap());
    for (source, name) in kernels() {
        let ptx = assembly(&source, &name, "cuda", gpu);
        assert!(name != "product" || ptx.contains("mma"), "{source}");
        assert!(!ptx.contains("mma.sp") || ptx.contains("ld.shared.v4"), "2:4 fragments take one load each: {source}");
        // A kernel with `static` operands has a second module, for its setup.
        for module in ptx.split(".version").skip(1) {
            let mut ptxas = Command::new("ptxas");
            ptxas.current_dir(&folder).args(["--verbose", "--warning-as-error", "--gpu-name", gpu, "-"]);
            let report = pipe(&mut ptxas, &format!(".version{module}"));
            assert!(!fault.is_match(&report), "`{name}` of {source}\n{report}");
        }
    }
}

#[test]
fn nothing_spills_on_sm_80() {
    check_for_nvidia("sm_80");
}

#[test]
fn nothing_spills_on_sm_90() {
    check_for_nvidia("sm_90");
}

#[test]
fn nothing_spills_on_sm_90a() {
    check_for_nvidia("sm_90a");
}

#[test]
fn nothing_spills_on_gfx942() {
    if !part_or_skip(&test_name(), "llvm") || !is_installed("llvm-mc-22") {
        return;
    }
    let (folder, spill) =
        (tempfile::tempdir().unwrap(), Regex::new(r"(vgpr_spill_count|private_segment_fixed_size): +[1-9]").unwrap());
    for (source, name) in kernels() {
        let code = assembly(&source, &name, "rocm", "");
        let instruction = if source.contains("nm<2, 4>") { "v_smfmac" } else { "v_mfma" };
        assert!(name != "product" || code.contains(instruction), "{source}");
        assert!(name != "product" || code.contains("ds_write_b128"), "chunks are copied whole: {source}");
        assert!(!spill.is_match(&code), "`{name}` of {source}");
        for module in code.split_inclusive(".end_amdgpu_metadata") {
            let mut assembler = Command::new("llvm-mc-22");
            assembler.args(["--triple=amdgcn-amd-amdhsa", "--mcpu=gfx942", "--filetype=obj", "-o", "kernels.o"]);
            pipe(assembler.current_dir(&folder), module);
        }
    }
}
