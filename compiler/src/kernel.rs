//! A checked kernel, which makes code for each new class of arguments and keeps it.

use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};
use std::time::Instant;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use sparsec_dialects::{Dim, Function, Module, OpData, Opcode};
use sparsec_runtime::{Tensor, host};

use crate::backend::{Backend, Listing};
use crate::call::Executable;
use crate::passes::{Observer, PassManager, TO_LEVELS, TO_LOOP, TO_SPARSE};
use crate::specialize::{Key, Operand, widths};
use crate::{Destination, Error, Machine, Signature, Sizes, front};

/// How many keys a kernel remembers. Past this it forgets them all, and makes again what it needs.
const MAX_KEYS: usize = 256;

pub const MAX_THREADS: usize = 512;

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
    pub observer: Option<Observer>,
}

/// What [`Kernel::emit`] can show.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Tensor,
    Plan,
    Sparse,
    Loop,
    Backend(Listing),
}

pub struct Kernel {
    function: Function,
    signature: Signature,
    backend: Backend,
    machine: Machine,
    /// The sizes that the caller has set, by the number of the dimension.
    set_sizes: Vec<(usize, u64)>,
    planning: &'static [&'static str],
    observer: Option<Observer>,
    is_width: Vec<bool>,
    by_key: RwLock<FxHashMap<Key, Arc<Executable>>>,
    /// Many keys lead to one plan, and share its code. The lock also keeps two threads from compiling the same thing.
    by_plan: Mutex<FxHashMap<String, Weak<Executable>>>,
}

impl Kernel {
    /// Parses and checks. Code is made later, for the arguments of a call.
    pub fn compile(source: &str, settings: &Settings) -> Result<Kernel, Error> {
        let function = front::translate(source, settings.kernel.as_deref())?;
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
        Ok(Kernel {
            function,
            is_width: widths(&signature),
            signature,
            backend,
            machine: Machine { threads: threads as u32, ..machine },
            set_sizes,
            planning: if settings.skips_planning { &[] } else { &["plan"] },
            observer: settings.observer.clone(),
            by_key: RwLock::default(),
            by_plan: Mutex::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.function.name
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The sizes of the dimensions that the parameter with this number holds gather indices for.
    pub fn gathered_dimensions(&self, param: usize) -> Vec<Dim> {
        let function = &self.function;
        let checks =
            function[function.body].ops.iter().map(|&op| &function[op]).filter(|op| op.opcode == Opcode::Check);
        let checked = |check: &OpData| {
            function.defined_by(function[check.regions[0]].yields[0], Opcode::Read).map(|read| read.operands[0])
        };
        checks
            .filter(|check| checked(check) == Some(function.params()[param]))
            .filter_map(|check| check.attributes.get("size")?.as_dim())
            .collect()
    }

    /// The sizes that the settings fix, for arguments to add to.
    pub fn sizes(&self) -> Sizes<'_> {
        Sizes::new(&self.signature, &self.set_sizes)
    }

    pub fn key(&self, sizes: &[u64], operands: impl IntoIterator<Item = Operand>) -> Key {
        Key::new(sizes, &self.is_width, operands)
    }

    /// Makes the code for these arguments, unless it exists.
    pub fn prepare(&self, arguments: &[&Tensor]) -> Result<(), Error> {
        self.select(arguments).map(drop)
    }

    /// Runs the kernel. Each result goes to `deliver`, unless it is dense and there are `destinations` for those.
    pub fn call(
        &self,
        arguments: &[&Tensor],
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        let held = destinations
            .as_deref()
            .map(|destinations| self.held_arguments(destinations))
            .transpose()?
            .unwrap_or_default();
        let mut arguments: SmallVec<[&Tensor; 8]> = arguments.into();
        held.iter().for_each(|(param, tensor)| arguments.insert(arguments.len().min(*param), tensor));
        let (arguments, (sizes, executable)) = (&arguments, self.select(&arguments)?);
        // SAFETY: the arguments fit the signature, with these sizes, and the code was made for their key. It reaches one
        // that a destination holds only through that destination.
        unsafe {
            executable.call(&self.signature, &sizes, self.machine.threads as usize, arguments, destinations, deliver)
        }
    }

    /// Checks that there is a destination for each dense result. Returns the arguments that they hold, by number.
    fn held_arguments<'d>(&self, destinations: &[Destination<'d>]) -> Result<Vec<(usize, Tensor<'d>)>, Error> {
        let dense = || self.signature.results.iter().enumerate().filter(|(_, result)| result.ty.encoding.is_dense());
        if destinations.len() != dense().count() {
            let (wanted, given) = (dense().count(), destinations.len());
            return Err(Error::Arguments(format!(
                "the kernel has {wanted} dense results, but {given} buffers were given"
            )));
        }
        let mut held = Vec::new();
        for ((number, result), destination) in dense().zip(destinations) {
            // SAFETY: the tensor serves only to check the call and choose its code.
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
        if arguments.len() != params.len() {
            let names: Vec<&str> = params.iter().map(|param| &*param.name).collect();
            return Err(Error::Arguments(format!(
                "`{}` takes {} arguments ({}), not {}",
                self.name(),
                names.len(),
                names.join(", "),
                arguments.len()
            )));
        }
        let mut sizes = self.sizes();
        for (param, argument) in params.iter().zip(arguments) {
            param.check(argument)?;
            sizes.bind(param, argument.shape())?;
        }
        sizes.finish(None)
    }

    fn select(&self, arguments: &[&Tensor]) -> Result<(SmallVec<[u64; 8]>, Arc<Executable>), Error> {
        let sizes = self.check(arguments)?;
        let key = self.key(&sizes, arguments.iter().map(|argument| Operand::of(argument)));
        let known = self.by_key.read().unwrap_or_else(PoisonError::into_inner).get(&key).cloned();
        Ok((sizes, known.map_or_else(|| self.make_code(key), Ok)?))
    }

    fn make_code(&self, key: Key) -> Result<Arc<Executable>, Error> {
        let mut by_plan = self.by_plan.lock().unwrap_or_else(PoisonError::into_inner);
        let planned = self.plan(&key)?;
        let text = planned.to_string();
        let executable = match by_plan.get(&text).and_then(Weak::upgrade) {
            Some(executable) => executable,
            None => {
                let sparse = self.passes().run(planned, TO_SPARSE)?;
                let signature = Signature::of(&sparse.functions[0]);
                let lowered = self.passes().run(sparse, TO_LOOP)?;
                let start = Instant::now();
                let code = self.backend.compile(lowered)?;
                self.observer
                    .iter()
                    .for_each(|observer| observer(self.backend.name(), &Module::default(), start.elapsed()));
                Arc::new(Executable::new(code, signature, &self.signature))
            }
        };
        let mut by_key = self.by_key.write().unwrap_or_else(PoisonError::into_inner);
        if by_key.len() >= MAX_KEYS {
            by_key.clear();
            by_plan.clear();
        }
        by_plan.insert(text, Arc::downgrade(&executable));
        by_key.insert(key, executable.clone());
        Ok(executable)
    }

    fn passes(&self) -> PassManager<'_> {
        let verifies = cfg!(debug_assertions) || self.backend == Backend::Interpreter;
        PassManager { machine: &self.machine, verifies, observer: self.observer.as_ref() }
    }

    fn plan(&self, key: &Key) -> Result<Module, Error> {
        Ok(self.passes().run(
            Module { functions: vec![key.specialize(&self.function, &self.signature)] },
            &[TO_LEVELS, self.planning].concat(),
        )?)
    }

    /// The kernel at some stage of its compilation for `key`.
    pub fn emit(&self, key: &Key, stage: Stage) -> Result<String, Error> {
        let after = |passes: &[&[&str]]| Ok::<_, Error>(self.passes().run(self.plan(key)?, &passes.concat())?);
        Ok(match stage {
            Stage::Tensor => key.specialize(&self.function, &self.signature).to_string(),
            Stage::Plan => after(&[])?.to_string(),
            Stage::Sparse => after(&[TO_SPARSE])?.to_string(),
            Stage::Loop => after(&[TO_SPARSE, TO_LOOP])?.to_string(),
            Stage::Backend(listing) => self.backend.list(&after(&[TO_SPARSE, TO_LOOP])?, listing)?,
        })
    }
}
