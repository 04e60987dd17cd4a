//! A kernel that holds its `static` operands, and has done the work that depends on them alone.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use sparsec_runtime::repack::{Inspection, Repacked};
use sparsec_runtime::{Buffer, Tensor};

use crate::kernel::{Arguments, Compiled};
use crate::passes::Optimisation;
use crate::{Destination, Error, Kernel, Operand};

/// How many plans' worth of prepared tensors are kept. Each may be as large as the operands.
const MAX_SETUPS: usize = 4;

/// A packing has to cost no more than this share of what the operand does as it is, since estimates are rough.
const WORTHWHILE: f64 = 0.97;

struct Held {
    param: usize,
    tensor: Tensor<'static>,
    repacked: Option<Repacked>,
    /// That of what the code reads.
    operand: Operand,
}

type Setup = (Arc<Compiled>, Arc<[Tensor<'static>]>);

pub struct Prepared {
    kernel: Arc<Kernel>,
    held: Vec<Held>,
    /// What each plan in use has made of them, the latest last.
    setups: Mutex<Vec<Setup>>,
    /// How much of the time to make this went on planning and compiling.
    pub compiling: Duration,
}

impl Kernel {
    /// Inspects `tensor`, the `static` argument with this number, and changes its `operands` entry to the packing that
    /// makes the cheapest plan. Returns the inspection if there is such a packing, and adds the time to `planning`.
    pub fn choose_packing(
        &self,
        number: usize,
        tensor: &Tensor,
        sizes: &[u64],
        operands: &mut [Operand],
        planning: &mut Duration,
    ) -> Result<Option<Inspection>, Error> {
        // A sparse result might share the operand's arrays, and so show how it was packed.
        let are_all_dense = self.signature().results.iter().all(|result| result.ty.encoding.is_dense());
        if !are_all_dense || !self.guidance.allows(Optimisation::Inspection) {
            return Ok(None);
        }
        let Some(inspection) = Inspection::of(tensor)? else { return Ok(None) };
        let (start, mut best) = (Instant::now(), (f64::INFINITY, operands[number]));
        let packings = inspection.packings();
        let packed = packings
            .iter()
            .map(|(packing, entries, encoding)| Operand::new(tensor.shape(), *entries, encoding, Some(*packing)));
        for operand in [best.1].into_iter().chain(packed).filter(|_| !packings.is_empty()) {
            operands[number] = operand;
            let cycles = self.pipeline.plan(self.specialized(&self.key(sizes, operands, true))?)?.cycles;
            if cycles < best.0 {
                best = (if operand.packing.is_some() { cycles } else { WORTHWHILE * cycles }, operand);
            }
        }
        (operands[number], *planning) = (best.1, *planning + start.elapsed());
        Ok(best.1.packing.map(|_| inspection))
    }
}

impl Prepared {
    /// Keeps the `static` ones among `arguments`, and makes ready for calls in which the others are like these.
    pub fn new(kernel: Arc<Kernel>, arguments: &[&Tensor]) -> Result<Prepared, Error> {
        let (sizes, mut compiling) = (kernel.check(arguments)?, Duration::ZERO);
        let mut operands: Vec<Operand> = arguments.iter().map(|argument| Operand::of(argument)).collect();
        let mut held = Vec::new();
        for &param in &kernel.signature().statics {
            let tensor = arguments[param].to_static()?;
            let inspection = kernel.choose_packing(param, &tensor, &sizes, &mut operands, &mut compiling)?;
            let repacked =
                inspection.zip(operands[param].packing).map(|(found, packing)| found.repack(packing)).transpose()?;
            let read = repacked.as_ref().map_or(&tensor, |repacked| &repacked.tensor);
            operands[param] = Operand { packing: operands[param].packing, ..Operand::of(read) };
            held.push(Held { param, tensor, repacked, operand: operands[param] });
        }
        let start = Instant::now();
        let code = kernel.code(kernel.key(&sizes, &operands, true), arguments)?;
        let prepared = Prepared { kernel, held, setups: Mutex::default(), compiling: compiling + start.elapsed() };
        prepared.setup(&code, &sizes).map(|_| prepared)
    }

    /// As [`Kernel::call`], with no arguments for the `static` parameters.
    pub fn call(
        &self,
        given: &[&Tensor],
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        let (kernel, updated) = (&*self.kernel, self.kernel.held_arguments(destinations.as_deref())?);
        let (mut rest, mut arguments) = (given.iter().copied(), Arguments::new());
        for param in 0..kernel.signature().params.len() {
            let own = self.held.iter().find(|held| held.param == param).map(|held| -> &Tensor { &held.tensor });
            arguments.extend(
                own.or_else(|| updated.iter().find(|own| own.0 == param).map(|own| &own.1)).or_else(|| rest.next()),
            );
        }
        if given.len() + self.held.len() + updated.len() != kernel.signature().params.len() {
            return Err(self.wrong_count(given.len(), |param| updated.iter().any(|own| own.0 == param)));
        }
        let sizes = kernel.check(&arguments)?;
        let mut operands: SmallVec<[Operand; 6]> = arguments.iter().map(|argument| Operand::of(argument)).collect();
        for held in &self.held {
            (operands[held.param], arguments[held.param]) = (held.operand, held.read());
        }
        let code = kernel.code(kernel.key(&sizes, &operands, true), &arguments)?;
        let made = self.setup(&code, &sizes)?;
        let made: &[Tensor] = made.as_deref().unwrap_or_default();
        let arguments: Arguments = arguments.iter().copied().chain(self.row_orders()).chain(made).collect();
        // SAFETY: the code was made for the key of these arguments, which are the checked ones as the key says they are
        // packed, and then what its own setup made of those. It reaches one that a destination holds only through that.
        unsafe {
            code.call.call(
                kernel.signature(),
                &sizes,
                kernel.machine().threads as usize,
                &arguments,
                destinations,
                deliver,
            )
        }
    }

    fn wrong_count(&self, given: usize, is_updated: impl Fn(usize) -> bool) -> Error {
        let signature = self.kernel.signature();
        let wanted = signature
            .params
            .iter()
            .enumerate()
            .filter(|(number, _)| !signature.statics.contains(number) && !is_updated(*number));
        let names: Vec<&str> = wanted.map(|(_, param)| &*param.name).collect();
        Error::Arguments(format!(
            "once prepared, `{}` takes {} arguments ({}), not {given}",
            self.kernel.name(),
            names.len(),
            names.join(", ")
        ))
    }

    /// Gives the `static` operand called `name` new values, in the order of its old ones. After an error it has the old.
    pub fn set_values(&mut self, name: &str, values: Buffer) -> Result<(), Error> {
        let params = &self.kernel.signature().params;
        let Some(held) = self.held.iter_mut().find(|held| *params[held.param].name == *name) else {
            let names: Vec<&str> = self.held.iter().map(|held| &*params[held.param].name).collect();
            return Err(Error::Arguments(format!(
                "`{name}` is not a `static` parameter; those are [{}]",
                names.join(", ")
            )));
        };
        let tensor =
            held.tensor.with_values(values.to_static()?).map_err(|error| error.at(format_args!("`{name}`")))?;
        let repacked = held.repacked.as_ref().map(|old| old.with_values(tensor.values())).transpose()?.flatten();
        let operand = if repacked.is_some() { held.operand } else { Operand::of(&tensor) };
        *held = Held { param: held.param, tensor, repacked, operand };
        self.setups = Mutex::default();
        Ok(())
    }

    fn row_orders(&self) -> impl Iterator<Item = &Tensor<'_>> {
        self.held.iter().filter_map(|held| held.repacked.as_ref()?.rows.as_ref())
    }

    /// What `code` needs made from the `static` operands, if anything.
    fn setup(&self, code: &Arc<Compiled>, sizes: &[u64]) -> Result<Option<Arc<[Tensor<'static>]>>, Error> {
        let Some((setup, signature)) = &code.setup else { return Ok(None) };
        let mut setups = self.setups.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, made)) = setups.iter().find(|(own, _)| Arc::ptr_eq(own, code)) {
            return Ok(Some(made.clone()));
        }
        let names = &self.kernel.signature().dimensions;
        let size = |name| sizes[names.iter().position(|own| own == name).expect("no pass adds a dimension")];
        let sizes: Vec<u64> = signature.dimensions.iter().map(size).collect();
        let (arguments, mut made) =
            (self.held.iter().map(Held::read).chain(self.row_orders()).collect::<Arguments>(), Vec::new());
        // SAFETY: these are the `static` parameters of the function that the setup was split from, for whose key it was made.
        unsafe {
            setup.call(signature, &sizes, self.kernel.machine().threads as usize, &arguments, None, &mut |tensor| {
                made.push(tensor)
            })
        }?;
        if setups.len() == MAX_SETUPS {
            setups.remove(0);
        }
        let made: Arc<[_]> = made.into();
        setups.push((code.clone(), made.clone()));
        Ok(Some(made))
    }
}

impl Held {
    fn read(&self) -> &Tensor<'_> {
        self.repacked.as_ref().map_or(&self.tensor, |repacked| &repacked.tensor)
    }
}
