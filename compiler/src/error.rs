//! What can go wrong between source text and a result.

use sparsec_dialects::Diagnostic;

#[derive(Clone, Debug)]
pub enum Error {
    /// A fault in the kernel's text.
    Source(Diagnostic),
    /// The arguments do not fit the kernel's signature.
    Arguments(String),
    Runtime(sparsec_runtime::Error),
    /// A back end is missing or has failed.
    Backend(String),
    /// What MLIR itself did in place of running the kernel, such as "crashed".
    Upstream(String),
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Error {
        Error::Source(diagnostic)
    }
}

impl From<sparsec_runtime::Error> for Error {
    fn from(error: sparsec_runtime::Error) -> Error {
        match error.kind {
            sparsec_runtime::ErrorKind::Arguments => Error::Arguments(error.message),
            _ => Error::Runtime(error),
        }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Error::Source(Diagnostic { message, .. }) | Error::Arguments(message) | Error::Backend(message) => {
                f.write_str(message)
            }
            Error::Runtime(error) => error.fmt(f),
            Error::Upstream(message) => write!(f, "upstream MLIR {message}"),
        }
    }
}
