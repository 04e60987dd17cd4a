//! What goes wrong with data.

use std::fmt;

/// A fault in a tensor, a file or a call. The message names the cause, the offending value and the place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Arguments whose number, types or shapes do not fit a kernel.
    Arguments,
    /// Malformed arrays or file contents, or an index out of range.
    Data,
    /// A file could not be opened, read or written.
    Io,
    /// The memory that a tensor needs cannot be had.
    Memory,
    /// A GPU, its driver or its library is missing, too old, or has failed.
    Device,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn arguments(message: impl Into<String>) -> Error {
        Error { kind: ErrorKind::Arguments, message: message.into() }
    }

    pub fn data(message: impl Into<String>) -> Error {
        Error { kind: ErrorKind::Data, message: message.into() }
    }

    pub fn memory(message: impl Into<String>) -> Error {
        Error { kind: ErrorKind::Memory, message: message.into() }
    }

    pub fn device(message: impl Into<String>) -> Error {
        Error { kind: ErrorKind::Device, message: message.into() }
    }

    /// The same error, with `place` in front of its message.
    pub fn at(self, place: impl fmt::Display) -> Error {
        Error { kind: self.kind, message: format!("{place}: {}", self.message) }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        Error { kind: ErrorKind::Io, message: error.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
