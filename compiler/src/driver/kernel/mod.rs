//! A checked kernel, and what it is compiled for.

mod call;
mod code;
mod device;
mod explain;
pub mod inspect;
mod simulator;
mod split;
mod upstream;
pub mod work;

use std::sync::{Arc, OnceLock};

use sparsec_dialects::{Dim, Function, Module, OpData, OpView, TensorCheckOp, TensorReadOp, TileHostOp, verify};
use sparsec_runtime::Tensor;
use sparsec_runtime::exec::call::Terms;
use sparsec_runtime::system::host::{self, MAX_THREADS};
use sparsec_runtime::tensor::degrees::Degrees;

pub use self::simulator::Simulator;
use super::cache::CodeCache;
use super::key::{Key, LARGE_FROM_VALUES, LongSums, MAX_EXACT_WIDTH, OperandSummary, ProductOrder, widths};
use super::passes::Observer;
use super::pipeline::Pipeline;
use crate::backend::Backend;
use crate::interop::cusparse::LibraryCall;
use crate::interop::mlir::{self, Original};
use crate::planner::{Guidance, Optimisation};
use crate::target::{Cpu, Machine};
use crate::tensor::long_sums;
use crate::{Error, Signature, Sizes, Stage, frontend};

#[derive(Clone, Default)]
pub struct CompileSettings {
    /// Which kernel of the source, where it holds several.
    pub kernel: Option<String>,
    /// `None` is the fastest one present.
    pub backend: Option<Backend>,
    /// `None` is one for each core.
    pub threads: Option<usize>,
    /// Sizes of named dimensions.
    pub sizes: Vec<(String, u64)>,
    /// For tests: a machine to plan for in place of the back end's own.
    pub machine: Option<Machine>,
    /// For tests: how many values an operand must store for a call to be planned as a large one. A low number lets
    /// small data reach the plans of large calls. `None` is the usual threshold.
    pub large_from_values: Option<u64>,
    /// For tests: leaves the loops as they are written, which is slow but right and tells a planner's fault from a later one.
    pub skips_planning: bool,
    pub guidance: Guidance,
    pub observer: Option<Observer>,
    /// A machine to simulate. The back end then runs its compute bodies.
    pub simulator: Option<Arc<dyn Simulator>>,
}

/// The way that a call takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// Code for the host's processor.
    Host,
    /// Code for a GPU, or a call of cuSPARSE.
    Device,
    /// A tile program, which is made for each call.
    Simulator,
    /// MLIR's own sparsifier, which compiles for each call.
    Upstream,
}

pub struct Kernel {
    pub(crate) function: Function,
    /// Where `function` is the first of a tile program, the whole.
    pub(crate) program: Option<Module>,
    /// Where `function` was imported, what from.
    pub(crate) original: Option<Original>,
    simulator: Option<Arc<dyn Simulator>>,
    /// Where the target is cuSPARSE, which then takes the place of any code.
    pub(crate) library: Option<LibraryCall>,
    /// The kernel that finishes a product of cuSPARSE's, once a call has needed it.
    library_epilogue: OnceLock<Result<Box<Kernel>, Error>>,
    signature: Signature,
    pub(crate) pipeline: Pipeline,
    pub(crate) guidance: Guidance,
    /// The sizes that the caller has set, by the number of the dimension.
    set_sizes: Vec<(usize, u64)>,
    is_width: Vec<bool>,
    large_from_values: u64,
    /// The terms of each sum that may be long. A simulator sums as its machine does, and has none.
    pub(crate) sums: Vec<Terms>,
    pub(crate) cache: CodeCache,
    /// Whether a sparse result may be known to be larger than the operands.
    pub(crate) outgrows_operands: OnceLock<bool>,
}

impl Kernel {
    /// Parses and checks. Code is made later, for the arguments of a call.
    pub fn compile(source: &str, settings: &CompileSettings) -> Result<Kernel, Error> {
        Kernel::new(frontend::translate(source, settings.kernel.as_deref())?, settings)
    }

    /// The same for a function of an MLIR module.
    pub fn import(source: &str, settings: &CompileSettings) -> Result<Kernel, Error> {
        let (function, original) = mlir::import(source, settings.kernel.as_deref())?;
        let module = Module { functions: vec![function] };
        verify(&module).map_err(|mut faults| faults.swap_remove(0))?;
        Ok(Kernel { original: Some(original), ..Kernel::new(module.functions[0].clone(), settings)? })
    }

    /// The kernel as an MLIR module, in which only the sizes that the settings fix are static.
    pub fn to_mlir(&self) -> Result<String, Error> {
        let key = Key::declared(&self.signature, &self.set_sizes);
        Ok(mlir::export(&key.specialize(&self.function, &self.signature)?)?)
    }

    /// A kernel that runs the verified tile `program` on the settings' simulator, which there must be.
    pub fn load(program: Module, settings: &CompileSettings) -> Result<Kernel, Error> {
        assert!(settings.simulator.is_some(), "only a simulator runs a tile program");
        Ok(Kernel { program: Some(program.clone()), ..Kernel::new(program.functions[0].clone(), settings)? })
    }

    pub(crate) fn new(function: Function, settings: &CompileSettings) -> Result<Kernel, Error> {
        let signature = Signature::of(&function);
        let set_sizes =
            settings.sizes.iter().map(|(name, size)| signature.set_size(name, *size)).collect::<Result<_, _>>()?;
        let threads = settings.threads.unwrap_or_else(|| host::cores().min(MAX_THREADS));
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Arguments(format!(
                "the number of threads must be from 1 to {MAX_THREADS}, not {threads}"
            )));
        }
        let backend = Backend::choose(settings.backend)?;
        let machine = settings.machine.clone().unwrap_or_else(|| backend.machine());
        if backend != Backend::Interpreter && !backend.machine().can_run(&machine) {
            return Err(Error::Unsupported(format!("`{}` cannot run code for {machine:?}", backend.name())));
        }
        let threads = if backend == Backend::Mlir { 1 } else { threads };
        Ok(Kernel {
            library: (backend == Backend::Cusparse).then(|| LibraryCall::find(&function)).transpose()?,
            sums: if settings.simulator.is_some() { Vec::new() } else { long_sums::bounds(&function)? },
            library_epilogue: OnceLock::new(),
            function,
            program: None,
            original: None,
            simulator: settings.simulator.clone(),
            is_width: widths(&signature),
            large_from_values: settings.large_from_values.unwrap_or(LARGE_FROM_VALUES),
            signature,
            pipeline: Pipeline {
                backend,
                machine: machine.map_cpu(|cpu| Cpu { threads: threads as u32, ..cpu }),
                observer: settings.observer.clone(),
                skips_planning: settings.skips_planning,
            },
            guidance: settings.guidance.clone(),
            set_sizes,
            cache: CodeCache::default(),
            outgrows_operands: OnceLock::new(),
        })
    }

    /// A kernel for `function` with this one's settings.
    pub(crate) fn sibling(&self, function: Function) -> Result<Kernel, Error> {
        let (dimensions, set) = (function.dimensions(), self.set_sizes.iter());
        let set = set.map(|&(number, size)| (&self.signature.dimensions[number], size));
        let settings = CompileSettings {
            backend: Some(self.backend()),
            threads: self.machine().as_cpu().map(|cpu| cpu.threads as usize),
            sizes: set.filter(|own| dimensions.contains(own.0)).map(|(name, size)| (name.to_string(), size)).collect(),
            guidance: self.guidance.clone(),
            simulator: self.simulator.clone(),
            large_from_values: Some(self.large_from_values),
            ..CompileSettings::default()
        };
        Kernel::new(function, &settings)
    }

    pub fn name(&self) -> &str {
        &self.function.name
    }

    pub fn signature(&self) -> &Signature {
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

    /// The tile program that it was read from, if it was not compiled from a kernel's source.
    pub fn tile_program(&self) -> Option<&Module> {
        self.program.as_ref()
    }

    pub fn is_a_tile_program(&self) -> bool {
        self.program.is_some()
    }

    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    pub(crate) fn route(&self) -> Route {
        match self.backend() {
            _ if self.simulator.is_some() => Route::Simulator,
            Backend::Mlir => Route::Upstream,
            backend if backend.device().is_some() => Route::Device,
            _ => Route::Host,
        }
    }

    /// The sizes of the dimensions that the parameter with this number holds gather indices for.
    pub fn gathered_dimensions(&self, param: usize) -> Vec<Dim> {
        let function = &self.function;
        let checked = |check: &OpData| match check.view() {
            OpView::TensorCheck(TensorCheckOp { body, .. }) => {
                function.defining_op::<TensorReadOp>(function[body].yields[0]).map(|read| read.tensor)
            }
            OpView::TileHost(TileHostOp { tensors, .. }) => tensors.first().copied(),
            _ => None,
        };
        (function[function.body].ops.iter().map(|&op| &function[op]))
            .filter(|check| checked(check) == Some(function.params()[param]))
            .filter_map(|check| check.kind.dimension_size().cloned())
            .collect()
    }

    /// Whether `name` is an argument of an imported function that serves as a size, and so is no parameter.
    pub fn takes_as_a_size(&self, name: &str) -> bool {
        self.original.iter().flat_map(|own| &own.arguments).any(|own| own.1.as_deref() == Some(name))
    }

    /// Fixes one more size, as the settings can.
    pub fn with_size(mut self, name: &str, size: u64) -> Result<Kernel, Error> {
        self.set_sizes.push(self.signature.set_size(name, size)?);
        Ok(self)
    }

    /// The sizes that the settings fix, for arguments to add to.
    pub fn sizes(&self) -> Sizes<'_> {
        Sizes::new(&self.signature, &self.set_sizes)
    }

    /// The numbers of the sums that may be long in a call with these `sizes`, whose arguments `argument` gives.
    pub(crate) fn long_sums<'a>(&self, sizes: &[u64], argument: impl Fn(usize) -> &'a dyn Degrees) -> LongSums {
        // Half of the plans that tests choose at random take every sum to be long.
        let are_all_long = self.guidance.shuffle.is_some_and(|seed| seed % 2 == 1);
        let is_long =
            |&number: &u32| are_all_long || self.sums[number as usize].is_long(&self.signature, sizes, &argument);
        (0..self.sums.len() as u32).filter(is_long).collect()
    }

    pub(crate) fn key(
        &self,
        sizes: &[u64],
        operands: &[OperandSummary],
        long_sums: LongSums,
        is_prepared: bool,
    ) -> Key {
        // Only with its width compiled in is a row known to be aligned, for a GPU's vectors.
        let widest = match self.machine() {
            Machine::Cpu(_) => MAX_EXACT_WIDTH,
            Machine::Gpu(_) => u64::MAX,
        };
        let is_prepared = is_prepared && !self.signature.statics.is_empty();
        Key { long_sums, ..Key::new(sizes, &self.is_width, widest, self.large_from_values, operands, is_prepared) }
    }

    pub(crate) fn specialized(&self, key: &Key) -> Result<Function, Error> {
        let (mut function, mut guidance) = (key.specialize(&self.function, &self.signature)?, self.guidance.clone());
        guidance.disabled.extend(key.has_infinities.then_some(Optimisation::Padding));
        guidance.disabled.extend((key.order == ProductOrder::Written).then_some(Optimisation::Regrouping));
        guidance.apply_to(&mut function.attributes);
        Ok(function)
    }

    /// Checks the arguments, and gives the function for just their sizes.
    pub fn specialized_for(&self, arguments: &[&Tensor]) -> Result<Function, Error> {
        let operands: Vec<OperandSummary> = arguments.iter().map(|argument| OperandSummary::of(argument)).collect();
        let sizes = self.check(arguments)?;
        self.specialized(&Key {
            long_sums: self.long_sums(&sizes, |param| arguments[param]),
            ..Key::exact(&sizes, &operands)
        })
    }

    /// The kernel at some stage of its compilation for `key`.
    pub fn emit(&self, key: &Key, stage: Stage) -> Result<String, Error> {
        match (&self.library, stage) {
            _ if self.route() == Route::Upstream && !matches!(stage, Stage::Tensor) => Err(Error::Unsupported(
                "`mlir` leaves the plan to upstream; `--emit mlir` shows what that is given".into(),
            )),
            (None, _) | (_, Stage::Tensor) => self.pipeline.emit(self.specialized(key)?, stage),
            (Some(call), Stage::Explanation) => Ok(format!("{call}\n")),
            (Some(_), _) => {
                Err(Error::Unsupported("`cusparse` makes no code to show; `explain` names its call".into()))
            }
        }
    }
}
