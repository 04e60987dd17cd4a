//! Replaces the module `llvm` in a build without the LLVM back end. It has the same functions, and each reports that
//! LLVM is missing.

use std::sync::OnceLock;

use sparsec_dialects::Module;

use super::llvm_setting::{NoLlvm, load_or_search};
use super::{CodeListing, NativeCode, ObjectContents, RelocatableCode};
use crate::Error;

const REASON: &str =
    "this build has no LLVM back end, which needs Linux on x86-64 or AArch64 and the cargo feature `llvm`";

pub fn library() -> Result<&'static str, &'static NoLlvm> {
    static FOUND: OnceLock<Result<String, NoLlvm>> = OnceLock::new();
    FOUND.get_or_init(|| load_or_search(|_| Err(REASON.into()), || Err(REASON.into()))).as_deref()
}

pub fn compile(_: &Module) -> Result<NativeCode, Error> {
    Err(Error::MissingTarget(REASON.into()))
}

pub fn list(_: &Module, _: CodeListing) -> Result<String, Error> {
    Err(Error::MissingTarget(REASON.into()))
}

pub fn relocatable(_: &Module, _: &str) -> Result<RelocatableCode, Error> {
    Err(Error::MissingTarget(REASON.into()))
}

pub fn load(_: &RelocatableCode) -> Result<NativeCode, Error> {
    Err(Error::MissingTarget(REASON.into()))
}

pub fn host_description() -> Result<String, Error> {
    Err(Error::MissingTarget(REASON.into()))
}

pub fn write(_: ObjectContents) -> Result<Vec<u8>, Error> {
    Err(Error::MissingTarget(REASON.into()))
}

pub mod amdgpu {
    use super::{CodeListing, Error, Module, REASON};
    use crate::backend::gpu_kernels::CodeObject;

    pub fn compile(_: &Module) -> Result<CodeObject, Error> {
        Err(Error::MissingTarget(REASON.into()))
    }

    pub fn list(_: &Module, _: CodeListing) -> Result<String, Error> {
        Err(Error::MissingTarget(REASON.into()))
    }
}
