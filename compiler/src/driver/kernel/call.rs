//! Runs a call: gathers and checks its arguments, and passes them to the kernel's target. Every call on a CPU takes
//! this path, so it must stay cheap once the code is cached.

use std::sync::Arc;

use smallvec::SmallVec;
use sparsec_runtime::Tensor;
use sparsec_runtime::exec::call::{UNKNOWN_SIZE, deliver_results};

use super::CallRoute;
use crate::driver::cache::CompiledPlan;
use crate::driver::executable::Executable;
use crate::driver::key::StaticWork;
use crate::driver::statics::{Retained, StaticOperands};
use crate::tensor::{Program, result_size};
use crate::{Destination, Error, Kernel, KernelSignature, OperandSummary};

type ArgumentList<'t> = SmallVec<[&'t Tensor<'t>; 16]>;

impl Kernel {
    /// Runs the kernel, and treats `static` parameters like any others. If there are `destinations`, the dense results
    /// are written to them. Every other result is passed to `deliver`.
    pub fn call(
        &self,
        arguments: &[&Tensor],
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        self.run(arguments, None, destinations, deliver)
    }

    /// Runs a plain or a prepared call. Each `static` argument comes from `prepared` if there is one, and an `inout`
    /// argument comes from its destination if that holds it. `passed` supplies the others, in order.
    pub(crate) fn run(
        &self,
        passed: &[&Tensor],
        prepared: Option<&StaticOperands>,
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        let updated = self.inout_arguments(destinations.as_deref())?;
        let statics = prepared.map_or(&[][..], |statics| &statics.operands);
        let implicit_argument = |param: usize| -> Option<&Tensor> {
            let updated = updated.iter().find(|(param_index, _)| *param_index == param).map(|(_, tensor)| tensor);
            updated.or_else(|| {
                statics.iter().find(|operand| operand.param == param).map(|operand| -> &Tensor { &operand.tensor })
            })
        };
        let (params, mut remaining) = (0..self.signature().params.len(), passed.iter().copied());
        self.check_count(passed.len(), params.clone().filter(|&param| implicit_argument(param).is_none()))?;
        let arguments: ArgumentList =
            params.filter_map(|param| implicit_argument(param).or_else(|| remaining.next())).collect();
        self.check_results_can_fit(&arguments)?;
        let results = match self.route() {
            CallRoute::Host if let Some(sections) = &self.sections => {
                sections.run_on_the_host(self, &arguments, prepared)?
            }
            CallRoute::Host => {
                let (sizes, retained) = (self.check(&arguments)?, Retained { prepared, in_loop: None });
                return self.run_on_the_host(&arguments, &sizes, retained, destinations, deliver);
            }
            CallRoute::Upstream if self.sections.is_some() => {
                self.run_each_section(&arguments, &mut |_, section, arguments| {
                    Ok(section.run_upstream(arguments, None)?.results)
                })?
                .0
            }
            CallRoute::Device => self.run_from_the_host(&arguments, prepared)?,
            CallRoute::Simulator => self.simulator().expect("this route has a simulator").run(self, &arguments)?,
            CallRoute::Upstream => self.run_upstream(&arguments, None)?.results,
        };
        Ok(deliver_results(results, self.signature(), destinations, deliver)?)
    }

    /// Runs generated code on `arguments`, which must fit the signature with these `sizes`.
    pub(super) fn run_on_the_host(
        &self,
        arguments: &[&Tensor],
        sizes: &[u64],
        retained: Retained,
        mut destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        let (mut arguments, prepared) = (ArgumentList::from_slice(arguments), retained.prepared);
        let mut operands: SmallVec<[OperandSummary; 12]> =
            arguments.iter().map(|argument| OperandSummary::of(argument)).collect();
        self.coarsen_varying(&mut operands, retained);
        let degrees = self.degree_classes(sizes, |param| arguments[param]);
        let statics = prepared.map_or(&[][..], |statics| &statics.operands);
        statics.iter().for_each(|operand| (arguments[operand.param], operands[operand.param]) = operand.as_read());
        let key = self.key(sizes, &operands, degrees, StaticWork::of(prepared));
        self.tune_once(&key, &arguments, &mut |code| {
            self.run_code(code, sizes, &arguments, retained, None, &mut drop)
        })?;
        self.with_code_for(key, &arguments, |code| {
            self.run_code(code, sizes, &arguments, retained, destinations.as_deref_mut(), deliver)
        })
    }

    /// Runs `code`, which must have been compiled for the key of these `arguments`. A repacked operand must be passed
    /// in its repacked form.
    fn run_code(
        &self,
        code: &Arc<CompiledPlan>,
        sizes: &[u64],
        arguments: &[&Tensor],
        Retained { prepared, in_loop }: Retained,
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        let threads = self.machine().parallelism() as usize;
        let setup_results =
            prepared.map(|statics| statics.extra_arguments(code, self.signature(), sizes, threads)).transpose()?;
        let extra: &[Tensor] = setup_results.as_deref().unwrap_or_default();
        let copy = |&param_index: &usize| arguments[param_index].aligned_copy().map(|copy| (param_index, copy));
        let copies = Vec::from_iter(code.aligned_params.iter().filter_map(copy));
        let hoisted;
        let mut arguments: ArgumentList = arguments.iter().copied().chain(extra).collect();
        copies.iter().for_each(|(param_index, copy)| arguments[*param_index] = copy);
        hoisted = in_loop
            .map(|setups| setups.extra_arguments(code, (self.signature(), sizes), threads, &arguments))
            .transpose()?
            .flatten();
        arguments.extend(hoisted.iter().flat_map(|hoisted| hoisted.iter().map(|tensor| -> &Tensor { tensor })));
        let Executable { code, layout } = &code.call;
        // SAFETY: the arguments fit the signature with these sizes, or were repacked from tensors that do. The code was
        // compiled for their key, and the extra arguments come from its setup function. The code reaches an `inout`
        // argument that a destination holds only through that destination.
        unsafe { layout.call(code, (self.signature(), sizes), threads, &arguments, destinations, deliver) }
    }

    /// Refuses a call, before it does any work, if its sparse results are certain not to fit in memory.
    pub fn check_results_can_fit(&self, arguments: &[&Tensor]) -> Result<(), Error> {
        if self.may_outgrow_operands() {
            result_size::check(&self.function, self.signature(), &self.check(arguments)?, arguments)?;
        }
        Ok(())
    }

    pub(super) fn may_outgrow_operands(&self) -> bool {
        let may_outgrow = || {
            !self.is_a_tile_program()
                && self.sections.is_none()
                && self.signature().results.iter().any(|result| !result.ty.encoding.is_dense())
                && Program::read(&self.function).is_ok_and(result_size::outgrows_operands)
        };
        *self.outgrows_operands.get_or_init(may_outgrow)
    }

    /// Checks that `passed_count` arguments are one for each parameter whose index is in `wanted`.
    pub(crate) fn check_count(
        &self,
        passed_count: usize,
        wanted: impl Iterator<Item = usize> + Clone,
    ) -> Result<(), Error> {
        if wanted.clone().count() == passed_count {
            return Ok(());
        }
        let names: Vec<&str> = wanted.map(|param| &*self.signature().params[param].name).collect();
        Err(Error::arguments(format!(
            "`{}` takes {} arguments ({}), not {passed_count}",
            self.name(),
            names.len(),
            names.join(", ")
        )))
    }

    /// Checks that there is one destination for each dense result. Returns the `inout` arguments that the destinations
    /// hold, each with the index of its parameter.
    fn inout_arguments<'d>(&self, destinations: Option<&[Destination<'d>]>) -> Result<Vec<(usize, Tensor<'d>)>, Error> {
        let Some(destinations) = destinations else { return Ok(Vec::new()) };
        let dense = || self.signature().results.iter().enumerate().filter(|(_, result)| result.ty.encoding.is_dense());
        if destinations.len() != dense().count() {
            let (wanted, passed) = (dense().count(), destinations.len());
            return Err(Error::arguments(format!(
                "the kernel has {wanted} dense results, but {passed} buffers were given"
            )));
        }
        let mut arguments = Vec::new();
        for ((result_index, result), destination) in dense().zip(destinations) {
            // SAFETY: a call reads this tensor only before its code runs. No result shares its arrays, because a dense
            // tensor is never a pattern source.
            let Some(tensor) = unsafe { destination.argument(result) }? else { continue };
            let not_updated =
                || Error::arguments(format!("`{}` is not `inout`, so its buffer cannot be updated", result.name));
            arguments.push((self.signature().updated_by(result_index).ok_or_else(not_updated)?, tensor));
        }
        Ok(arguments)
    }

    /// Checks the arguments against the signature, and returns the size of each named dimension.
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

    /// The shapes that the results would have for arguments of these `shapes`.
    pub fn result_shapes(&self, shapes: &[&[usize]]) -> Result<Vec<Vec<usize>>, Error> {
        let (KernelSignature { params, results, .. }, mut sizes) = (self.signature(), self.sizes());
        self.check_count(shapes.len(), 0..params.len())?;
        params.iter().zip(shapes).try_for_each(|(param, shape)| sizes.bind(param, shape))?;
        let sizes = sizes.finish(None)?;
        if let Some(unknown) = sizes.iter().position(|&size| size == UNKNOWN_SIZE) {
            let name = &self.signature().dimensions[unknown];
            return Err(Error::arguments(format!("the size of {name} depends on the values of the arguments")));
        }
        Ok(results.iter().map(|result| result.shape(&sizes).to_vec()).collect())
    }
}
