//! Runs a list of passes, given by name. It can time each pass and verify its output, so that faulty IR is blamed on
//! the pass that made it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sparsec_dialects::{Diagnostic, Dialect, Function, Module, Reason, Span, verify};

use super::{PASSES, Pass};
use crate::target::Machine;

impl Pass {
    pub fn named(name: &str) -> Result<&'static Pass, Diagnostic> {
        let unknown = || {
            Diagnostic::new(Span::default(), format!("unknown pass `{name}`")).suggest(
                name,
                "passes",
                PASSES.iter().map(|pass| pass.name),
            )
        };
        PASSES.iter().find(|pass| pass.name == name).ok_or_else(unknown)
    }

    fn run_on(&self, function: &Function, machine: &Machine) -> Result<Vec<Function>, Diagnostic> {
        let stage = function.stage();
        // An empty function has no operation to show its stage, and is taken to be `sparse`. It also suits a pass that
        // takes the `tensor` stage.
        if stage == self.takes
            || (self.takes, stage, function[function.body].ops.len()) == (Dialect::Tensor, Dialect::Sparse, 0)
        {
            return (self.run)(function, machine);
        }
        let message = format!(
            "the pass `{}` takes the `{}` stage, but `@{}` is in the `{stage}` stage",
            self.name, self.takes, function.name
        );
        Err(Diagnostic::new(function.location, message))
    }
}

/// A callback that runs after each pass, with the pass's name, the module that it made, and the time that it took.
pub type PassObserver = Arc<dyn Fn(&str, &Module, Duration) + Send + Sync>;

pub struct PassManager<'a> {
    pub machine: &'a Machine,
    /// Whether to run the verifier after each pass.
    pub verifies: bool,
    pub observer: Option<&'a PassObserver>,
}

impl PassManager<'_> {
    pub fn run(&self, mut module: Module, passes: &[impl AsRef<str>]) -> Result<Module, Diagnostic> {
        for name in passes {
            let (pass, start) = (Pass::named(name.as_ref())?, Instant::now());
            let functions: Vec<_> = module
                .functions
                .iter()
                .map(|function| pass.run_on(function, self.machine))
                .collect::<Result<_, _>>()?;
            module = Module { functions: functions.into_iter().flatten().collect() };
            if let Some(observer) = self.observer {
                observer(pass.name, &module, start.elapsed());
            }
            if self.verifies
                && let Err(mut faults) = verify(&module)
            {
                let fault = faults.swap_remove(0);
                return Err(Diagnostic {
                    message: format!("the pass `{}` made faulty IR: {}", pass.name, fault.message),
                    reason: Reason::Bug,
                    ..fault
                });
            }
        }
        Ok(module)
    }
}
