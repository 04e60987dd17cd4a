use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // rustup's toolchains carry an LLVM. Asking for its folder at run time would cost more than a whole compilation.
    let sysroot = Command::new(std::env::var("RUSTC")?).args(["--print", "sysroot"]).output()?.stdout;
    println!("cargo::rustc-env=SPARSEC_RUST_SYSROOT={}", String::from_utf8_lossy(&sysroot).trim());

    println!("cargo::rustc-check-cfg=cfg(llvm)");
    let (os, arch) = (std::env::var("CARGO_CFG_TARGET_OS")?, std::env::var("CARGO_CFG_TARGET_ARCH")?);
    if cfg!(feature = "llvm") && os == "linux" && matches!(arch.as_str(), "x86_64" | "aarch64") {
        println!("cargo::rustc-cfg=llvm");
    }

    lalrpop::Configuration::new().emit_rerun_directives(true).set_in_dir("src").process()
}
