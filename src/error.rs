//! The public error type. It flattens the compiler's and the runtime's errors into a kind, a reason and a message, so
//! that those crates can change without breaking users.

use std::fmt;

use sparsec_compiler as compiler;
use sparsec_dialects::Reason;
use sparsec_runtime as runtime;

/// The result of anything that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// An error in a kernel, in data or in a call. It prints as a message that names the cause and where it was found.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    reason: Reason,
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
    /// An allocation that the machine, or the limit from [`set_max_memory`](crate::set_max_memory), does not allow.
    Memory,
    /// A target that is missing or has failed.
    Target,
    /// Work that was stopped: see [`interruptible`](crate::interruptible).
    Interrupted,
    /// A bug in sparsec itself.
    Internal,
}

impl Error {
    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Why it happened: whether the input is wrong, too large or unsupported, a target is missing, or sparsec has a bug.
    ///
    /// ```
    /// use sparsec::{ErrorKind, Kernel, Reason};
    ///
    /// let deep = format!("kernel k(x: f32) -> (y: f32) {{ y = {}x }}", "-".repeat(999));
    /// let error = Kernel::compile(&deep).unwrap_err();
    /// assert_eq!((error.kind(), error.reason()), (ErrorKind::Source, Reason::Limit));
    /// ```
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// An error with the reason [`Reason::Invalid`]. [`Error::because`] overrides the reason.
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, reason: Reason::Invalid, message: message.into() }
    }

    pub(crate) fn because(self, reason: Reason) -> Error {
        Error { reason, ..self }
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
        Error { kind, reason: error.reason, message: error.message }
    }

    /// Converts a compiler error. `source` is the text that was compiled, from which a diagnostic quotes its line.
    pub(crate) fn compiler(error: compiler::Error, source: &str) -> Error {
        let reason = error.reason();
        let (kind, message) = match error {
            compiler::Error::Runtime(error) => return Error::runtime(error),
            compiler::Error::Source(diagnostic) => {
                (ErrorKind::Source, diagnostic.render("source", source).trim_start_matches("error: ").into())
            }
            other => (ErrorKind::Target, other.to_string()),
        };
        Error { kind: if reason == Reason::Bug { ErrorKind::Internal } else { kind }, reason, message }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Prints the message unescaped. `unwrap` and `main` show this form, and an underlined source line must stay readable.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
