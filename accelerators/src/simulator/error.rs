//! How a simulation fails. Inside the simulator an error is a plain runtime [`Error`]. `SimulationError::at` then adds
//! which tile met it and at which operation, so that the user sees the line of the tile program.

use sparsec_dialects::{Diagnostic, OpData};
use sparsec_runtime::Error;

#[derive(Clone, Debug)]
pub enum SimulationError {
    /// The tile program failed at the operation that the diagnostic points to.
    Program(Diagnostic),
    /// A failure that no one operation is to blame for, such as bad arguments, an interrupt or the host running out of
    /// memory.
    Data(Error),
}

impl From<Error> for SimulationError {
    fn from(error: Error) -> SimulationError {
        SimulationError::Data(error)
    }
}

impl SimulationError {
    /// Blames `op` for an `error` that `who`, a tile or the host, met in it. Errors that are not about data, such as an
    /// interrupt, pass through without a location.
    pub(super) fn at(who: impl std::fmt::Display, op: &OpData, error: Error) -> SimulationError {
        match error.kind {
            sparsec_runtime::ErrorKind::Data => SimulationError::Program(
                Diagnostic::new(op.location, format!("{who}, `{}`: {error}", op.opcode.name())).because(error.reason),
            ),
            _ => SimulationError::Data(error),
        }
    }
}
