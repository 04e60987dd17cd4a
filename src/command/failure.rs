//! Why the command stops, and with what status.

use std::fmt::Display;
use std::io::Write;

pub type Outcome<T> = Result<T, Failure>;

pub struct Failure {
    /// The whole text, from `error:` on.
    text: String,
    status: u8,
}

impl Failure {
    /// An error in the kernel or the data.
    pub fn fault(message: impl Display) -> Failure {
        Failure::rendered(format!("error: {message}"))
    }

    /// The same, where the text already starts with `error:`.
    pub fn rendered(text: String) -> Failure {
        Failure { text, status: 1 }
    }

    /// A wrong command line.
    pub fn usage(message: impl Display) -> Failure {
        Failure { status: 2, ..Failure::fault(message) }
    }

    pub fn report(self) -> u8 {
        note(&format!("{}\n", self.text));
        self.status
    }
}

impl From<sparsec_runtime::Error> for Failure {
    fn from(error: sparsec_runtime::Error) -> Failure {
        Failure::fault(error)
    }
}

/// Writes to standard error. If even that fails, there is nowhere left to say so.
pub fn note(text: &str) {
    super::progress::above_bars(|| _ = std::io::stderr().write_all(text.as_bytes()));
}
