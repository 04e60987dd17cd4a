//! A kernel that has loops, recurrences or selections. It holds a kernel for each of its sections, and a flow that says
//! in what order to call them.
//!
//! A section that the target cannot run, such as a recurrence on a GPU, runs on the host's CPU.

use sparsec_dialects::{Dim, Function};
use sparsec_runtime::Tensor;
use sparsec_runtime::exec::flow::{Flow, SectionCall};

use super::{CallRoute, CompileSettings, Kernel};
use crate::backend::Backend;
use crate::interop::mlir;
use crate::tensor::Program;
use crate::{DEFAULT_DENSITY, Error, ExpectedCall, Key, OperandSummary, Parameter};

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

    /// Describes the calls of the sections, in a call of `kernel` with these `sizes` and `operands`. A sparse tensor
    /// that the kernel computes is taken to be as dense as an argument of its shape.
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
}
