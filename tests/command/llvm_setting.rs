//! Checks the variable `SPARSEC_LLVM`, which names the LLVM library to load.

use std::process::{Command, Output};

fn run(library: &str, options: &[&str]) -> Output {
    let kernel = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/spmm.sparse");
    let mut command = Command::new(env!("CARGO_BIN_EXE_sparsec"));
    command.args(["run", kernel, "a=random", "x=random", "--dim", "M=4,K=4,N=4", "--json"]).args(options);
    command.env("SPARSEC_LLVM", library).output().unwrap()
}

#[test]
#[cfg(all(feature = "llvm", target_os = "linux", target_env = "gnu"))]
fn a_library_that_cannot_be_used_is_an_error_with_its_cause() {
    let not_a_library = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for (library, cause) in
        [("/no/such.so", "No such file"), (not_a_library, "invalid ELF header"), ("libm.so.6", "no `LLVMGetVersion`")]
    {
        for target in ["cpu", "llvm", "ipu"] {
            let output = run(library, &["--target", target]);
            let stderr = String::from_utf8_lossy(&output.stderr);
            assert_eq!(output.status.code(), Some(1), "{stderr}");
            assert!(stderr.contains(&format!("SPARSEC_LLVM names `{library}`")) && stderr.contains(cause), "{stderr}");
        }
    }
}

#[test]
fn cranelift_needs_no_library() {
    for (library, target) in [("none", "cpu"), ("/no/such.so", "cranelift")] {
        assert!(String::from_utf8_lossy(&run(library, &["--target", target]).stdout).contains("\"cranelift\""));
    }
}
