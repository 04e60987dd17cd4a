//! Abstracts over the ways to run a function of the `loop` dialect, so that machine code and the interpreter are called
//! alike.

use std::sync::Arc;

use crate::{CallContext, CallFailure, EntryPoint, Error};

/// A function of the `loop` dialect that is ready to run.
pub trait Code {
    type Error: From<Error>;

    /// Runs the function on the arguments in `slots`, and leaves its results there.
    ///
    /// # Safety
    ///
    /// `slots` must hold valid arguments for the function, and have room for its results. `lengths` gives the number of
    /// elements in each slot's buffer. Nothing else may use a result's buffer meanwhile.
    unsafe fn run(&self, context: &CallContext, slots: &mut [u64], lengths: &[usize]) -> Result<(), Self::Error>;

    /// Whether the caller should validate the tensors that the code returns. The interpreter asks for that, to catch
    /// bugs in the compiler.
    fn is_checked(&self) -> bool {
        false
    }
}

pub struct MachineCode<'a> {
    pub entry: EntryPoint,
    /// The message of each `loop.require`, indexed by the number that the code reports when the check fails.
    pub messages: &'a [Arc<str>],
}

impl Code for MachineCode<'_> {
    type Error = Error;

    unsafe fn run(&self, context: &CallContext, slots: &mut [u64], _: &[usize]) -> Result<(), Error> {
        // SAFETY: the caller guarantees that the slots hold valid arguments, and have room for the results.
        if unsafe { (self.entry)(context, slots.as_mut_ptr(), 0) } == 0 {
            return Ok(());
        }
        Err(match context.failure().expect("code that fails says why") {
            CallFailure::Check { site, values } => failed_check(&self.messages[site], &values),
            CallFailure::Error(error) => error,
        })
    }
}

/// The error for a failed `loop.require`: its `message`, with each `{}` replaced by the next of the `values`.
pub fn failed_check(message: &str, values: &[i64]) -> Error {
    let values = values.iter().map(i64::to_string).chain([String::new()]);
    Error::data(message.split("{}").zip(values).map(|(text, value)| format!("{text}{value}")).collect::<String>())
}
