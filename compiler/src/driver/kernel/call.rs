//! A call: checking its arguments, and taking them to the kernel's target.

use std::sync::Arc;

use smallvec::SmallVec;
use sparsec_runtime::Tensor;
use sparsec_runtime::exec::call::hand_over;

use super::Route;
use crate::driver::cache::CompiledPlan;
use crate::driver::executable::Executable;
use crate::driver::statics::Statics;
use crate::tensor::{Program, result_size};
use crate::{Destination, Error, Kernel, OperandSummary, Signature};

type Arguments<'t> = SmallVec<[&'t Tensor<'t>; 8]>;

impl Kernel {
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
        prepared: Option<&Statics>,
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        let (updated, statics) =
            (self.held_arguments(destinations.as_deref())?, prepared.map_or(&[][..], |statics| &statics.operands));
        let held = |param: usize| -> Option<&Tensor> {
            let updated = updated.iter().find(|own| own.0 == param).map(|own| &own.1);
            updated.or_else(|| statics.iter().find(|own| own.param == param).map(|own| -> &Tensor { &own.tensor }))
        };
        let (params, mut rest) = (0..self.signature().params.len(), given.iter().copied());
        self.check_count(given.len(), params.clone().filter(|&param| held(param).is_none()))?;
        let arguments: Arguments = params.filter_map(|param| held(param).or_else(|| rest.next())).collect();
        self.check_results_can_fit(&arguments)?;
        let results = match self.route() {
            Route::Host => return self.run_on_the_host(arguments, prepared, destinations, deliver),
            Route::Device => self.run_from_the_host(&arguments, prepared)?,
            Route::Simulator => self.simulator().expect("the route has one").run(self, &arguments)?,
            Route::Upstream => self.run_upstream(&arguments, None)?.results,
        };
        Ok(hand_over(results, self.signature(), destinations, deliver)?)
    }

    fn run_on_the_host<'t>(
        &self,
        mut arguments: Arguments<'t>,
        prepared: Option<&'t Statics>,
        mut destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        let sizes = self.check(&arguments)?;
        let mut operands: SmallVec<[OperandSummary; 6]> =
            arguments.iter().map(|argument| OperandSummary::of(argument)).collect();
        let long_sums = self.long_sums(&sizes, |param| arguments[param]);
        let statics = prepared.map_or(&[][..], |statics| &statics.operands);
        statics.iter().for_each(|own| (arguments[own.param], operands[own.param]) = own.as_read());
        self.with_code_for(self.key(&sizes, &operands, long_sums, prepared.is_some()), &arguments, |code| {
            self.run_code(code, &sizes, &arguments, prepared, destinations.as_deref_mut(), deliver)
        })
    }

    /// `code` must be for the key of these `arguments`, which are as it reads them.
    fn run_code(
        &self,
        code: &Arc<CompiledPlan>,
        sizes: &[u64],
        arguments: &[&Tensor],
        prepared: Option<&Statics>,
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        let threads = self.machine().parallelism() as usize;
        let made =
            prepared.map(|statics| statics.more_arguments(code, self.signature(), sizes, threads)).transpose()?;
        let more: &[Tensor] = made.as_deref().unwrap_or_default();
        let copy = |&number: &usize| arguments[number].aligned_copy().map(|copy| (number, copy));
        let copies = Vec::from_iter(code.aligned.iter().filter_map(copy));
        let mut arguments: Arguments = arguments.iter().copied().chain(more).collect();
        copies.iter().for_each(|(number, copy)| arguments[*number] = copy);
        let Executable { code, layout } = &code.call;
        // SAFETY: the arguments fit the signature, with these sizes, or are repacked from such. The code was made for their
        // key, and the rest by its own setup. It reaches one that a destination holds only through that destination.
        unsafe { layout.call(code, (self.signature(), sizes), threads, &arguments, destinations, deliver) }
    }

    pub fn check_results_can_fit(&self, arguments: &[&Tensor]) -> Result<(), Error> {
        let may_outgrow = || {
            !self.is_a_tile_program()
                && self.signature().results.iter().any(|result| !result.ty.encoding.is_dense())
                && Program::read(&self.function).is_ok_and(result_size::outgrows_operands)
        };
        if *self.outgrows_operands.get_or_init(may_outgrow) {
            result_size::check(&self.function, self.signature(), &self.check(arguments)?, arguments)?;
        }
        Ok(())
    }

    /// Checks that as many arguments are `given` as there are numbers of parameters `wanted`.
    pub(crate) fn check_count(&self, given: usize, wanted: impl Iterator<Item = usize> + Clone) -> Result<(), Error> {
        if wanted.clone().count() == given {
            return Ok(());
        }
        let names: Vec<&str> = wanted.map(|param| &*self.signature().params[param].name).collect();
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
        let dense = || self.signature().results.iter().enumerate().filter(|(_, result)| result.ty.encoding.is_dense());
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
            held.push((self.signature().updated_by(number).ok_or_else(not_updated)?, tensor));
        }
        Ok(held)
    }

    /// Checks the arguments; returns the sizes of the named dimensions.
    pub fn check(&self, arguments: &[&Tensor]) -> Result<SmallVec<[u64; 8]>, Error> {
        let params = &self.signature().params;
        self.check_count(arguments.len(), 0..params.len())?;
        let mut sizes = self.sizes();
        for (param, argument) in params.iter().zip(arguments) {
            param.check(argument)?;
            sizes.bind(param, argument.shape())?;
        }
        Ok(sizes.finish(None)?)
    }

    pub fn result_shapes(&self, shapes: &[&[usize]]) -> Result<Vec<Vec<usize>>, Error> {
        let (Signature { params, results, .. }, mut sizes) = (self.signature(), self.sizes());
        self.check_count(shapes.len(), 0..params.len())?;
        params.iter().zip(shapes).try_for_each(|(param, shape)| sizes.bind(param, shape))?;
        let sizes = sizes.finish(None)?;
        Ok(results.iter().map(|result| result.shape(&sizes).to_vec()).collect())
    }
}
