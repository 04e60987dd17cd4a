//! The errors that compiling or calling a kernel can give. Each has a [`Reason`], so that a caller can tell wrong input
//! from a limit, a missing target or a bug.

use sparsec_dialects::{Diagnostic, Reason};

#[derive(Clone, Debug)]
pub enum Error {
    /// An error at a place in the kernel's text. The text is wrong, past a limit, or more than the target can do.
    Source(Diagnostic),
    /// The arguments do not fit the kernel's signature, or a setting is invalid.
    Arguments(String),
    /// An error from the runtime, such as malformed data, a failed allocation or a gather index out of range.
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
    pub fn reason(&self) -> Reason {
        match self {
            Error::Source(diagnostic) => diagnostic.reason,
            Error::Arguments(_) => Reason::Invalid,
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
        match (error.kind, error.reason) {
            (sparsec_runtime::ErrorKind::Arguments, Reason::Invalid) => Error::Arguments(error.message),
            _ => Error::Runtime(error),
        }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Error::Source(Diagnostic { message, .. })
            | Error::Arguments(message)
            | Error::Unsupported(message)
            | Error::MissingTarget(message)
            | Error::Bug(message) => f.write_str(message),
            Error::Runtime(error) => error.fmt(f),
            Error::Upstream { message, .. } => write!(f, "upstream MLIR {message}"),
        }
    }
}
