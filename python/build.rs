fn main() {
    // The module defines LLVM's C functions. Its calls must reach those, also in a process that has loaded another LLVM.
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo:rustc-link-arg-cdylib=-Wl,-Bsymbolic");
    }
}
