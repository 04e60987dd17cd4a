//! The runtime's error type. An error has a kind, which says what failed, and a [`Reason`], which says why.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use sparsec_dialects::Reason;

/// A failure in a tensor, a file or a call. The message names the cause, the offending value and where it was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub reason: Reason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Arguments whose number, types or shapes do not fit a kernel.
    Arguments,
    /// A product that the planner reassociated (regrouped) has overflowed or underflowed. No user sees this error,
    /// because the call is then repeated in the order that was written.
    Regrouped,
    /// Malformed arrays or file contents, or an index out of range.
    Data,
    /// A file could not be opened, read or written.
    Io,
    /// There is not enough memory, on the machine or within the budget.
    Memory,
    /// A GPU, its driver or its library is missing, too old, or has failed.
    Device,
    /// The caller has [stopped](crate::system::interrupt) the work.
    Interrupted,
    /// A bug in sparsec itself.
    Internal,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An error with the usual reason for its kind. [`Error::because`] overrides the reason.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        let reason = match kind {
            ErrorKind::Arguments | ErrorKind::Data => Reason::Invalid,
            ErrorKind::Memory => Reason::Limit,
            ErrorKind::Io | ErrorKind::Device | ErrorKind::Interrupted => Reason::External,
            ErrorKind::Regrouped | ErrorKind::Internal => Reason::Bug,
        };
        Error { kind, reason, message: message.into() }
    }

    /// The same error with another reason. A bug is of the kind `Internal`, whatever it was about.
    pub fn because(self, reason: Reason) -> Error {
        Error { kind: if reason == Reason::Bug { ErrorKind::Internal } else { self.kind }, reason, ..self }
    }

    pub fn arguments(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Arguments, message)
    }

    pub fn data(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Data, message)
    }

    pub fn memory(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Memory, message)
    }

    pub fn device(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Device, message)
    }

    /// An error for data that is past a limit on its size.
    pub fn limit(message: impl Into<String>) -> Error {
        Error::data(message).because(Reason::Limit)
    }

    /// An error for valid data that a target or a file format cannot take.
    pub fn unsupported(message: impl Into<String>) -> Error {
        Error::data(message).because(Reason::Unsupported)
    }

    /// An error for a GPU, a driver or a library that is not there, or is too old.
    pub fn missing_device(message: impl Into<String>) -> Error {
        Error::device(message).because(Reason::MissingTarget)
    }

    /// The same error, with `location` and a colon in front of its message.
    pub fn at(self, location: impl fmt::Display) -> Error {
        Error { message: format!("{location}: {}", self.message), ..self }
    }
}

/// Runs `work`, and turns a panic into an error. Functions that are called from C or from generated code use this,
/// because unwinding into such a caller aborts the process.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Error::new(ErrorKind::Internal, format!("a fault in sparsec: {}", message.unwrap_or("a panic")))
    })
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        Error::new(ErrorKind::Io, error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
