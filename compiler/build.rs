use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;

use walkdir::WalkDir;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // rustup's toolchains carry an LLVM. Asking for its folder at run time would cost more than a whole compilation.
    let sysroot = Command::new(std::env::var("RUSTC")?).args(["--print", "sysroot"]).output()?.stdout;
    println!("cargo::rustc-env=SPARSEC_RUST_SYSROOT={}", String::from_utf8_lossy(&sysroot).trim());

    // Cached code is valid only for the sources that made it. A published crate has no siblings, and its version
    // stands for theirs.
    let mut hasher = DefaultHasher::new();
    let sources = ["src", "../dialects/src", "../runtime/src", "../Cargo.lock"];
    for source in sources.into_iter().filter(|source| Path::new(source).exists()) {
        println!("cargo::rerun-if-changed={source}");
        for file in WalkDir::new(source).sort_by_file_name() {
            std::fs::read(file?.path()).unwrap_or_default().hash(&mut hasher);
        }
    }
    println!("cargo::rustc-env=SPARSEC_BUILD={} {:x}", std::env::var("CARGO_PKG_VERSION")?, hasher.finish());

    println!("cargo::rustc-check-cfg=cfg(llvm)");
    let (os, arch) = (std::env::var("CARGO_CFG_TARGET_OS")?, std::env::var("CARGO_CFG_TARGET_ARCH")?);
    if cfg!(feature = "llvm") && os == "linux" && matches!(arch.as_str(), "x86_64" | "aarch64") {
        println!("cargo::rustc-cfg=llvm");
    }

    lalrpop::Configuration::new().emit_rerun_directives(true).set_in_dir("src").process()
}
