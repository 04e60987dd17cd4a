//! The environment variable `SPARSEC_LLVM`, with which a user chooses the LLVM library, and the error for having none.
//!
//! This is outside `llvm/` because a build without the LLVM back end must honour the variable too.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::Error;

/// The variable holds the path of a library to load in place of searching, or `none` to do without LLVM.
pub const VARIABLE: &str = "SPARSEC_LLVM";

/// Why LLVM is not available. It prints as the rest of a sentence that starts "LLVM was".
#[derive(Debug)]
pub enum NoLlvm {
    /// No library was found, or the user has turned LLVM off. Cranelift may be used instead.
    NotFound(String),
    /// The library that the user has named cannot be used.
    Unusable { path: PathBuf, cause: String },
}

impl fmt::Display for NoLlvm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            NoLlvm::NotFound(reason) => write!(f, "not found: {reason}"),
            NoLlvm::Unusable { path, cause } => write!(
                f,
                "not loaded: {VARIABLE} names `{}`, but {cause}; correct it, unset it, or set it to `none`",
                path.display()
            ),
        }
    }
}

impl From<&NoLlvm> for Error {
    fn from(reason: &NoLlvm) -> Error {
        Error::MissingTarget(format!("LLVM was {reason}"))
    }
}

/// Calls `load` with the path in the variable, or calls `search` if the variable is unset or empty. Each returns a
/// description of the library that it has loaded, or the reason that it could not.
pub fn load_or_search(
    load: impl FnOnce(&Path) -> Result<String, String>,
    search: impl FnOnce() -> Result<String, String>,
) -> Result<String, NoLlvm> {
    match std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        Some(path) if path == "none" => Err(NoLlvm::NotFound(format!("{VARIABLE} is `none`"))),
        Some(path) => load(path.as_ref()).map_err(|cause| NoLlvm::Unusable { path: path.into(), cause }),
        None => search().map_err(NoLlvm::NotFound),
    }
}
