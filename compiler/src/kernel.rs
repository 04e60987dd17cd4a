//! A checked kernel, which makes code for each new class of arguments and keeps it.

use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use sparsec_dialects::{Dim, Function, Module, OpData, Opcode, verify};
use sparsec_runtime::call::hand_over;
use sparsec_runtime::host::MAX_THREADS;
use sparsec_runtime::simulator::Description;
use sparsec_runtime::{Tensor, host};

use crate::backend::Backend;
use crate::cusparse::LibraryCall;
use crate::mlir::{self, Original};
use crate::passes::{Guidance, Observer, Optimisation};
use crate::pipeline::{Executable, Pipeline};
use crate::specialize::{Key, MAX_EXACT_WIDTH, Operand, widths};
use crate::{Destination, Error, Machine, Prepared, Signature, Sizes, Stage, TileProgram, front};

/// How many keys a kernel remembers. Past this it forgets them all, and makes again what it needs.
const MAX_KEYS: usize = 256;

#[derive(Clone, Default)]
pub struct Settings {
    /// Which kernel of the source, where it holds several.
    pub kernel: Option<String>,
    /// `None` is the fastest one present.
    pub backend: Option<Backend>,
    /// `None` is one for each core.
    pub threads: Option<usize>,
    /// Sizes of named dimensions.
    pub sizes: Vec<(String, u64)>,
    /// A machine to plan for in place of the back end's own.
    pub machine: Option<Machine>,
    /// Leaves the loops as they are written: slow but right, which tells a planner's fault from a later one.
    pub skips_planning: bool,
    pub guidance: Guidance,
    pub observer: Option<Observer>,
    /// A machine to simulate. The back end then runs its compute bodies.
    pub simulator: Option<Description>,
}

pub type Arguments<'t> = SmallVec<[&'t Tensor<'t>; 8]>;

/// The code for one plan.
pub(crate) struct Compiled {
    pub call: Executable,
    /// Makes the last arguments of `call` from the `static` operands.
    pub setup: Option<(Executable, Signature)>,
    /// The numbers of the arguments that must be finite.
    finite: Vec<usize>,
    /// Those of the arguments that are worth an aligned copy.
    aligned: Vec<usize>,
}

pub struct Kernel {
    pub(crate) function: Function,
    /// Where `function` is the first of a tile program, the whole.
    pub(crate) program: Option<TileProgram>,
    /// Where `function` was imported, what from.
    pub(crate) original: Option<Original>,
    simulator: Option<Description>,
    /// Where the target is cuSPARSE, which then takes the place of any code.
    pub(crate) library: Option<LibraryCall>,
    signature: Signature,
    pub(crate) pipeline: Pipeline,
    pub(crate) guidance: Guidance,
    /// The sizes that the caller has set, by the number of the dimension.
    set_sizes: Vec<(usize, u64)>,
    is_width: Vec<bool>,
    by_key: RwLock<FxHashMap<Key, Arc<Compiled>>>,
    /// Many keys lead to one plan, and share its code. The lock also keeps two threads from compiling the same thing.
    by_plan: Mutex<FxHashMap<String, Weak<Compiled>>>,
    /// The newest of the keys.
    pub(crate) latest: Mutex<Option<Key>>,
}

impl Kernel {
    /// Parses and checks. Code is made later, for the arguments of a call.
    pub fn compile(source: &str, settings: &Settings) -> Result<Kernel, Error> {
        Kernel::new(front::translate(source, settings.kernel.as_deref())?, settings)
    }

    /// The same for a function of an MLIR module.
    pub fn import(source: &str, settings: &Settings) -> Result<Kernel, Error> {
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

    /// A kernel that runs `program` on the settings' simulator, which there must be.
    pub fn load(program: TileProgram, settings: &Settings) -> Result<Kernel, Error> {
        assert!(settings.simulator.is_some(), "only a simulator runs a tile program");
        Ok(Kernel { program: Some(program.clone()), ..Kernel::new(program.0.functions[0].clone(), settings)? })
    }

    pub(crate) fn new(function: Function, settings: &Settings) -> Result<Kernel, Error> {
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
            return Err(Error::Backend(format!("`{}` cannot run code for {machine:?}", backend.name())));
        }
        let threads = if backend == Backend::Mlir { 1 } else { threads };
        Ok(Kernel {
            library: (backend == Backend::Cusparse).then(|| LibraryCall::find(&function)).transpose()?,
            function,
            program: None,
            original: None,
            simulator: settings.simulator.clone(),
            is_width: widths(&signature),
            signature,
            pipeline: Pipeline {
                backend,
                machine: if machine.is_a_gpu { machine } else { Machine { threads: threads as u32, ..machine } },
                observer: settings.observer.clone(),
                skips_planning: settings.skips_planning,
            },
            guidance: settings.guidance.clone(),
            set_sizes,
            by_key: RwLock::default(),
            by_plan: Mutex::default(),
            latest: Mutex::default(),
        })
    }

    /// A kernel for `function` with this one's settings.
    pub(crate) fn sibling(&self, function: Function) -> Result<Kernel, Error> {
        let (dimensions, set) = (function.dimensions(), self.set_sizes.iter());
        let set = set.map(|&(number, size)| (&self.signature.dimensions[number], size));
        let settings = Settings {
            backend: Some(self.backend()),
            threads: Some(self.machine().threads as usize).filter(|_| !self.machine().is_a_gpu),
            sizes: set.filter(|own| dimensions.contains(own.0)).map(|(name, size)| (name.to_string(), size)).collect(),
            guidance: self.guidance.clone(),
            simulator: self.simulator.clone(),
            ..Settings::default()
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

    pub fn simulator(&self) -> Option<&Description> {
        self.simulator.as_ref()
    }

    /// The sizes of the dimensions that the parameter with this number holds gather indices for.
    pub fn gathered_dimensions(&self, param: usize) -> Vec<Dim> {
        let function = &self.function;
        let checked = |check: &OpData| match check.opcode {
            Opcode::Check => {
                function.defined_by(function[check.regions[0]].yields[0], Opcode::Read).map(|read| read.operands[0])
            }
            Opcode::Host => check.operands.first().copied(),
            _ => None,
        };
        (function[function.body].ops.iter().map(|&op| &function[op]))
            .filter(|check| checked(check) == Some(function.params()[param]))
            .filter_map(|check| check.attributes.get("size")?.as_dim())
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

    pub fn key(&self, sizes: &[u64], operands: &[Operand], is_prepared: bool) -> Key {
        // Only with its width compiled in is a row known to be aligned, for a GPU's vectors.
        let widest = if self.machine().is_a_gpu { u64::MAX } else { MAX_EXACT_WIDTH };
        Key::new(sizes, &self.is_width, widest, operands, is_prepared && !self.signature.statics.is_empty())
    }

    /// Runs the kernel, taking `static` operands as they are. Each result goes to `deliver`, unless it is dense and there
    /// are `destinations` for those.
    pub fn call(
        &self,
        arguments: &[&Tensor],
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        self.run(arguments, None, destinations, deliver)
    }

    /// The arguments are those that are `given`, and those that `prepared` and the `destinations` hold.
    pub(crate) fn run(
        &self,
        given: &[&Tensor],
        prepared: Option<&Prepared>,
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        let (updated, statics) =
            (self.held_arguments(destinations.as_deref())?, prepared.map_or(&[][..], Prepared::statics));
        let held = |param: usize| -> Option<&Tensor> {
            let updated = updated.iter().find(|own| own.0 == param).map(|own| &own.1);
            updated.or_else(|| statics.iter().find(|own| own.param == param).map(|own| -> &Tensor { &own.tensor }))
        };
        let (params, mut rest) = (0..self.signature.params.len(), given.iter().copied());
        self.check_count(given.len(), params.clone().filter(|&param| held(param).is_none()))?;
        let mut arguments: Arguments = params.filter_map(|param| held(param).or_else(|| rest.next())).collect();
        if self.simulator.is_some() {
            let results = self.simulate(&arguments)?.results;
            return Ok(hand_over(results, &self.signature, destinations, deliver)?);
        }
        if self.backend() == Backend::Mlir {
            return Ok(hand_over(
                self.run_upstream(&arguments, None)?.results,
                &self.signature,
                destinations,
                deliver,
            )?);
        }
        if self.backend().device().is_some() {
            let results = self.run_from_the_host(&arguments, prepared)?;
            return Ok(hand_over(results, &self.signature, destinations, deliver)?);
        }
        let sizes = self.check(&arguments)?;
        let mut operands: SmallVec<[Operand; 6]> = arguments.iter().map(|argument| Operand::of(argument)).collect();
        statics.iter().for_each(|own| (arguments[own.param], operands[own.param]) = own.as_read());
        let code = self.code(self.key(&sizes, &operands, prepared.is_some()), &arguments)?;
        let made = prepared.map(|prepared| prepared.more_arguments(&code, &sizes)).transpose()?;
        let (more, threads): (&[Tensor], _) = (made.as_deref().unwrap_or_default(), self.machine().threads as usize);
        let copy = |&number: &usize| arguments[number].aligned_copy().map(|copy| (number, copy));
        let copies = Vec::from_iter(code.aligned.iter().filter_map(copy));
        let mut arguments: Arguments = arguments.iter().copied().chain(more).collect();
        copies.iter().for_each(|(number, copy)| arguments[*number] = copy);
        let Executable { code, layout } = &code.call;
        // SAFETY: the arguments fit the signature, with these sizes, or are repacked from such. The code was made for their
        // key, and the rest by its own setup. It reaches one that a destination holds only through that destination.
        unsafe { layout.call(code, (&self.signature, &sizes), threads, &arguments, destinations, deliver) }
    }

    /// Checks that as many arguments are `given` as there are numbers of parameters `wanted`.
    pub(crate) fn check_count(&self, given: usize, wanted: impl Iterator<Item = usize> + Clone) -> Result<(), Error> {
        if wanted.clone().count() == given {
            return Ok(());
        }
        let names: Vec<&str> = wanted.map(|param| &*self.signature.params[param].name).collect();
        Err(Error::Arguments(format!(
            "`{}` takes {} arguments ({}), not {given}",
            self.name(),
            names.len(),
            names.join(", ")
        )))
    }

    /// Checks that there is a destination for each dense result. Returns the arguments that they hold, by number.
    fn held_arguments<'d>(&self, destinations: Option<&[Destination<'d>]>) -> Result<Vec<(usize, Tensor<'d>)>, Error> {
        let Some(destinations) = destinations else { return Ok(Vec::new()) };
        let dense = || self.signature.results.iter().enumerate().filter(|(_, result)| result.ty.encoding.is_dense());
        if destinations.len() != dense().count() {
            let (wanted, given) = (dense().count(), destinations.len());
            return Err(Error::Arguments(format!(
                "the kernel has {wanted} dense results, but {given} buffers were given"
            )));
        }
        let mut held = Vec::new();
        for ((number, result), destination) in dense().zip(destinations) {
            // SAFETY: a call looks at the tensor only before its code runs, and never returns it: it has no pattern to lend.
            let Some(tensor) = unsafe { destination.argument(result) }? else { continue };
            let not_updated =
                || Error::Arguments(format!("`{}` is not `inout`, so its buffer cannot be updated", result.name));
            held.push((self.signature.updated_by(number).ok_or_else(not_updated)?, tensor));
        }
        Ok(held)
    }

    /// Checks the arguments; returns the sizes of the named dimensions.
    pub fn check(&self, arguments: &[&Tensor]) -> Result<SmallVec<[u64; 8]>, Error> {
        let params = &self.signature.params;
        self.check_count(arguments.len(), 0..params.len())?;
        let mut sizes = self.sizes();
        for (param, argument) in params.iter().zip(arguments) {
            param.check(argument)?;
            sizes.bind(param, argument.shape())?;
        }
        Ok(sizes.finish(None)?)
    }

    pub fn result_shapes(&self, shapes: &[&[usize]]) -> Result<Vec<Vec<usize>>, Error> {
        let (Signature { params, results, .. }, mut sizes) = (&self.signature, self.sizes());
        self.check_count(shapes.len(), 0..params.len())?;
        params.iter().zip(shapes).try_for_each(|(param, shape)| sizes.bind(param, shape))?;
        let sizes = sizes.finish(None)?;
        Ok(results.iter().map(|result| result.shape(&sizes).to_vec()).collect())
    }

    /// The code for `arguments`, which have this `key`. It is made unless it exists.
    pub(crate) fn code(&self, mut key: Key, arguments: &[&Tensor]) -> Result<Arc<Compiled>, Error> {
        let known = self.by_key.read().unwrap_or_else(PoisonError::into_inner).get(&key).cloned();
        let code = known.map_or_else(|| self.make_code(key.clone()), Ok)?;
        if code.finite.iter().all(|&number| arguments[number].values().is_finite()) {
            return Ok(code);
        }
        key.has_infinities = true;
        self.code(key, arguments)
    }

    fn make_code(&self, key: Key) -> Result<Arc<Compiled>, Error> {
        let mut by_plan = self.by_plan.lock().unwrap_or_else(PoisonError::into_inner);
        let mut planned = self.pipeline.planned(self.specialized(&key)?)?;
        let text: String = planned.iter().map(Function::to_string).collect();
        let code = match by_plan.get(&text).and_then(Weak::upgrade) {
            Some(code) => code,
            None => {
                let [finite, aligned] = ["finite", "aligned"].map(|key| planned[0].listed(key));
                let call = self.pipeline.compile(planned.swap_remove(0), &self.signature)?;
                let setup = planned.pop().map(|function| {
                    let signature = Signature::of(&function);
                    self.pipeline.compile(function, &signature).map(|code| (code, signature))
                });
                Arc::new(Compiled { call, setup: setup.transpose()?, finite, aligned })
            }
        };
        let mut by_key = self.by_key.write().unwrap_or_else(PoisonError::into_inner);
        if by_key.len() >= MAX_KEYS {
            by_key.clear();
            by_plan.clear();
        }
        by_plan.insert(text, Arc::downgrade(&code));
        by_key.insert(key.clone(), code.clone());
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(key);
        Ok(code)
    }

    pub(crate) fn specialized(&self, key: &Key) -> Result<Function, Error> {
        let (mut function, mut guidance) = (key.specialize(&self.function, &self.signature)?, self.guidance.clone());
        guidance.disabled.extend(key.has_infinities.then_some(Optimisation::Padding));
        function.attributes = function.attributes.and(guidance.to_attributes());
        Ok(function)
    }

    /// The kernel at some stage of its compilation for `key`.
    pub fn emit(&self, key: &Key, stage: Stage) -> Result<String, Error> {
        match (&self.library, stage) {
            _ if self.backend() == Backend::Mlir && !matches!(stage, Stage::Tensor) => {
                Err(Error::Backend("`mlir` leaves the plan to upstream; `--emit mlir` shows what that is given".into()))
            }
            (None, _) | (_, Stage::Tensor) => self.pipeline.emit(self.specialized(key)?, stage),
            (Some(call), Stage::Explanation) => Ok(format!("{call}\n")),
            (Some(_), _) => Err(Error::Backend("`cusparse` makes no code to show; `explain` names its call".into())),
        }
    }
}
