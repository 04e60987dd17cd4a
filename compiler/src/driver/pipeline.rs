//! From a checked function and a key to a plan, and from a plan to code.

use std::time::Instant;

use sparsec_dialects::{Function, Module};
use sparsec_runtime::Tensor;
use sparsec_runtime::exec::call::CallLayout;
use sparsec_runtime::gpu::Device;

use super::executable::Executable;
use super::passes::{FOR_A_CPU, FOR_A_GPU, FOR_A_GPUS_HOST, Observer, PassManager, TO_LEVELS, TO_SPARSE};
use crate::backend::{Backend, CompiledCode, Listing, gpu};
use crate::lower::insert_polls::WorkBound;
use crate::planner::{self, Plan};
use crate::target::{Cpu, Machine};
use crate::tensor::transforms::split_setup::SetupSplit;
use crate::tensor::{Program, Statement};
use crate::{Error, Signature};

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

/// The functions of one plan.
pub struct PlannedFunctions {
    pub call: Function,
    /// Makes the last arguments of `call` from the `static` operands.
    pub setup: Option<Function>,
}

impl PlannedFunctions {
    /// The same steps, which go on whatever overflows or underflows in them.
    pub fn without_range_checks(self) -> Result<PlannedFunctions, Error> {
        let without_range_checks = |function: &Function| {
            let program = Program::read(function)?.map_statements(|own| Statement { is_range_checked: false, ..own });
            Ok::<_, Error>(program.write())
        };
        Ok(PlannedFunctions {
            call: without_range_checks(&self.call)?,
            setup: self.setup.as_ref().map(without_range_checks).transpose()?,
        })
    }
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

    fn lowering(&self) -> Vec<&'static str> {
        match self.machine {
            Machine::Cpu(_) => FOR_A_CPU.concat(),
            Machine::Gpu(_) => FOR_A_GPU.concat(),
        }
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
        Ok(planner::run(&self.run(function, TO_LEVELS)?.functions[0], &self.machine)?)
    }

    pub fn planned(&self, function: Function) -> Result<PlannedFunctions, Error> {
        let statics = function.attributes.static_params.clone();
        let planning: &[&str] = if self.skips_planning { &[] } else { &["plan"] };
        let program = Program::read(&self.run(function.clone(), &[TO_LEVELS, planning].concat())?.functions[0])?;
        let (SetupSplit { call, setup, .. }, mut work) =
            (SetupSplit::new(&program, &statics), WorkBound::new(&function, &program)?);
        let mut write = |mut part: Program| {
            if let Machine::Cpu(_) = self.machine {
                part.attributes.longest_loop = part.attributes.longest_loop.or(work.longest_loop_to_poll(&part));
            }
            part.write()
        };
        Ok(PlannedFunctions { setup: setup.map(&mut write), call: write(call) })
    }

    /// A planned function as a back end takes it, and its layout for callers that see it with the `declared` signature.
    pub fn lower(&self, planned: Function, declared: &Signature) -> Result<(Module, CallLayout), Error> {
        let mut sparse = self.run(planned, TO_SPARSE)?;
        let layout = CallLayout::of(&Signature::of(&sparse.functions[0]), declared);
        Ok((self.run(sparse.functions.swap_remove(0), &self.lowering())?, layout))
    }

    pub fn compile(&self, planned: Function, declared: &Signature) -> Result<Executable, Error> {
        let (lowered, layout) = self.lower(planned, declared)?;
        let start = Instant::now();
        let code = match self.backend.device() {
            Some(device) => compile_for_a_gpu(lowered, device)?,
            None => self.backend.compile(lowered)?,
        };
        self.observer.iter().for_each(|observer| observer(self.backend.name(), &Module::default(), start.elapsed()));
        Ok(Executable { code, layout })
    }

    /// Compiles a function that has no `static` operands, and calls it once.
    ///
    /// # Safety
    ///
    /// It must be specialised for just the sizes and widths of these `arguments`, which have been checked.
    pub unsafe fn run_once(
        &self,
        function: Function,
        arguments: &[&Tensor],
        threads: usize,
    ) -> Result<Vec<Tensor<'static>>, Error> {
        let (signature, mut results) = (Signature::of(&function), Vec::new());
        // There is no second plan to fall back on.
        let machine = self.machine.clone().map_cpu(|cpu| Cpu { has_float_flags: false, ..cpu });
        let planner = Pipeline { machine, observer: self.observer.clone(), ..*self };
        let Executable { code, layout } = self.compile(planner.planned(function)?.call, &signature)?;
        // SAFETY: passed on from the caller.
        unsafe { layout.call(&code, (&signature, &[]), threads, arguments, None, &mut |own| results.push(own)) }?;
        Ok(results)
    }

    /// A specialised function at some stage of its compilation.
    pub fn emit(&self, function: Function, stage: Stage) -> Result<String, Error> {
        let passes = match stage {
            Stage::Tensor => return Ok(function.to_string()),
            Stage::Explanation => {
                let (statics, plan) = (function.attributes.static_params.clone(), self.plan(function)?);
                return Ok(plan.explain(&SetupSplit::new(&plan.program, &statics).made));
            }
            Stage::Plan => Vec::new(),
            Stage::Sparse => TO_SPARSE.to_vec(),
            Stage::Loop | Stage::Backend(_) => [TO_SPARSE, &self.lowering()].concat(),
        };
        let text = |planned| match (self.run(planned, &passes)?, stage) {
            (module, Stage::Backend(listing)) => self.backend.list(&module, listing),
            (module, _) => Ok(module.to_string()),
        };
        let PlannedFunctions { call, setup } = self.planned(function)?;
        Ok([call].into_iter().chain(setup).map(text).collect::<Result<Vec<_>, _>>()?.join("\n"))
    }
}

fn compile_for_a_gpu(module: Module, device: Device) -> Result<CompiledCode, Error> {
    let backend = if device == Device::Cuda { Backend::choose(None)? } else { Backend::Cranelift };
    let manager = PassManager { machine: &backend.machine(), verifies: cfg!(debug_assertions), observer: None };
    let compile = |function: &Function| {
        let lowered = manager.run(Module { functions: vec![function.clone()] }, &FOR_A_GPUS_HOST.concat())?;
        Ok((function.name.clone(), backend.compile(lowered)?))
    };
    let on_the_host = gpu::host_functions(&module).map(compile).collect::<Result<_, Error>>()?;
    Ok(gpu::Program::compile(module, device, on_the_host)?.into())
}
