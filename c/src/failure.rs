//! Errors as a code, and a message that the thread can ask for.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use sparsec_runtime::exec::object::Status;
use sparsec_runtime::{Error, ErrorKind, catch_panic};

pub struct Failure {
    status: Status,
    message: String,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(status: Status, message: impl Into<String>) -> Failure {
        Failure { status, message: message.into() }
    }

    /// The same failure, in the tensor or the array called `name`.
    pub fn within(self, name: &str) -> Failure {
        Failure { message: format!("`{name}`: {}", self.message), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let status = match error.kind {
            // C's own types have settled the rest of what arguments must agree in.
            ErrorKind::Arguments => Status::BadShape,
            ErrorKind::Data => Status::BadData,
            ErrorKind::Memory => Status::OutOfMemory,
            ErrorKind::Io | ErrorKind::Device | ErrorKind::Interrupted | ErrorKind::Regrouped | ErrorKind::Internal => {
                Status::Internal
            }
        };
        Failure { status, message: error.message }
    }
}

thread_local!(static MESSAGE: RefCell<CString> = RefCell::default());

/// Runs `work`, and keeps the message of its failure. No panic gets out into C.
pub fn report(work: impl FnOnce() -> Result<()>) -> Status {
    let Err(Failure { status, message }) = catch_panic(work).unwrap_or_else(|panic| Err(panic.into())) else {
        return Status::Ok;
    };
    // A thread that is ending, as in an `atexit` handler, has nowhere left to keep it.
    _ = MESSAGE.try_with(|kept| kept.replace(CString::new(message).unwrap_or_default()));
    status
}

pub fn last_message() -> *const c_char {
    MESSAGE.try_with(|kept| kept.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
