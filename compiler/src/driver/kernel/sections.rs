//! A kernel that has loops, recurrences or selections. It holds a kernel for each of its sections, and a flow that says
//! in what order to call them. This file has a [`SectionRunner`] for each kind of target.
//!
//! A section that the target cannot run, such as a recurrence on a GPU, runs on the host's CPU.

use std::borrow::Cow;
use std::collections::BTreeSet;

use sparsec_dialects::{Dim, Function, Reason};
use sparsec_runtime::Tensor;
use sparsec_runtime::exec::flow::{Flow, LoopEntry, SectionCall, SectionRunner, call_with_slots};
use sparsec_runtime::gpu::DeviceTensor;

use super::{CallRoute, CompileSettings, Kernel};
use crate::backend::Backend;
use crate::driver::statics::{LoopSetups, Retained, StaticOperands};
use crate::interop::mlir;
use crate::tensor::{Program, result_size};
use crate::{DEFAULT_DENSITY, Error, ExpectedCall, Key, OperandSummary, Parameter};

/// The most iterations of all loops in one call on a simulator, where each takes far longer than on hardware.
pub const MAX_SIMULATED_ITERATIONS: u64 = 1000;

/// The entries of a tensor that a loop changes are rounded up to a power of this, so that it meets few plans.
const ENTRY_STEP: u64 = 16;

/// Runs one section, given its number, a kernel for it with every size fixed, and its arguments.
pub type SectionRun<'a> = &'a mut dyn FnMut(usize, &Kernel, &[&Tensor]) -> Result<Vec<Tensor<'static>>, Error>;

pub(crate) struct Sections {
    pub flow: Flow,
    pub kernels: Vec<Kernel>,
    /// Whether the kernel's target is not the host's CPU.
    is_offloaded: bool,
}

impl Sections {
    pub fn new(flow: Flow, functions: Vec<Function>, settings: &CompileSettings) -> Result<Sections, Error> {
        if settings.schedule.as_ref().is_some_and(|schedule| !schedule.outlines.is_empty() && !schedule.is_optional) {
            return Err(Error::Unsupported(
                "a kernel with a loop or a scan takes a schedule only if it is `optional`".into(),
            ));
        }
        let settings = CompileSettings { sizes: Vec::new(), ..settings.clone() };
        let compiles_for_each_call = settings.simulator.is_some() || settings.backend == Some(Backend::Mlir);
        let is_offloaded = compiles_for_each_call || settings.backend.is_some_and(|backend| backend.device().is_some());
        let kernel = |mut function: Function| {
            if compiles_for_each_call {
                function.attributes.invariant_params.clear();
            }
            if is_offloaded && Program::read(&function)?.has_a_recurrence() {
                return Kernel::new(
                    function,
                    &CompileSettings { threads: settings.threads, ..CompileSettings::default() },
                );
            }
            match Kernel::new(function.clone(), &settings) {
                // The library has a routine for few sections, and generated code runs the others.
                Err(_) if settings.backend == Some(Backend::Cusparse) => {
                    Kernel::new(function, &CompileSettings { backend: Some(Backend::Cuda), ..settings.clone() })
                }
                outcome => outcome,
            }
        };
        Ok(Sections { flow, kernels: functions.into_iter().map(kernel).collect::<Result<_, _>>()?, is_offloaded })
    }

    pub fn map(&self, map: impl Fn(&Kernel) -> Result<Kernel, Error>) -> Result<Sections, Error> {
        Ok(Sections {
            flow: self.flow.clone(),
            kernels: self.kernels.iter().map(map).collect::<Result<_, _>>()?,
            ..*self
        })
    }

    /// Each section with its call.
    pub fn calls(&self) -> impl Iterator<Item = (&Kernel, &SectionCall)> {
        self.kernels.iter().zip(self.flow.calls())
    }

    pub fn gathered_dimensions(&self, param: usize) -> Vec<Dim> {
        let of_section = |(section, call): (&Kernel, &SectionCall)| {
            call.inputs.iter().position(|&slot| slot == param).map(|position| section.gathered_dimensions(position))
        };
        self.calls().filter_map(of_section).flatten().collect()
    }

    /// Describes the calls of the sections, in a call of `kernel` with these `sizes` and `operands`. A sparse tensor that
    /// the kernel computes is taken to be as dense as an argument of its shape.
    pub fn expected_calls<'t>(
        &self,
        kernel: &Kernel,
        sizes: &[u64],
        operands: &[OperandSummary],
        known_tensor: &dyn Fn(usize) -> Option<&'t Tensor<'t>>,
    ) -> Result<Vec<ExpectedCall>, Error> {
        let (params, computed_size) =
            (&kernel.signature().params, sizes.iter().max().map_or(1, |largest| largest.isqrt() + 1));
        let expected = |(section, call): (&Kernel, &SectionCall)| {
            let sizes = Vec::from_iter(
                call.dimensions.iter().map(|&dimension| sizes.get(dimension).copied().unwrap_or(computed_size)),
            );
            let summary = |(param, &slot): (&Parameter, &usize)| {
                let is_alike =
                    |(other, _): &(&Parameter, _)| other.ty.shape == param.ty.shape && !other.ty.encoding.is_dense();
                let alike = params.iter().zip(operands).find(is_alike);
                let density =
                    alike.map_or(DEFAULT_DENSITY, |(_, operand)| operand.entries as f64 / operand.points.max(1.0));
                operands
                    .get(slot)
                    .copied()
                    .unwrap_or_else(|| OperandSummary::with_density(&param.ty, &param.shape(&sizes), density))
            };
            let summaries = section.signature().params.iter().zip(&call.inputs).map(summary).collect();
            let known: &dyn Fn(usize) -> _ =
                &|param| Some(call.inputs[param]).filter(|&slot| slot < params.len()).and_then(known_tensor);
            section.expected_call(sizes, summaries, known)
        };
        self.calls().map(expected).collect()
    }

    /// The flow, and then what `plan` says of each section.
    pub fn explain(&self, mut plan: impl FnMut(usize, &Kernel) -> Result<String, Error>) -> Result<String, Error> {
        let flow: String = self.flow.to_string().lines().map(|line| format!("  {line}\n")).collect();
        let mut text = format!("{}\n{flow}", if self.is_offloaded { "the host drives these steps" } else { "steps" });
        for (number, section) in self.kernels.iter().enumerate() {
            let place = if self.is_offloaded && section.route() == CallRoute::Host { ", on the host" } else { "" };
            text += &format!("\nsection {number}{place}\n{}", plan(number, section)?);
        }
        Ok(text)
    }

    pub fn to_mlir(&self, kernel: &Kernel) -> Result<String, Error> {
        let declared = |part: &Kernel| {
            let in_part = |&(dimension, size): &(usize, u64)| {
                let name = &kernel.signature().dimensions[dimension];
                Some((part.signature().dimensions.iter().position(|other| other == name)?, size))
            };
            let sizes = Vec::from_iter(kernel.explicit_sizes.iter().filter_map(in_part));
            Key::declared(part.signature(), &sizes).specialize(&part.function, part.signature())
        };
        let sections: Vec<Function> = self.kernels.iter().map(declared).collect::<Result<_, _>>()?;
        Ok(mlir::export_flow(&declared(kernel)?, &self.flow, &sections)?)
    }

    pub fn run_on_the_host(
        &self,
        kernel: &Kernel,
        arguments: &[&Tensor],
        prepared: Option<&StaticOperands>,
    ) -> Result<Vec<Tensor<'static>>, Error> {
        let mut runner = HostRunner {
            state: FlowState::new(kernel, prepared),
            run_elsewhere: None,
            fallbacks: Vec::new(),
            iterations: 0,
            values: std::marker::PhantomData,
        };
        runner.run(arguments)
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
        let mut runner = HostRunner {
            state: FlowState::new(self, None),
            run_elsewhere: Some(run),
            fallbacks: Vec::new(),
            iterations: 0,
            values: std::marker::PhantomData,
        };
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
    /// For each section, the run of its loop that it was last called in, and what it has computed for that.
    in_loops: Vec<(LoopEntry, LoopSetups)>,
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
        let in_loop = &mut self.in_loops[section];
        if in_loop.0 != entry {
            *in_loop = (entry, LoopSetups::default());
        }
        let prepared = self
            .prepared
            .and_then(|statics| statics.sections.get(section))
            .filter(|statics| !statics.operands.is_empty());
        Retained { prepared, in_loop: (entry != LoopEntry::default()).then_some(&in_loop.1) }
    }

    fn threads(&self) -> usize {
        self.kernel.machine().as_cpu().map_or_else(sparsec_runtime::system::host::cores, |cpu| cpu.threads as usize)
    }
}

fn filled<'v, V>(slots: &'v [Option<V>], call: &SectionCall) -> Vec<&'v V> {
    call.inputs.iter().map(|&slot| slots[slot].as_ref().expect("a flow fills each slot before it reads it")).collect()
}

/// Runs a flow whose tensors are in the host's memory.
struct HostRunner<'a, 'r, 't> {
    state: FlowState<'a>,
    run_elsewhere: Option<SectionRun<'r>>,
    /// A kernel for the host's CPU, for each section that `run_elsewhere` has refused.
    fallbacks: Vec<(usize, Kernel)>,
    iterations: u64,
    values: std::marker::PhantomData<Tensor<'t>>,
}

impl<'t> HostRunner<'_, '_, 't> {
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
                        call.outputs.iter().zip(results?).for_each(|(&slot, result)| slots[slot] = Some(result));
                        return Ok(());
                    }
                }
            }
            section = &self.fallbacks.iter().find(|(number, _)| *number == call.section).expect("it has been added").1;
        }
        let retained = self.state.retained(call.section, entry);
        call_with_slots(call, (section.signature(), sizes), slots, |arguments, destinations, deliver| {
            if section.may_outgrow_operands() {
                result_size::check(&section.function, section.signature(), sizes, arguments)?;
            }
            section.run_on_the_host(arguments, sizes, retained, Some(destinations), deliver)
        })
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
