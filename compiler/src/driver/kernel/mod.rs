//! A [`Kernel`] is a checked function, the settings to compile it with, and a cache of its code. This file creates one,
//! and derives keys and specialised functions from it. The other files each add one job:
//!
//! - `call.rs` checks the arguments of a call, picks its route, and runs it on the CPU.
//! - `code.rs` finds or compiles the code for a key, and falls back to another plan if the values need one.
//! - `device.rs`, `simulator.rs` and `upstream.rs` run a call on a GPU, on a simulated accelerator, and through MLIR.
//! - `sections.rs` holds a kernel for each section of one that has loops, and `section_runners.rs` calls them.
//! - `inspect.rs` chooses the format to repack a `static` operand into.
//! - `explain.rs` describes a plan, and `work.rs` counts the operations and the bytes of a call.
//! - `tune.rs` times other schedules, and keeps the fastest.
//! - `cluster.rs` divides a kernel among the workers of a cluster.

mod call;
mod cluster;
mod code;
mod device;
mod explain;
pub mod inspect;
mod section_runners;
mod sections;
mod simulator;
pub mod tune;
mod upstream;
pub mod work;

use std::sync::{Arc, OnceLock, RwLock};

use rustc_hash::FxHashMap;
use sparsec_dialects::{Dim, Function, Module, OpData, OpView, TensorCheckOp, TensorReadOp, TileHostOp, verify};
use sparsec_runtime::Tensor;
use sparsec_runtime::exec::call::TermBound;
use sparsec_runtime::system::host::{self, MAX_THREADS};
use sparsec_runtime::tensor::degrees::{Degrees, LONG_SUM};

pub use self::section_runners::{MAX_SIMULATED_ITERATIONS, SectionRun};
pub(crate) use self::sections::Sections;
pub use self::simulator::Simulator;
use super::cache::CodeCache;
use super::key::{
    DegreeClasses, Key, LARGE_FROM_VALUES, MAX_EXACT_WIDTH, OperandSummary, ProductOrder, SHORT_ROW, SizeClass,
    StaticWork, dense_widths,
};
use super::passes::PassObserver;
use super::pipeline::CompilePipeline;
use crate::backend::Backend;
use crate::frontend::Translation;
use crate::interop::cusparse::LibraryCall;
use crate::interop::mlir::{self, OriginalFunction};
use crate::planner::{Guidance, Optimisation, Schedule};
use crate::target::{Cpu, Machine};
use crate::tensor::{Program, estimates, long_sums};
use crate::{
    DimensionSizes, DiskStore, Error, ExpectedCall, KernelSignature, Parameter, Stage, Tuning, TuningReport, frontend,
};

const CPU_SCHEDULES: &str = "schedules and tuning are for the targets `cpu`, `llvm`, `cranelift` and `interp`";

#[derive(Clone, Default)]
pub struct CompileSettings {
    /// The name of the kernel to compile, if the source holds several.
    pub kernel: Option<String>,
    /// The back end, or `None` for the fastest one that is available.
    pub backend: Option<Backend>,
    /// The most threads that a call may use, or `None` for one on each core.
    pub threads: Option<usize>,
    /// Explicit sizes for named dimensions.
    pub sizes: Vec<(String, u64)>,
    /// For tests: a machine to plan for in place of the back end's own.
    pub machine: Option<Machine>,
    /// For tests: how many values an operand must store for a call to be planned as a large one. A low number lets
    /// small data reach the plans of large calls. `None` is the usual threshold.
    pub large_from_values: Option<u64>,
    /// For tests: leaves the loops as they are written. The code is then slow but right, which tells a bug in the
    /// planner from a bug in a later pass.
    pub skips_planning: bool,
    pub guidance: Guidance,
    /// The user's schedule. Without one, a schedule that tuning has stored for the call applies.
    pub schedule: Option<Schedule>,
    /// Makes the first call with each key tune.
    pub tuning: Option<Tuning>,
    /// Where code and tuned schedules are kept for other processes.
    pub store: Option<DiskStore>,
    pub observer: Option<PassObserver>,
    /// An accelerator to simulate. The back end then compiles the code of the accelerator's tiles for the host.
    pub simulator: Option<Arc<dyn Simulator>>,
}

/// The kind of target that runs a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallRoute {
    /// Generated code on the host's CPU.
    Host,
    /// Generated code on a GPU, or a call of cuSPARSE.
    Device,
    /// A simulated accelerator, for which each call builds a new tile program.
    Simulator,
    /// MLIR's own sparsifier, which compiles for each call.
    Upstream,
}

pub struct Kernel {
    /// The kernel in the `tensor` stage, not yet specialised for any key.
    pub(crate) function: Function,
    /// The parts of a kernel that is more than a straight line of statements. `function` then has only its signature.
    pub(crate) sections: Option<Sections>,
    /// The whole tile program, if the kernel was loaded from one. `function` is then its first function.
    pub(crate) tile_program: Option<Module>,
    /// The MLIR function that `function` was imported from, if any.
    pub(crate) original: Option<OriginalFunction>,
    simulator: Option<Arc<dyn Simulator>>,
    /// The cuSPARSE routine that runs in place of generated code, if the target is cuSPARSE.
    pub(crate) cusparse_call: Option<LibraryCall>,
    /// The kernel that turns cuSPARSE's product into the final result. The first call that needs it compiles it.
    cusparse_epilogue: OnceLock<Result<Box<Kernel>, Error>>,
    signature: KernelSignature,
    pub(crate) pipeline: CompilePipeline,
    pub(crate) guidance: Guidance,
    schedule: Option<Schedule>,
    tuning: Option<Tuning>,
    tuned: RwLock<FxHashMap<Key, TuningReport>>,
    store: Option<DiskStore>,
    /// The index and the size of each dimension that the caller has sized explicitly.
    explicit_sizes: Vec<(usize, u64)>,
    /// Whether each dimension is a dense width, whose size a key may compile in.
    is_width: Vec<bool>,
    large_from_values: u64,
    /// A bound on the number of terms in each sum that may be long. It is empty for a simulator, which adds terms in
    /// the way that the simulated machine does.
    pub(crate) sum_bounds: Vec<TermBound>,
    /// Whether a long row or column could change the best order of the kernel's products.
    depends_on_hubs: bool,
    pub(crate) cache: CodeCache,
    /// Whether a sparse result can be shown to have more entries than the operands. Only then does a call check in
    /// advance that its results can fit in memory.
    pub(crate) outgrows_operands: OnceLock<bool>,
}

impl Kernel {
    /// Parses and checks `.sparse` source. No code is generated until a call supplies arguments.
    pub fn compile(source: &str, settings: &CompileSettings) -> Result<Kernel, Error> {
        let Translation { function, sections } = frontend::translate(source, settings.kernel.as_deref())?;
        let sections = sections.map(|(flow, functions)| Sections::new(flow, functions, settings)).transpose()?;
        Kernel::with_sections(function, sections, settings)
    }

    /// Imports and checks a function of an MLIR module. No code is generated until a call supplies arguments.
    pub fn import(source: &str, settings: &CompileSettings) -> Result<Kernel, Error> {
        let (function, original) = mlir::import(source, settings.kernel.as_deref())?;
        let module = Module { functions: vec![function] };
        verify(&module).map_err(|mut faults| faults.swap_remove(0))?;
        Ok(Kernel { original: Some(original), ..Kernel::new(module.functions[0].clone(), settings)? })
    }

    /// Exports the kernel as an MLIR module. A named dimension stays dynamic unless it has an explicit size.
    pub fn to_mlir(&self) -> Result<String, Error> {
        let module = match &self.sections {
            Some(sections) => sections.to_mlir(self)?,
            None => {
                let key = Key::declared(&self.signature, &self.explicit_sizes);
                mlir::export(&key.specialize(&self.function, &self.signature)?)?
            }
        };
        let rules = self.signature.size_rules.iter().filter(|rule| rule.left != rule.right);
        Ok(rules.map(|rule| format!("// requires {} == {}\n", rule.left, rule.right)).chain([module]).collect())
    }

    /// Creates a kernel that runs the verified tile `program`. Panics unless `settings` has a simulator.
    pub fn load(program: Module, settings: &CompileSettings) -> Result<Kernel, Error> {
        assert!(settings.simulator.is_some(), "only a simulator runs a tile program");
        Ok(Kernel { tile_program: Some(program.clone()), ..Kernel::new(program.functions[0].clone(), settings)? })
    }

    pub(crate) fn new(function: Function, settings: &CompileSettings) -> Result<Kernel, Error> {
        Kernel::with_sections(function, None, settings)
    }

    fn with_sections(
        function: Function,
        sections: Option<Sections>,
        settings: &CompileSettings,
    ) -> Result<Kernel, Error> {
        let signature = KernelSignature::of(&function);
        let explicit_sizes = settings
            .sizes
            .iter()
            .map(|(name, size)| signature.check_explicit_size(name, *size))
            .collect::<Result<_, _>>()?;
        let threads = settings.threads.unwrap_or_else(|| host::cores().min(MAX_THREADS));
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::arguments(format!(
                "the number of threads must be from 1 to {MAX_THREADS}, not {threads}"
            )));
        }
        let backend = Backend::choose(settings.backend)?;
        let machine = settings.machine.clone().unwrap_or_else(|| backend.machine());
        if backend != Backend::Interpreter && !backend.machine().can_run(&machine) {
            return Err(Error::Unsupported(format!("`{}` cannot run code for {machine:?}", backend.name())));
        }
        let is_on_the_host = machine.is_a_real_cpu() && backend != Backend::Mlir && settings.simulator.is_none();
        if !is_on_the_host && (settings.schedule.is_some() || settings.tuning.is_some()) {
            return Err(Error::arguments(CPU_SCHEDULES));
        }
        let threads = if backend == Backend::Mlir { 1 } else { threads };
        Ok(Kernel {
            cusparse_call: (backend == Backend::Cusparse && sections.is_none())
                .then(|| LibraryCall::find(&function))
                .transpose()?,
            depends_on_hubs: settings.simulator.is_none() && estimates::depends_on_hubs(&Program::read(&function)?),
            sum_bounds: if settings.simulator.is_some() { Vec::new() } else { long_sums::bounds(&function)? },
            cusparse_epilogue: OnceLock::new(),
            function,
            sections,
            tile_program: None,
            original: None,
            simulator: settings.simulator.clone(),
            is_width: dense_widths(&signature),
            large_from_values: settings.large_from_values.unwrap_or(LARGE_FROM_VALUES),
            signature,
            pipeline: CompilePipeline {
                backend,
                machine: machine.map_cpu(|cpu| Cpu { threads: threads as u32, ..cpu }),
                observer: settings.observer.clone(),
                skips_planning: settings.skips_planning,
            },
            guidance: settings.guidance.clone(),
            schedule: settings.schedule.clone(),
            tuning: settings.tuning,
            tuned: RwLock::default(),
            store: settings.store.clone().filter(|_| is_on_the_host),
            explicit_sizes,
            cache: CodeCache::default(),
            outgrows_operands: OnceLock::new(),
        })
    }

    /// Creates a kernel for another `function`, with this kernel's settings.
    pub(crate) fn with_same_settings(&self, function: Function) -> Result<Kernel, Error> {
        let (dimensions, explicit) = (function.dimensions(), self.explicit_sizes.iter());
        let explicit = explicit.map(|&(dimension, size)| (&self.signature.dimensions[dimension], size));
        let settings = CompileSettings {
            backend: Some(self.backend()),
            threads: self.machine().as_cpu().map(|cpu| cpu.threads as usize),
            sizes: explicit
                .filter(|(name, _)| dimensions.contains(name))
                .map(|(name, size)| (name.to_string(), size))
                .collect(),
            guidance: self.guidance.clone().with(&self.schedule_without_loops()),
            tuning: self.tuning,
            store: self.store.clone(),
            simulator: self.simulator.clone(),
            large_from_values: Some(self.large_from_values),
            ..CompileSettings::default()
        };
        Kernel::new(function, &settings)
    }

    pub fn name(&self) -> &str {
        &self.function.name
    }

    pub fn signature(&self) -> &KernelSignature {
        &self.signature
    }

    pub fn backend(&self) -> Backend {
        self.pipeline.backend
    }

    pub fn machine(&self) -> &Machine {
        &self.pipeline.machine
    }

    pub fn simulator(&self) -> Option<&dyn Simulator> {
        self.simulator.as_deref()
    }

    /// The tile program that the kernel was loaded from, or `None` if it was compiled from source.
    pub fn tile_program(&self) -> Option<&Module> {
        self.tile_program.as_ref()
    }

    pub fn is_a_tile_program(&self) -> bool {
        self.tile_program.is_some()
    }

    /// Whether the kernel is cut into sections, as one with a loop is.
    pub fn has_sections(&self) -> bool {
        self.sections.is_some()
    }

    /// Fails if the kernel has sections. `what` needs it to have none.
    pub fn check_is_one_section(&self, what: &str) -> Result<(), Error> {
        let message = || {
            format!(
                "{what} needs a kernel with no loop, scan, triangular solve, `top_k`, `argmax` or selection by a mask"
            )
        };
        if self.has_sections() { Err(Error::Unsupported(message())) } else { Ok(()) }
    }

    fn has_a_recurrence(&self) -> bool {
        Program::read(&self.function).is_ok_and(|program| program.has_a_recurrence())
    }

    pub fn pipeline(&self) -> &CompilePipeline {
        &self.pipeline
    }

    pub(crate) fn route(&self) -> CallRoute {
        match self.backend() {
            _ if self.simulator.is_some() => CallRoute::Simulator,
            Backend::Mlir => CallRoute::Upstream,
            backend if backend.device().is_some() => CallRoute::Device,
            _ => CallRoute::Host,
        }
    }

    /// If the parameter with the index `param` holds gather indices, returns the size of each dimension that they
    /// index. Otherwise the list is empty.
    pub fn gathered_dimensions(&self, param: usize) -> Vec<Dim> {
        if let Some(sections) = &self.sections {
            return sections.gathered_dimensions(param);
        }
        let function = &self.function;
        let checked_tensor = |check: &OpData| match check.view() {
            OpView::TensorCheck(TensorCheckOp { body, .. }) => {
                function.defining_op::<TensorReadOp>(function[body].yields[0]).map(|read| read.tensor)
            }
            OpView::TileHost(TileHostOp { tensors, .. }) => tensors.first().copied(),
            _ => None,
        };
        (function[function.body].ops.iter().map(|&op| &function[op]))
            .filter(|check| checked_tensor(check) == Some(function.params()[param]))
            .filter_map(|check| check.kind.dimension_size().cloned())
            .collect()
    }

    /// Whether `name` is an argument of the imported MLIR function that gives the size of a dimension. Such an argument
    /// is not a parameter of the kernel.
    pub fn takes_as_a_size(&self, name: &str) -> bool {
        self.original
            .iter()
            .flat_map(|original| &original.arguments)
            .any(|(_, dimension)| dimension.as_deref() == Some(name))
    }

    /// Gives the dimension `name` an explicit size, as [`CompileSettings::sizes`] does.
    pub fn with_size(mut self, name: &str, size: u64) -> Result<Kernel, Error> {
        self.explicit_sizes.push(self.signature.check_explicit_size(name, size)?);
        Ok(self)
    }

    /// The explicit sizes of the dimensions. A call starts from these, and binds the others from its arguments' shapes.
    pub fn sizes(&self) -> DimensionSizes<'_> {
        DimensionSizes::new(&self.signature, &self.explicit_sizes)
    }

    /// Finds the sums that may be long in a call with these `sizes`, and the long rows and columns. `argument` returns
    /// the argument for a parameter index.
    pub(crate) fn degree_classes<'a>(
        &self,
        sizes: &[u64],
        argument: impl Fn(usize) -> &'a dyn Degrees,
    ) -> DegreeClasses {
        // When tests ask for random plans, odd seeds treat every sum as long, so that small data tests that code too.
        let are_all_long = self.guidance.shuffle.is_some_and(|seed| seed % 2 == 1);
        let is_long = |&sum_index: &u32| {
            are_all_long || self.sum_bounds[sum_index as usize].is_long(&self.signature, sizes, &argument)
        };
        let shortest_hub = if self.depends_on_hubs { LONG_SUM } else { u64::MAX };
        let shortest_row = if let Machine::Gpu(_) = self.machine() { SHORT_ROW } else { shortest_hub };
        let longest = |is_a_column: bool, shortest: u64| {
            let class = |(param_index, param): (usize, &Parameter)| {
                let dimension = param.ty.encoding.row_dimension()? ^ usize::from(is_a_column);
                let length = Some(argument(param_index)).filter(|it| it.value_count() > shortest)?.degree(dimension);
                // Powers of four make few classes, and so few plans.
                (length > shortest).then(|| (param_index, 4u64.saturating_pow((length - 1).ilog(4) + 1)))
            };
            self.signature.params.iter().enumerate().filter_map(class).collect()
        };
        DegreeClasses {
            long_sums: (0..self.sum_bounds.len() as u32).filter(is_long).collect(),
            longest_rows: longest(false, shortest_row),
            longest_columns: longest(true, shortest_hub),
        }
    }

    /// The key of a call with these sizes and operands.
    pub(crate) fn key(
        &self,
        sizes: &[u64],
        operands: &[OperandSummary],
        degrees: DegreeClasses,
        static_work: StaticWork,
    ) -> Key {
        // A GPU's vector loads need aligned rows, and a row is known to be aligned only if its width is compiled in. So
        // a GPU has no limit on that width.
        let widest = match self.machine() {
            Machine::Cpu(_) => MAX_EXACT_WIDTH,
            Machine::Gpu(_) => u64::MAX,
        };
        let static_work = if self.signature.statics.is_empty() { StaticWork::InEachCall } else { static_work };
        let mut key =
            Key { degrees, ..Key::new(sizes, &self.is_width, widest, self.large_from_values, operands, static_work) };
        // A setup knows only the sizes of the `static` operands, and those that are compiled in.
        for &(dimension, _) in self.explicit_sizes.iter().filter(|_| static_work == StaticWork::InSetup) {
            let name = Dim::Named(self.signature.dimensions[dimension].clone());
            if !self.signature.params.iter().any(|param| param.ty.shape.contains(&name)) {
                key.sizes[dimension] = SizeClass::Exactly(sizes[dimension]);
            }
        }
        key
    }

    /// The part of the user's schedule that holds for any plan.
    fn schedule_without_loops(&self) -> Schedule {
        Schedule { outlines: Vec::new(), ..self.schedule.clone().unwrap_or_default() }
    }

    /// The kernel's function, specialised for `key`, with the schedule that tuning or the user has given.
    pub(crate) fn specialize(&self, key: &Key) -> Result<Function, Error> {
        if !key.takes_a_schedule() || self.schedule.is_some() && self.tuning.is_none() {
            return self.specialize_as_given(key);
        }
        let function = self.specialize_with(key, &Schedule::default())?;
        match self.tuned_schedule(key, &function) {
            Some(tuned) => self.specialize_with(key, &tuned),
            None if self.schedule.is_some() => self.specialize_as_given(key),
            None => Ok(function),
        }
    }

    /// Like [`Kernel::specialize`], but with no regard to tuning, so that the result does not depend on the cache.
    pub(crate) fn specialize_as_given(&self, key: &Key) -> Result<Function, Error> {
        self.specialize_with(key, &self.given_schedule(key))
    }

    /// As much of the user's schedule as applies to `key`.
    fn given_schedule(&self, key: &Key) -> Schedule {
        let fits =
            |schedule| self.specialize_with(key, schedule).and_then(|function| self.pipeline.plan(function)).is_ok();
        let given =
            self.schedule.as_ref().filter(|given| key.takes_a_schedule() && (!given.is_optional || fits(given)));
        given.cloned().unwrap_or_else(|| self.schedule_without_loops())
    }

    /// The kernel's function, specialised for `key` and `schedule`, without the optimisations that the key rules out.
    fn specialize_with(&self, key: &Key, schedule: &Schedule) -> Result<Function, Error> {
        let mut function = key.specialize(&self.function, &self.signature)?;
        let mut guidance = self.guidance.clone().with(schedule);
        guidance.disabled.extend(key.has_infinities.then_some(Optimisation::Padding));
        guidance.disabled.extend((key.order == ProductOrder::Written).then_some(Optimisation::Regrouping));
        guidance.apply_to(&mut function.attributes);
        Ok(function)
    }

    /// Checks the arguments, and returns the kernel's function specialised for their exact sizes.
    pub fn specialize_for(&self, arguments: &[&Tensor]) -> Result<Function, Error> {
        self.check_is_one_section("a tile program, a STONNE folder or a count of operations")?;
        let operands: Vec<OperandSummary> = arguments.iter().map(|argument| OperandSummary::of(argument)).collect();
        let sizes = self.check(arguments)?;
        self.specialize(&Key {
            degrees: self.degree_classes(&sizes, |param| arguments[param]),
            ..Key::exact(&sizes, &operands)
        })
    }

    /// Compiles the kernel for `call` as far as `stage`, and returns it as text. The flow of any sections comes first,
    /// as a comment.
    pub fn emit(&self, call: &ExpectedCall, stage: Stage) -> Result<String, Error> {
        let Some(sections) = &self.sections else { return self.emit_for_key(&call.key, stage) };
        if let Stage::Schedule = stage {
            self.check_is_one_section("a schedule")?;
        }
        let flow: String = sections.flow.to_string().lines().map(|line| format!("// {line}\n")).collect();
        let texts =
            sections.kernels.iter().zip(&call.sections).map(|(section, call)| section.emit_for_key(&call.key, stage));
        Ok([Ok(flow)].into_iter().chain(texts).collect::<Result<Vec<_>, _>>()?.join("\n"))
    }

    fn emit_for_key(&self, key: &Key, stage: Stage) -> Result<String, Error> {
        match (&self.cusparse_call, stage) {
            _ if self.route() == CallRoute::Upstream && !matches!(stage, Stage::Tensor) => Err(Error::Unsupported(
                "`mlir` leaves the plan to upstream; `--emit mlir` shows what that is given".into(),
            )),
            (_, Stage::Schedule) if self.route() != CallRoute::Host => Err(Error::arguments(CPU_SCHEDULES)),
            (None, _) | (_, Stage::Tensor) => self.pipeline.emit(self.specialize(key)?, stage),
            (Some(call), Stage::Explanation) => Ok(format!("{call}\n")),
            (Some(_), _) => {
                Err(Error::Unsupported("`cusparse` makes no code to show; `explain` names its call".into()))
            }
        }
    }
}
