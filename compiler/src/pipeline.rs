//! From a checked function and a key to a plan, and from a plan to code.

use std::time::Instant;

use sparsec_dialects::{Function, Module};
use sparsec_runtime::call::Layout;

use crate::algebra::Program;
use crate::backend::{Backend, Code, Listing};
use crate::passes::plan::{self, Plan};
use crate::passes::{Observer, PassManager, TO_KERNELS, TO_LEVELS, TO_LOOP, TO_SPARSE};
use crate::setup::Split;
use crate::{Error, Machine, Signature};

/// What [`Pipeline::emit`] can show.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Tensor,
    Plan,
    Sparse,
    Loop,
    Backend(Listing),
    /// The plan, in words.
    Explanation,
}

/// The code of one planned function.
pub struct Executable {
    pub code: Code,
    pub layout: Layout,
}

pub struct Pipeline {
    pub backend: Backend,
    pub machine: Machine,
    pub observer: Option<Observer>,
    /// Leaves the loops as they are written: slow but right, which tells a planner's fault from a later one.
    pub skips_planning: bool,
}

impl Pipeline {
    pub fn run(&self, function: Function, passes: &[&str]) -> Result<Module, Error> {
        let verifies =
            cfg!(debug_assertions) || matches!(self.backend, Backend::Interpreter | Backend::CudaInterpreter);
        let manager = PassManager { machine: &self.machine, verifies, observer: self.observer.as_ref() };
        Ok(manager.run(Module { functions: vec![function] }, passes)?)
    }

    fn lowering(&self) -> &'static [&'static str] {
        if self.machine.is_a_gpu { TO_KERNELS } else { TO_LOOP }
    }

    /// The same for the host's processor.
    pub fn on_the_host(&self) -> Result<Pipeline, Error> {
        let backend =
            Backend::choose(Some(self.backend).filter(|own| own.device().is_none() && *own != Backend::Mlir))?;
        let machine = if backend == self.backend { self.machine.clone() } else { backend.machine() };
        Ok(Pipeline { backend, machine, observer: self.observer.clone(), ..*self })
    }

    /// What the planner makes of a specialised function.
    pub fn plan(&self, function: Function) -> Result<Plan, Error> {
        Ok(plan::run(&self.run(function, TO_LEVELS)?.functions[0], &self.machine)?)
    }

    /// The planned function for a call, and the one that prepares for it, if any does.
    pub fn planned(&self, function: Function) -> Result<Vec<Function>, Error> {
        let statics = function.listed("static");
        let planning: &[&str] = if self.skips_planning { &[] } else { &["plan"] };
        let module = self.run(function, &[TO_LEVELS, planning].concat())?;
        if statics.is_empty() {
            return Ok(module.functions);
        }
        Ok(Split::new(&Program::read(&module.functions[0])?, &statics).functions())
    }

    /// A planned function as a back end takes it, and its layout for callers that see it with the `declared` signature.
    pub fn lower(&self, planned: Function, declared: &Signature) -> Result<(Module, Layout), Error> {
        let mut sparse = self.run(planned, TO_SPARSE)?;
        let layout = Layout::of(&Signature::of(&sparse.functions[0]), declared);
        Ok((self.run(sparse.functions.swap_remove(0), self.lowering())?, layout))
    }

    pub fn compile(&self, planned: Function, declared: &Signature) -> Result<Executable, Error> {
        let (lowered, layout) = self.lower(planned, declared)?;
        let start = Instant::now();
        let code = self.backend.compile(lowered)?;
        self.observer.iter().for_each(|observer| observer(self.backend.name(), &Module::default(), start.elapsed()));
        Ok(Executable { code, layout })
    }

    /// A specialised function at some stage of its compilation.
    pub fn emit(&self, function: Function, stage: Stage) -> Result<String, Error> {
        let passes = match stage {
            Stage::Tensor => return Ok(function.to_string()),
            Stage::Explanation => {
                let (statics, plan) = (function.listed("static"), self.plan(function)?);
                return Ok(plan.explain(&Split::new(&plan.program, &statics).made));
            }
            Stage::Plan => Vec::new(),
            Stage::Sparse => TO_SPARSE.to_vec(),
            Stage::Loop | Stage::Backend(_) => [TO_SPARSE, self.lowering()].concat(),
        };
        let text = |planned| match (self.run(planned, &passes)?, stage) {
            (module, Stage::Backend(listing)) => self.backend.list(&module, listing),
            (module, _) => Ok(module.to_string()),
        };
        Ok(self.planned(function)?.into_iter().map(text).collect::<Result<Vec<_>, _>>()?.join("\n"))
    }
}
