//! Chooses the *packing* of a `static` operand: the format that it is converted to once, because the kernel runs faster
//! on it. The runtime *inspects* the operand's pattern and lists the packings that suit it, such as blocks or
//! diagonals. This file plans the kernel for each, and takes the cheapest.

use sparsec_runtime::analysis::repack::Inspection;
use sparsec_runtime::exec::call::UNKNOWN_SIZE;
use sparsec_runtime::tensor::degrees::Degrees;

use crate::driver::key::{DegreeClasses, EvenlySpread, StaticWork};
use crate::planner::Optimisation;
use crate::{DEFAULT_SIZE, Error, Kernel, Key, OperandSummary, Parameter};

/// A packing is used only if its estimated cost is below this fraction of the cost without it. The margin is there
/// because estimates are rough.
const MAX_COST_RATIO: f64 = 0.97;

/// A description of the calls to plan for, when explaining a kernel or compiling it ahead of time.
pub struct ExpectedCall {
    pub key: Key,
    pub sizes: Vec<u64>,
    /// Each operand as the caller passes it.
    pub as_given: Vec<OperandSummary>,
    /// Each operand as the code reads it, after any repacking.
    pub as_read: Vec<OperandSummary>,
    /// The same for each section, if the kernel has sections.
    pub sections: Vec<ExpectedCall>,
}

impl Kernel {
    /// Describes prepared calls with these sizes and operands. `known_tensor` returns the argument for a parameter
    /// index, if its data is available. Only such an argument can be repacked.
    pub fn expected_call<'t>(
        &self,
        sizes: Vec<u64>,
        operands: Vec<OperandSummary>,
        known_tensor: impl Fn(usize) -> Option<&'t sparsec_runtime::Tensor<'t>>,
    ) -> Result<ExpectedCall, Error> {
        let sizes =
            Vec::from_iter(sizes.into_iter().map(|size| if size == UNKNOWN_SIZE { DEFAULT_SIZE } else { size }));
        let sections =
            self.sections.as_ref().map(|sections| sections.expected_calls(self, &sizes, &operands, &known_tensor));
        let mut read = operands.clone();
        for &param_index in &self.signature().statics {
            if let Some(inspection) =
                known_tensor(param_index).map(|tensor| self.inspect(tensor)).transpose()?.flatten()
            {
                read[param_index] = self.cheapest_packing(param_index, &inspection, &sizes, &read)?;
            }
        }
        let spread_evenly = |(param, operand): (&Parameter, &OperandSummary)| EvenlySpread {
            entries: operand.entries,
            shape: param.shape(&sizes),
        };
        let evenly_spread = Vec::from_iter(self.signature().params.iter().zip(&operands).map(spread_evenly));
        let degrees = self.degree_classes(&sizes, |param| {
            known_tensor(param).map_or(&evenly_spread[param] as &dyn Degrees, |tensor| tensor)
        });
        Ok(ExpectedCall {
            key: self.key(&sizes, &read, degrees, StaticWork::InSetup),
            sizes,
            as_given: operands,
            as_read: read,
            sections: sections.transpose()?.unwrap_or_default(),
        })
    }

    /// Finds the packings that suit `tensor`. Returns `None` if there are none, or if this kernel may not repack its
    /// operands.
    pub fn inspect(&self, tensor: &sparsec_runtime::Tensor) -> Result<Option<Inspection>, Error> {
        // A sparse result might share the operand's index arrays, and the packing would then change what the result
        // stores.
        let are_all_dense = self.signature().results.iter().all(|result| result.ty.encoding.is_dense());
        let inspection = (are_all_dense
            && self.sections.is_none()
            && !self.has_a_recurrence()
            && self.machine().as_cpu().is_some()
            && self.guidance.allows(Optimisation::Inspection))
        .then(|| Inspection::of(tensor));
        Ok(inspection.transpose()?.flatten().filter(|inspection| !inspection.packings().is_empty()))
    }

    /// How many cycles a call with these `arguments` should save by having the `static` ones prepared.
    pub fn static_saving(&self, arguments: &[&sparsec_runtime::Tensor]) -> Result<f64, Error> {
        // How often a loop runs is unknown, so it is taken to repay any preparation.
        if self.sections.is_some() {
            return Ok(f64::INFINITY);
        }
        let ExpectedCall { sizes, as_given, as_read, .. } = &self.call_with(arguments)?;
        Ok(self.estimated_cycles(sizes, as_given, StaticWork::InEachCall)?
            - self.estimated_cycles(sizes, as_read, StaticWork::InSetup)?)
    }

    /// The same kernel with no parameter `static`.
    pub fn without_static(&self) -> Result<Kernel, Error> {
        let mut function = self.function.clone();
        function.attributes.static_params.clear();
        Ok(Kernel {
            sections: self.sections.as_ref().map(|sections| sections.map(Kernel::without_static)).transpose()?,
            guidance: self.guidance.clone(),
            schedule: self.schedule.clone(),
            ..self.with_same_settings(function)?
        })
    }

    /// The planner's estimate for a call with these sizes and operands.
    fn estimated_cycles(
        &self,
        sizes: &[u64],
        operands: &[OperandSummary],
        static_work: StaticWork,
    ) -> Result<f64, Error> {
        let key = self.key(sizes, operands, DegreeClasses::default(), static_work);
        Ok(self.pipeline.plan(self.specialize_with(&key, &self.schedule_without_loops())?)?.cycles)
    }

    /// Returns the summary of the operand at `param_index` in the packing that gives the cheapest plan. If no packing
    /// pays, returns its summary unchanged.
    pub(crate) fn cheapest_packing(
        &self,
        param_index: usize,
        inspection: &Inspection,
        sizes: &[u64],
        operands: &[OperandSummary],
    ) -> Result<OperandSummary, Error> {
        let (unpacked, mut operands) = (operands[param_index], operands.to_vec());
        let mut cycles = |operand| {
            operands[param_index] = operand;
            self.estimated_cycles(sizes, &operands, StaticWork::InSetup)
        };
        let mut best = (MAX_COST_RATIO * cycles(unpacked)?, unpacked);
        for (packing, entries, encoding) in inspection.packings() {
            let (position_width, coordinate_width) = (encoding.position_width, encoding.coordinate_width);
            let packed =
                OperandSummary { entries, position_width, coordinate_width, packing: Some(packing), ..unpacked };
            best = std::cmp::min_by(best, (cycles(packed)?, packed), |a, b| a.0.total_cmp(&b.0));
        }
        Ok(best.1)
    }
}
