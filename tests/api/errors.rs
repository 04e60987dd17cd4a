//! An assertion about the errors that the API returns.

use sparsec::{ErrorKind, Result};

/// Asserts that `outcome` is an error of this `kind`, whose message contains each of `words`.
#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} are not all in: {error}");
}
