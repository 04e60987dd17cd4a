//! Stands in for the LLVM back end in a build that has none.

use std::sync::OnceLock;

use sparsec_dialects::Module;

use super::llvm_setting::{NoLlvm, follow};
use super::{Listing, Native, Object};

const REASON: &str =
    "this build has no LLVM back end, which needs Linux on x86-64 or AArch64 and the cargo feature `llvm`";

pub fn library() -> Result<&'static str, &'static NoLlvm> {
    static FOUND: OnceLock<Result<String, NoLlvm>> = OnceLock::new();
    FOUND.get_or_init(|| follow(|_| Err(REASON.into()), || Err(REASON.into()))).as_deref()
}

pub fn compile(_: &Module) -> Result<Native, String> {
    Err(REASON.into())
}

pub fn list(_: &Module, _: Listing) -> Result<String, String> {
    Err(REASON.into())
}

pub fn write(_: Object) -> Result<Vec<u8>, String> {
    Err(REASON.into())
}
