//! Takes a function that is specialised for a key through the compiler's stages. It runs the planner, the passes and a
//! back end, and keeps nothing in memory.
//!
//! ```text
//! specialised function --plan_functions--> call and setup functions --lower--> `loop` IR --compile--> executable
//! ```

use std::time::Instant;

use sparsec_dialects::{Function, Module};
use sparsec_runtime::Tensor;
use sparsec_runtime::exec::call::CallLayout;
use sparsec_runtime::gpu::Device;

use super::executable::Executable;
use super::passes::{
    BEFORE_PLANNING, CPU_LOWERING, GPU_HOST_LOWERING, GPU_LOWERING, PassManager, PassObserver, TENSOR_TO_SPARSE,
};
use super::store::{DiskStore, Shelf};
use crate::backend::{Backend, CodeListing, CompiledCode, RelocatableCode, gpu, llvm_host_description};
use crate::lower::insert_polls::WorkBound;
use crate::planner::{self, Guidance, Plan, Schedule};
use crate::target::{Cpu, Machine};
use crate::tensor::transforms::split_setup::SetupSplit;
use crate::tensor::{Program, Statement};
use crate::{Error, KernelSignature};

/// A point in compilation at which [`CompilePipeline::emit`] can print a kernel.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    /// The `tensor` IR before planning.
    Tensor,
    /// The `tensor` IR after planning, with each statement's schedule.
    Plan,
    /// The loops of the plan, as a user can edit them and give them back.
    Schedule,
    /// The `sparse` IR: loops over the levels of tensors.
    Sparse,
    /// The optimised `loop` IR that a back end is given.
    Loop,
    /// The back end's IR or assembly.
    Backend(CodeListing),
    /// The plan as `sparsec explain` describes it.
    Explanation,
}

/// A plan as `tensor` IR, divided into the part that runs on each call and the part that runs once.
pub struct PlannedFunctions {
    pub call: Function,
    /// The steps that depend only on `static` operands, if there are any. Its results are the last arguments of `call`.
    pub setup: Option<Function>,
    /// The steps that depend only on what a loop around the call leaves unchanged, and the positions of the arguments
    /// of `call` that they take. Its results follow those of `setup`.
    pub loop_setup: Option<(Function, Vec<usize>)>,
}

impl PlannedFunctions {
    /// The functions in the order in which an object file holds them.
    pub fn all(&self) -> impl Iterator<Item = &Function> {
        [&self.call].into_iter().chain(&self.setup).chain(self.loop_setup.iter().map(|(function, _)| function))
    }

    /// Removes the checks that make a regrouped step fail when it overflows or underflows.
    pub fn without_range_checks(self) -> Result<PlannedFunctions, Error> {
        let without_range_checks = |function: &Function| {
            let program =
                Program::read(function)?.map_statements(|statement| Statement { is_range_checked: false, ..statement });
            Ok::<_, Error>(program.write())
        };
        Ok(PlannedFunctions {
            call: without_range_checks(&self.call)?,
            setup: self.setup.as_ref().map(without_range_checks).transpose()?,
            loop_setup: self
                .loop_setup
                .map(|(function, params)| Ok::<_, Error>((without_range_checks(&function)?, params)))
                .transpose()?,
        })
    }
}

impl std::fmt::Display for PlannedFunctions {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.all().try_for_each(|function| function.fmt(f))
    }
}

/// The back end and the machine to compile for, and the options that apply to every pass.
pub struct CompilePipeline {
    pub backend: Backend,
    pub machine: Machine,
    pub observer: Option<PassObserver>,
    /// Whether to leave the loops as they are written. The code is then slow but right, so a test can tell a bug in the
    /// planner from a bug in a later pass.
    pub skips_planning: bool,
}

impl CompilePipeline {
    /// Runs the named `passes` on `function`. The IR is verified after each pass in a debug build, and for the
    /// interpreters.
    pub fn run(&self, function: Function, passes: &[&str]) -> Result<Module, Error> {
        let verifies = cfg!(debug_assertions)
            || self.backend == Backend::Interpreter
            || self.backend.device() == Some(Device::Interpreted);
        let manager = PassManager { machine: &self.machine, verifies, observer: self.observer.as_ref() };
        Ok(manager.run(Module { functions: vec![function] }, passes)?)
    }

    /// The passes from the `sparse` stage to the input of this machine's back end.
    fn lowering(&self) -> Vec<&'static str> {
        match self.machine {
            Machine::Cpu(_) => CPU_LOWERING.concat(),
            Machine::Gpu(_) => GPU_LOWERING.concat(),
        }
    }

    /// A pipeline for the host's CPU. It keeps this pipeline's back end if that is one of sparsec's CPU back ends, and
    /// otherwise takes the default one.
    pub fn for_host(&self) -> Result<CompilePipeline, Error> {
        let backend = Backend::choose(
            Some(self.backend).filter(|backend| backend.device().is_none() && *backend != Backend::Mlir),
        )?;
        let machine = if backend == self.backend { self.machine.clone() } else { backend.machine() };
        Ok(CompilePipeline { backend, machine, observer: self.observer.clone(), ..*self })
    }

    /// Plans a specialised function, and returns the plan with its cost estimates.
    pub fn plan(&self, function: Function) -> Result<Plan, Error> {
        Ok(planner::run(&self.run(function, BEFORE_PLANNING)?.functions[0], &self.machine)?)
    }

    /// Plans a specialised function, and splits off its setup. On a CPU, a part that may run for long is marked so that
    /// it will poll for interrupts.
    pub fn plan_functions(&self, function: Function) -> Result<PlannedFunctions, Error> {
        let statics = function.attributes.static_params.clone();
        let planning: &[&str] = if self.skips_planning { &[] } else { &["plan"] };
        let program = Program::read(&self.run(function.clone(), &[BEFORE_PLANNING, planning].concat())?.functions[0])?;
        let SetupSplit { call, setup, .. } = SetupSplit::new(&program, &statics);
        let unchanging =
            function.attributes.unchanging_params().into_iter().chain(program.params.len()..call.params.len());
        let unchanging = Vec::from_iter(unchanging.filter(|_| !function.attributes.invariant_params.is_empty()));
        let SetupSplit { call, setup: loop_setup, .. } = SetupSplit::new(&call, &unchanging);
        let loop_setup = loop_setup.map(|part| Program { name: format!("{}.enter", call.name), ..part });
        let mut work = WorkBound::new(&function, &program)?;
        let mut write = |mut part: Program| {
            if let Machine::Cpu(_) = self.machine {
                part.attributes.longest_loop = part.attributes.longest_loop.or(work.longest_loop_to_poll(&part));
            }
            part.write()
        };
        Ok(PlannedFunctions {
            setup: setup.map(&mut write),
            loop_setup: loop_setup.map(|part| (write(part), unchanging)),
            call: write(call),
        })
    }

    /// Lowers a planned function to the IR that the back end takes. Also returns how to pass it arguments, for a caller
    /// that knows it by the `declared` signature.
    pub fn lower(&self, planned: Function, declared: &KernelSignature) -> Result<(Module, CallLayout), Error> {
        let (sparse, layout) = self.sparsify(planned, declared)?;
        Ok((self.run(sparse, &self.lowering())?, layout))
    }

    /// The first step of [`CompilePipeline::lower`], which settles the layout.
    fn sparsify(&self, planned: Function, declared: &KernelSignature) -> Result<(Function, CallLayout), Error> {
        let sparse = self.run(planned, TENSOR_TO_SPARSE)?.functions.swap_remove(0);
        let layout = CallLayout::of(&KernelSignature::of(&sparse), declared);
        Ok((sparse, layout))
    }

    /// Like [`CompilePipeline::compile`], but takes the code from `store`, or else leaves it there. Only LLVM's code is
    /// stored, and an observer gets to see every pass.
    pub fn compile_through(
        &self,
        store: Option<&DiskStore>,
        planned: Function,
        declared: &KernelSignature,
    ) -> Result<Executable, Error> {
        let Some(store) = store.filter(|_| self.backend == Backend::Llvm && self.observer.is_none()) else {
            return self.compile(planned, declared);
        };
        let entry = store.entry(Shelf::Code, &format!("{} {:?} {planned}", llvm_host_description()?, self.machine));
        let (sparse, layout) = self.sparsify(planned, declared)?;
        let code = match entry.read().and_then(|bytes| postcard::from_bytes(&bytes).ok()) {
            Some(code) => code,
            None => {
                let code = RelocatableCode::compile(&self.run(sparse, &self.lowering())?, &entry.name)?;
                // A full or read-only disk only costs the next process a compilation.
                _ = postcard::to_allocvec(&code).map(|bytes| entry.write(&bytes));
                code
            }
        };
        Ok(Executable { code: RelocatableCode::load(&code)?, layout })
    }

    /// Lowers and compiles a planned function, for a caller that knows it by the `declared` signature.
    pub fn compile(&self, planned: Function, declared: &KernelSignature) -> Result<Executable, Error> {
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
    /// The `arguments` must have been checked, and `function` specialised for their exact sizes and index widths.
    pub unsafe fn run_once(
        &self,
        function: Function,
        arguments: &[&Tensor],
        threads: usize,
    ) -> Result<Vec<Tensor<'static>>, Error> {
        let (signature, mut results) = (KernelSignature::of(&function), Vec::new());
        // If a range check failed, there would be no second plan to fall back on. Hiding the CPU's floating-point flags
        // keeps the planner from adding such checks.
        let machine = self.machine.clone().map_cpu(|cpu| Cpu { has_float_flags: false, ..cpu });
        let planner = CompilePipeline { machine, observer: self.observer.clone(), ..*self };
        let Executable { code, layout } = self.compile(planner.plan_functions(function)?.call, &signature)?;
        // SAFETY: the caller guarantees that the function was specialised for these arguments.
        unsafe { layout.call(&code, (&signature, &[]), threads, arguments, None, &mut |result| results.push(result)) }?;
        Ok(results)
    }

    /// Compiles a specialised function as far as `stage`, and returns it as text.
    pub fn emit(&self, function: Function, stage: Stage) -> Result<String, Error> {
        let passes = match stage {
            Stage::Tensor => return Ok(function.to_string()),
            Stage::Explanation => {
                let (statics, plan) = (function.attributes.unchanging_params(), self.plan(function)?);
                return Ok(planner::explain(&plan, &SetupSplit::new(&plan.program, &statics).setup_tensors));
            }
            Stage::Schedule => {
                let disabled = Guidance::of(&function)?.disabled;
                return Ok(
                    Schedule { is_optional: false, disabled, outlines: self.plan(function)?.outlines }.to_string()
                );
            }
            Stage::Plan => Vec::new(),
            Stage::Sparse => TENSOR_TO_SPARSE.to_vec(),
            Stage::Loop | Stage::Backend(_) => [TENSOR_TO_SPARSE, &self.lowering()].concat(),
        };
        let text = |planned| match (self.run(planned, &passes)?, stage) {
            (module, Stage::Backend(listing)) => self.backend.list(&module, listing),
            (module, _) => Ok(module.to_string()),
        };
        Ok(self.plan_functions(function)?.all().cloned().map(text).collect::<Result<Vec<_>, _>>()?.join("\n"))
    }
}

/// Compiles the GPU kernels in `module`, and compiles for the CPU the functions that it leaves to the host.
fn compile_for_a_gpu(module: Module, device: Device) -> Result<CompiledCode, Error> {
    let backend = if device == Device::Interpreted { Backend::Cranelift } else { Backend::choose(None)? };
    let manager = PassManager { machine: &backend.machine(), verifies: cfg!(debug_assertions), observer: None };
    let compile = |function: &Function| {
        let lowered = manager.run(Module { functions: vec![function.clone()] }, &GPU_HOST_LOWERING.concat())?;
        Ok((function.name.clone(), backend.compile(lowered)?))
    };
    let host_code = gpu::host_functions(&module).map(compile).collect::<Result<_, Error>>()?;
    Ok(gpu::GpuCode::compile(module, device, host_code)?.into())
}
