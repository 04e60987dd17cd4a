//! Parses the subset of PTX that sparsec generates, into a form that `simt` can run. Anything unknown is an error, so
//! nothing is run on a guess.

mod assemble;
mod decode;
mod module;
mod program;
mod scope;
mod tokens;
mod versions;

pub(crate) use self::assemble::assemble;
pub(crate) use module::parse;
pub(crate) use program::*;

use crate::error::{CuResultCode, Result};

fn invalid<T>(reason: impl Into<String>) -> Result<T> {
    Err(CuResultCode::InvalidPtx.because(reason))
}
