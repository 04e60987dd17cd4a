//! Runs the flow of a kernel that has sections, with a [`SectionRunner`] for each kind of target.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::marker::PhantomData;

use sparsec_dialects::Reason;
use sparsec_runtime::Tensor;
use sparsec_runtime::exec::flow::{LoopCache, LoopEntry, SectionCall, SectionRunner, call_with_slots};
use sparsec_runtime::gpu::DeviceTensor;

use super::{CallRoute, CompileSettings, Kernel, Sections};
use crate::driver::statics::{LoopSetups, Retained, StaticOperands};
use crate::tensor::result_size;
use crate::{Error, OperandSummary, Parameter};

/// The most iterations of all loops in one call on a simulator, where each takes far longer than on hardware.
pub const MAX_SIMULATED_ITERATIONS: u64 = 1000;

/// The entries of a tensor that a loop changes are rounded up to a power of this, so that it meets few plans.
const ENTRY_STEP: u64 = 16;

/// Runs one section, given its number, a kernel for it with every size fixed, and its arguments.
pub type SectionRun<'a> = &'a mut dyn FnMut(usize, &Kernel, &[&Tensor]) -> Result<Vec<Tensor<'static>>, Error>;

impl Sections {
    pub fn run_on_the_host(
        &self,
        kernel: &Kernel,
        arguments: &[&Tensor],
        prepared: Option<&StaticOperands>,
    ) -> Result<Vec<Tensor<'static>>, Error> {
        HostRunner::new(FlowState::new(kernel, prepared), None).run(arguments)
    }

    pub fn run_on_device(
        &self,
        kernel: &Kernel,
        sizes: &[u64],
        arguments: &[&DeviceTensor],
        prepared: Option<&StaticOperands>,
    ) -> Result<Vec<DeviceTensor>, Error> {
        let arguments = arguments.iter().map(|&argument| argument.clone());
        let results = self.flow.run(
            &mut DeviceRunner(FlowState::new(kernel, prepared)),
            (kernel.signature(), sizes),
            arguments,
        )?;
        results.into_iter().map(|result| Ok(result.into_owned()?)).collect()
    }
}

impl Kernel {
    /// Runs a kernel that has sections, on a target that compiles for each call. A section for which `run` is not
    /// supported runs on the host. Returns the results, and the numbers of the sections that ran there.
    pub fn run_each_section(
        &self,
        arguments: &[&Tensor],
        run: SectionRun,
    ) -> Result<(Vec<Tensor<'static>>, BTreeSet<usize>), Error> {
        let mut runner = HostRunner::new(FlowState::new(self, None), Some(run));
        let results = runner.run(arguments)?;
        let on_the_host =
            runner.state.sections.kernels.iter().enumerate().filter(|(_, section)| section.route() == CallRoute::Host);
        Ok((
            results,
            on_the_host.map(|(number, _)| number).chain(runner.fallbacks.iter().map(|(number, _)| *number)).collect(),
        ))
    }

    /// Rounds up the entries of those `operands` that change from one iteration to the next.
    pub(super) fn coarsen_varying(&self, operands: &mut [OperandSummary], retained: Retained) {
        for (param, operand) in operands.iter_mut().enumerate().filter(|_| retained.in_loop.is_some()) {
            if operand.coordinate_width.is_some() && !self.function.attributes.invariant_params.contains(&param) {
                let steps = operand.entries.saturating_sub(1).checked_ilog(ENTRY_STEP).map_or(1, |steps| steps + 1);
                operand.entries = ENTRY_STEP.saturating_pow(steps).min(operand.points as u64);
            }
        }
    }
}

/// What one run of a flow keeps for its sections.
struct FlowState<'a> {
    kernel: &'a Kernel,
    sections: &'a Sections,
    prepared: Option<&'a StaticOperands>,
    /// One for each section.
    in_loops: Vec<LoopCache<LoopSetups>>,
}

impl<'a> FlowState<'a> {
    fn new(kernel: &'a Kernel, prepared: Option<&'a StaticOperands>) -> FlowState<'a> {
        let sections = kernel.sections.as_ref().expect("the kernel has sections");
        FlowState {
            kernel,
            sections,
            prepared,
            in_loops: sections.kernels.iter().map(|_| Default::default()).collect(),
        }
    }

    fn retained(&mut self, section: usize, entry: LoopEntry) -> Retained<'_> {
        let in_loop = self.in_loops[section].of(entry);
        let prepared = self
            .prepared
            .and_then(|statics| statics.sections.get(section))
            .filter(|statics| !statics.operands.is_empty());
        Retained { prepared, in_loop: (entry != LoopEntry::default()).then_some(in_loop) }
    }

    fn threads(&self) -> usize {
        self.kernel.machine().as_cpu().map_or_else(sparsec_runtime::system::host::cores, |cpu| cpu.threads as usize)
    }
}

fn filled<'v, V>(slots: &'v [Option<V>], call: &SectionCall) -> Vec<&'v V> {
    call.inputs.iter().map(|&slot| slots[slot].as_ref().expect("a flow fills each slot before it reads it")).collect()
}

/// Checks what a [`SectionRun`] has returned, since later sections read it unchecked.
fn checked_results(
    section: &Kernel,
    sizes: &[u64],
    results: Vec<Tensor<'static>>,
) -> Result<Vec<Tensor<'static>>, Error> {
    let declared = &section.signature().results;
    let fits = |(declared, result): (&Parameter, &Tensor)| {
        declared.check(result).is_ok() && declared.shape(sizes)[..] == *result.shape()
    };
    let all_fit = declared.len() == results.len() && declared.iter().zip(&results).all(fits);
    all_fit.then_some(results).ok_or_else(|| Error::arguments("a section's results do not have their declared types"))
}

/// Runs a flow whose tensors are in the host's memory.
struct HostRunner<'a, 'r, 't> {
    state: FlowState<'a>,
    run_elsewhere: Option<SectionRun<'r>>,
    /// A kernel for the host's CPU, for each section that `run_elsewhere` has refused.
    fallbacks: Vec<(usize, Kernel)>,
    iterations: u64,
    values: PhantomData<Tensor<'t>>,
}

impl<'a, 'r, 't> HostRunner<'a, 'r, 't> {
    fn new(state: FlowState<'a>, run_elsewhere: Option<SectionRun<'r>>) -> Self {
        HostRunner { state, run_elsewhere, fallbacks: Vec::new(), iterations: 0, values: PhantomData }
    }

    fn run(&mut self, arguments: &[&Tensor<'t>]) -> Result<Vec<Tensor<'static>>, Error> {
        let FlowState { kernel, sections, .. } = self.state;
        let sizes = kernel.check(arguments)?;
        let results = sections.flow.run(
            self,
            (kernel.signature(), &sizes),
            arguments.iter().map(|&argument| argument.clone()),
        )?;
        results.iter().map(|result| Ok(result.to_static()?)).collect()
    }
}

impl<'t> SectionRunner for HostRunner<'_, '_, 't> {
    type Value = Tensor<'t>;
    type Error = Error;

    fn call(
        &mut self,
        call: &SectionCall,
        sizes: &[u64],
        slots: &mut [Option<Tensor<'t>>],
        entry: LoopEntry,
    ) -> Result<(), Error> {
        let mut section = &self.state.sections.kernels[call.section];
        if let Some(run) = self.run_elsewhere.as_mut().filter(|_| section.route() != CallRoute::Host) {
            if self.fallbacks.iter().all(|(number, _)| *number != call.section) {
                let sized = Kernel {
                    explicit_sizes: sizes.iter().copied().enumerate().collect(),
                    ..section.with_same_settings(section.function.clone())?
                };
                match run(call.section, &sized, &filled(slots, call)) {
                    Err(refusal) if refusal.reason() == Reason::Unsupported => self
                        .fallbacks
                        .push((call.section, Kernel::new(section.function.clone(), &CompileSettings::default())?)),
                    results => {
                        let results = checked_results(section, sizes, results?)?;
                        call.outputs.iter().zip(results).for_each(|(&slot, result)| slots[slot] = Some(result));
                        return Ok(());
                    }
                }
            }
            section = &self.fallbacks.iter().find(|(number, _)| *number == call.section).expect("it has been added").1;
        }
        let retained = self.state.retained(call.section, entry);
        // SAFETY: generated code fills its destinations, and reads an `inout` only through its own. An error ends the
        // flow.
        unsafe {
            call_with_slots(call, (section.signature(), sizes), slots, |arguments, destinations, deliver| {
                if section.may_outgrow_operands() {
                    result_size::check(&section.function, section.signature(), sizes, arguments)?;
                }
                section.run_on_the_host(arguments, sizes, retained, Some(destinations), deliver)
            })
        }
    }

    fn download<'v>(&self, value: &'v Tensor<'t>) -> Result<Cow<'v, Tensor<'v>>, Error> {
        Ok(Cow::Borrowed(value))
    }

    fn upload(&self, tensor: Tensor<'static>) -> Result<Tensor<'t>, Error> {
        Ok(tensor)
    }

    fn threads(&self) -> usize {
        self.state.threads()
    }

    fn before_iteration(&mut self) -> Result<(), Error> {
        self.iterations += 1;
        if self.iterations > MAX_SIMULATED_ITERATIONS && self.state.kernel.simulator().is_some() {
            let message = format!(
                "the loops have run for more than a simulator's limit of {MAX_SIMULATED_ITERATIONS} iterations"
            );
            return Err(sparsec_runtime::Error::limit(message).into());
        }
        Ok(())
    }
}

/// Runs a flow whose tensors stay on a GPU. The host reads back only conditions, bounds, and what it must select from.
struct DeviceRunner<'a>(FlowState<'a>);

impl SectionRunner for DeviceRunner<'_> {
    type Value = DeviceTensor;
    type Error = Error;

    fn call(
        &mut self,
        call: &SectionCall,
        sizes: &[u64],
        slots: &mut [Option<DeviceTensor>],
        entry: LoopEntry,
    ) -> Result<(), Error> {
        let (kernel, section, arguments) = (self.0.kernel, &self.0.sections.kernels[call.section], filled(slots, call));
        let retained = self.0.retained(call.section, entry);
        let results = if section.route() == CallRoute::Host {
            let copies: Vec<Tensor> = arguments.iter().map(|argument| argument.download()).collect::<Result<_, _>>()?;
            let mut results = Vec::new();
            section
                .run_on_the_host(&Vec::from_iter(&copies), sizes, retained, None, &mut |result| results.push(result))?;
            results.iter().map(|result| kernel.upload(result)).collect::<Result<_, _>>()?
        } else {
            let mut results = section.launch(&arguments, sizes, retained, &[])?;
            results
                .iter_mut()
                .for_each(|result| arguments.iter().for_each(|argument| result.inherit_degrees(argument)));
            results
        };
        call.outputs.iter().zip(results).for_each(|(&slot, result)| slots[slot] = Some(result));
        Ok(())
    }

    fn download<'v>(&self, value: &'v DeviceTensor) -> Result<Cow<'v, Tensor<'v>>, Error> {
        Ok(Cow::Owned(value.download()?))
    }

    fn upload(&self, tensor: Tensor<'static>) -> Result<DeviceTensor, Error> {
        self.0.kernel.upload(&tensor)
    }

    fn threads(&self) -> usize {
        self.0.threads()
    }
}
