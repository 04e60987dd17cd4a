//! What can go wrong between source text and a result.

use sparsec_dialects::{Diagnostic, Reason};

#[derive(Clone, Debug)]
pub enum Error {
    /// A place in the kernel's text that is wrong, past a limit, or more than the target can do.
    Source(Diagnostic),
    /// The arguments do not fit the kernel's signature.
    Arguments(String),
    Runtime(sparsec_runtime::Error),
    /// The target cannot do what was asked of it.
    Unsupported(String),
    /// The target needs a library, a program or a device that is not there, or does not start.
    MissingTarget(String),
    /// What MLIR itself did in place of running the kernel, such as "crashed".
    Upstream(String),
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
            Error::Upstream(_) => Reason::External,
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
            Error::Upstream(message) => write!(f, "upstream MLIR {message}"),
        }
    }
}
