//! Stands in for the LLVM back end in a build that has none.

use sparsec_dialects::Module;

use super::{Listing, Native, Object};

const REASON: &str =
    "not found: this build has no LLVM back end, which needs Linux on x86-64 or AArch64 and the cargo feature `llvm`";

pub fn library() -> Result<&'static str, &'static str> {
    Err(REASON)
}

pub fn compile(_: &Module) -> Result<Native, String> {
    Err(format!("LLVM was {REASON}"))
}

pub fn list(_: &Module, _: Listing) -> Result<String, String> {
    Err(format!("LLVM was {REASON}"))
}

pub fn write(_: Object) -> Result<Vec<u8>, String> {
    Err(format!("LLVM was {REASON}"))
}
