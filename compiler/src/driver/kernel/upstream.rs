//! Runs a call through upstream MLIR's sparsifier in place of sparsec's passes, so that the two can be compared.

use std::time::Duration;

use sparsec_dialects::FunctionAttributes;
use sparsec_runtime::Tensor;

use super::{CompileSettings, Kernel};
use crate::Error;
use crate::interop::mlir::{UpstreamCall, UpstreamRun};
use crate::tensor::{Program, live_steps};

impl Kernel {
    /// Has upstream compile the kernel for exactly these arguments, and call it once. If `repeats` is given, it then
    /// repeats the call at least that many times, and for at least that long.
    pub fn run_upstream(
        &self,
        arguments: &[&Tensor],
        repeats: Option<(usize, Duration)>,
    ) -> Result<UpstreamRun, Error> {
        let (sizes, specialized) = (self.check(arguments)?, self.specialize_for(arguments)?);
        check_gathers(Program::read(&specialized)?, arguments)?;
        let call = UpstreamCall { signature: self.signature(), sizes: &sizes, arguments, repeats };
        call.run(&self.function, &specialized, self.original.as_ref())
    }
}

/// Checks that the gather and scatter indices in `arguments` are in range, which upstream's code does not do. It runs a
/// kernel that holds only the checks of `program`.
fn check_gathers(program: Program, arguments: &[&Tensor]) -> Result<(), Error> {
    let checks = Program {
        steps: live_steps(program.steps, &[]),
        results: Vec::new(),
        attributes: FunctionAttributes::default(),
        ..program
    };
    if checks.steps.is_empty() {
        return Ok(());
    }
    Kernel::new(checks.write(), &CompileSettings::default())?.call(arguments, None, &mut drop)
}
