//! Why a file test failed, and at which of its lines.

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    line: usize,
    message: String,
}

impl Failure {
    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    pub fn with_note(mut self, note: &str) -> Self {
        self.message = format!("{}\n{}", self.message.trim_end(), note.trim_end());
        self
    }

    pub fn render(&self, file: &str) -> String {
        format!("{file}:{}: {}", self.line, self.message)
    }
}
