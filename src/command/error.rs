//! The command's errors, each with its exit status, and the one function through which it writes to standard error.

use std::fmt::Display;
use std::io::Write;

pub type CommandResult<T> = Result<T, CommandError>;

pub struct CommandError {
    /// The text to print, which starts with `error:`.
    text: String,
    status: u8,
}

impl CommandError {
    /// An error in the kernel or the data, with exit status 1.
    pub fn new(message: impl Display) -> CommandError {
        CommandError::rendered(format!("error: {message}"))
    }

    /// An error with exit status 1, whose `text` already starts with `error:`, as a rendered diagnostic does.
    pub fn rendered(text: String) -> CommandError {
        CommandError { text, status: 1 }
    }

    /// An error in the command line, with exit status 2.
    pub fn usage(message: impl Display) -> CommandError {
        CommandError { status: 2, ..CommandError::new(message) }
    }

    /// Prints the error, and returns the exit status.
    pub fn report(self) -> u8 {
        print_to_stderr(&format!("{}\n", self.text));
        self.status
    }
}

impl From<sparsec_runtime::Error> for CommandError {
    fn from(error: sparsec_runtime::Error) -> CommandError {
        CommandError::new(error)
    }
}

/// Writes to standard error, above any progress bars. A failure is ignored, since there is nowhere left to report it.
pub fn print_to_stderr(text: &str) {
    super::progress::above_bars(|| _ = std::io::stderr().write_all(text.as_bytes()));
}
