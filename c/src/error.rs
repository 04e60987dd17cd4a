//! Reports errors the way that C expects: a function returns a status code, and the message is kept in a thread-local
//! variable for `sparsec_error` to return.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use sparsec_runtime::exec::object::Status;
use sparsec_runtime::{Error, ErrorKind, catch_panic};

pub struct StatusError {
    status: Status,
    message: String,
}

pub type Result<T> = std::result::Result<T, StatusError>;

impl StatusError {
    pub fn new(status: Status, message: impl Into<String>) -> StatusError {
        StatusError { status, message: message.into() }
    }

    /// Prefixes the message with the name of the tensor in which the error was found.
    pub fn within(self, name: &str) -> StatusError {
        StatusError { message: format!("`{name}`: {}", self.message), ..self }
    }
}

impl From<Error> for StatusError {
    fn from(error: Error) -> StatusError {
        let status = match error.kind {
            // The C compiler has checked the number and the types of the arguments, so only a shape can be wrong.
            ErrorKind::Arguments => Status::BadShape,
            ErrorKind::Data => Status::BadData,
            ErrorKind::Memory => Status::OutOfMemory,
            ErrorKind::Io | ErrorKind::Device | ErrorKind::Interrupted | ErrorKind::Regrouped | ErrorKind::Internal => {
                Status::Internal
            }
        };
        StatusError { status, message: error.message }
    }
}

thread_local!(static MESSAGE: RefCell<CString> = RefCell::default());

/// Runs `work` and returns its status. The message of an error is saved for [`last_message`]. A panic becomes an error
/// too, because it must not unwind into C.
pub fn report(work: impl FnOnce() -> Result<()>) -> Status {
    let Err(StatusError { status, message }) = catch_panic(work).unwrap_or_else(|panic| Err(panic.into())) else {
        return Status::Ok;
    };
    // The message is dropped if the thread's locals are already destroyed, as they are in an `atexit` handler.
    _ = MESSAGE.try_with(|saved| saved.replace(CString::new(message).unwrap_or_default()));
    status
}

pub fn last_message() -> *const c_char {
    MESSAGE.try_with(|saved| saved.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
