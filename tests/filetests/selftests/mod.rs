//! Tests of the harness itself. None of them runs the real `sparsec`.

mod fake_sparsec;
mod matcher;
mod rules;

use libtest_mimic::{Failed, Trial};

use crate::failure::Result;

#[derive(Clone, Copy)]
enum Expect {
    Pass,
    /// A failure whose message contains this text.
    Fail(&'static str),
}

pub fn trials() -> Vec<Trial> {
    matcher::trials().into_iter().chain(rules::trials()).collect()
}

fn trial(group: &str, name: &str, test: impl FnOnce() -> std::result::Result<(), Failed> + Send + 'static) -> Trial {
    Trial::test(format!("harness::{group}::{}", name.replace(' ', "_")), test)
}

impl Expect {
    fn compare<T>(self, outcome: Result<T>) -> std::result::Result<(), Failed> {
        match (self, outcome.map_err(|failure| failure.render("test"))) {
            (Self::Pass, Ok(_)) => Ok(()),
            (Self::Pass, Err(message)) => Err(message.into()),
            (Self::Fail(part), Err(message)) if message.contains(part) => Ok(()),
            (Self::Fail(part), Err(message)) => Err(format!("expected `{part}` in:\n{message}").into()),
            (Self::Fail(part), Ok(_)) => Err(format!("passed, but should fail with `{part}`").into()),
        }
    }
}
