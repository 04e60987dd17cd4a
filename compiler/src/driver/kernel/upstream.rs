//! A call of a kernel whose target is MLIR's own sparsifier.

use std::time::Duration;

use sparsec_dialects::FunctionAttributes;
use sparsec_runtime::Tensor;

use super::{CompileSettings, Kernel};
use crate::Error;
use crate::interop::mlir::{UpstreamCall, UpstreamRun};
use crate::tensor::{Program, needed};

impl Kernel {
    /// Compiles for just these arguments and calls once, then for at least the number and the time of `repeats`.
    pub fn run_upstream(
        &self,
        arguments: &[&Tensor],
        repeats: Option<(usize, Duration)>,
    ) -> Result<UpstreamRun, Error> {
        let (sizes, specialized) = (self.check(arguments)?, self.specialized_for(arguments)?);
        check_gathers(Program::read(&specialized)?, arguments)?;
        let call = UpstreamCall { signature: self.signature(), sizes: &sizes, arguments, repeats };
        call.run(&self.function, &specialized, self.original.as_ref())
    }
}

/// Upstream checks no index, so our own code does that first.
fn check_gathers(program: Program, arguments: &[&Tensor]) -> Result<(), Error> {
    let checks = Program {
        steps: needed(program.steps, &[]),
        results: Vec::new(),
        attributes: FunctionAttributes::default(),
        ..program
    };
    if checks.steps.is_empty() {
        return Ok(());
    }
    Kernel::new(checks.write(), &CompileSettings::default())?.call(arguments, None, &mut drop)
}
