//! The errors that compiling or calling a kernel can give. Each has a [`Reason`], so that a caller can tell wrong input
//! from a limit, a missing target or a bug.

use sparsec_dialects::{Diagnostic, Reason};

#[derive(Clone, Debug)]
pub enum Error {
    /// An error at a place in the kernel's text. The text is wrong, past a limit, or more than the target can do.
    Source(Diagnostic),
    /// An error in the call and not in the kernel: wrong arguments or settings, malformed data, or a failed allocation.
    Runtime(sparsec_runtime::Error),
    /// The target cannot do what was asked of it.
    Unsupported(String),
    /// The target needs a library, a program or a device that is not there, or does not start.
    MissingTarget(String),
    /// Upstream MLIR did not run the kernel. The `message` completes a sentence that starts with "upstream MLIR", such
    /// as "crashed". The `reason` is `Unsupported` if upstream cannot take the kernel or its arguments, and `External`
    /// if it failed.
    Upstream { reason: Reason, message: String },
    /// A bug in sparsec, such as a pass that made faulty IR.
    Bug(String),
}

impl Error {
    /// The arguments do not fit the kernel's signature, or a setting is invalid.
    pub fn arguments(message: impl Into<String>) -> Error {
        Error::Runtime(sparsec_runtime::Error::arguments(message))
    }

    pub fn reason(&self) -> Reason {
        match self {
            Error::Source(diagnostic) => diagnostic.reason,
            Error::Runtime(error) => error.reason,
            Error::Unsupported(_) => Reason::Unsupported,
            Error::MissingTarget(_) => Reason::MissingTarget,
            Error::Upstream { reason, .. } => *reason,
            Error::Bug(_) => Reason::Bug,
        }
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Error {
        Error::Source(diagnostic)
    }
}

impl From<sparsec_runtime::Error> for Error {
    fn from(error: sparsec_runtime::Error) -> Error {
        Error::Runtime(error)
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Error::Source(Diagnostic { message, .. })
            | Error::Unsupported(message)
            | Error::MissingTarget(message)
            | Error::Bug(message) => f.write_str(message),
            Error::Runtime(error) => error.fmt(f),
            Error::Upstream { message, .. } => write!(f, "upstream MLIR {message}"),
        }
    }
}
