use std::fmt;

use sparsec_compiler as compiler;
use sparsec_runtime as runtime;

/// The result of anything that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// A fault in a kernel, in data or in a call. It prints as a message that names the cause and the place.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The text of a kernel or of a format.
    Source,
    /// Arguments or options that do not fit the kernel: their number, types, formats or shapes.
    Arguments,
    /// Malformed arrays or file contents, or a gather index out of range.
    Data,
    /// A file that cannot be opened, read or written.
    Io,
    /// Memory that cannot be had.
    Memory,
    /// A target that is missing or has failed.
    Target,
    /// Work that was stopped: see [`interruptible`](crate::interruptible).
    Interrupted,
    /// A fault in sparsec itself.
    Internal,
}

impl Error {
    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into() }
    }

    pub(crate) fn runtime(error: runtime::Error) -> Error {
        let kind = match error.kind {
            runtime::ErrorKind::Arguments => ErrorKind::Arguments,
            runtime::ErrorKind::Data => ErrorKind::Data,
            runtime::ErrorKind::Io => ErrorKind::Io,
            runtime::ErrorKind::Memory => ErrorKind::Memory,
            runtime::ErrorKind::Device => ErrorKind::Target,
            runtime::ErrorKind::Interrupted => ErrorKind::Interrupted,
            runtime::ErrorKind::Internal | runtime::ErrorKind::Regrouped => ErrorKind::Internal,
        };
        Error::new(kind, error.message)
    }

    pub(crate) fn compiler(error: compiler::Error, source: &str) -> Error {
        match error {
            compiler::Error::Source(diagnostic) => {
                Error::new(ErrorKind::Source, diagnostic.render("source", source).trim_start_matches("error: "))
            }
            compiler::Error::Arguments(message) => Error::new(ErrorKind::Arguments, message),
            compiler::Error::Runtime(error) => Error::runtime(error),
            compiler::Error::Backend(message) => Error::new(ErrorKind::Target, message),
            compiler::Error::Upstream(_) => Error::new(ErrorKind::Target, error.to_string()),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The message as it is, since `unwrap` and `main` show this form and an underlined source line must stay readable.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
