//! The variable with which a user chooses LLVM's library, and the reasons to have none.

use std::fmt;
use std::path::{Path, PathBuf};

/// Names a library to use in place of searching, or is `none`.
pub const VARIABLE: &str = "SPARSEC_LLVM";

#[derive(Debug)]
pub enum NoLlvm {
    /// There is none, or none is wanted, so Cranelift may take its place.
    NotFound(String),
    /// The one that the user has named cannot be used.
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

/// What `load` makes of the library that the variable names, or else what `search` finds.
pub fn follow(
    load: impl FnOnce(&Path) -> Result<String, String>,
    search: impl FnOnce() -> Result<String, String>,
) -> Result<String, NoLlvm> {
    match std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        Some(path) if path == "none" => Err(NoLlvm::NotFound(format!("{VARIABLE} is `none`"))),
        Some(path) => load(path.as_ref()).map_err(|cause| NoLlvm::Unusable { path: path.into(), cause }),
        None => search().map_err(NoLlvm::NotFound),
    }
}
