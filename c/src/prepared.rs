//! Implements an object's `NAME_prepare`: copies the `static` operands, and does the work that depends only on them, so
//! that calls need not repeat it.

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::OnceLock;

use sparsec_dialects::Scalar;
use sparsec_runtime::Tensor;
use sparsec_runtime::analysis::repack::{Inspection, Repacked};
use sparsec_runtime::exec::call::{self, DimensionSizes};
use sparsec_runtime::exec::object::{ExportedArgument, ObjectPlan, PackedOperand, Status};

use crate::Handle;
use crate::error::{Result, StatusError};
use crate::kernel::LoadedKernel;
use crate::plans::{ArgumentTensors, LoadedPlans, PreparedForPlans};
use crate::tensors::address_range;

pub struct PreparedOperands {
    kernel: &'static LoadedKernel,
    /// A copy of each `static` operand, with the index of its parameter.
    statics: Vec<(usize, Tensor<'static>)>,
    /// What is prepared for each of [`LoadedKernel::parts`].
    pub parts: Vec<PreparedPart>,
}

pub struct PreparedPart {
    kernel: &'static LoadedKernel,
    part: &'static LoadedPlans,
    /// The operands that this part reads, each with the index of its parameter here.
    statics: Vec<(usize, Tensor<'static>)>,
    /// The size of each dimension of the kernel. It is 0 for a dimension that no `static` operand has, which no setup
    /// reads.
    sizes: Vec<u64>,
    /// What is prepared for each plan of the manifest. `None` if these operands rule the plan out.
    plans: Vec<Option<PreparedPlan>>,
}

struct PreparedPlan {
    /// The operands that the plan reads in another layout, each with the index of its parameter.
    packed: Vec<(usize, Repacked)>,
    /// The arguments that the plan takes after the kernel's parameters. They are computed when first needed, since most
    /// programs only ever use one plan. A failed range check is cached too, so that the setup is not run again.
    extra_arguments: OnceLock<sparsec_runtime::Result<Vec<Tensor<'static>>>>,
}

/// # Safety
///
/// The words must be arguments that follow the object's C header.
pub unsafe fn prepare(
    kernel: &'static LoadedKernel,
    words: impl Iterator<Item = (ExportedArgument, u64)>,
) -> Result<()> {
    let signature = &kernel.manifest.signature;
    let (mut sizes, mut statics, mut handle_address) = (DimensionSizes::new(signature, &[]), Vec::new(), 0);
    for (argument, word) in words {
        let ExportedArgument::Param(param) = argument else {
            handle_address = address_range(word, 1, Scalar::U64, "the pointer for the prepared kernel")?.start;
            continue;
        };
        let passed = kernel.params[param].at(word)?;
        // SAFETY: the caller guarantees that the word points to the parameter's struct.
        let shape = unsafe { passed.shape() }?;
        sizes.bind(&signature.params[param], &shape)?;
        // SAFETY: the caller guarantees that the struct's arrays follow the header.
        statics.push((param, unsafe { passed.read(&shape) }?.to_static()?));
    }
    let calls = kernel.manifest.flow.as_ref().map(|flow| flow.calls());
    let prepare_part = |(number, part): (usize, &'static LoadedPlans)| {
        let operand = |&param: &usize| {
            let slot = calls.as_ref().map_or(param, |calls| calls[number].inputs[param]);
            statics.iter().find(|(whole, _)| *whole == slot).map(|(_, tensor)| (param, tensor.clone()))
        };
        PreparedPart::new(kernel, part, part.signature.statics.iter().filter_map(operand).collect())
    };
    let parts = kernel.parts.iter().enumerate().map(prepare_part).collect::<Result<_>>()?;
    let prepared = PreparedOperands { kernel, statics, parts };
    // SAFETY: the caller passed this address to receive the handle, and it is aligned and not null.
    unsafe { with_exposed_provenance_mut::<u64>(handle_address).write(Handle::Prepared(prepared).into_word()) };
    Ok(())
}

impl PreparedPlan {
    /// Repacks the operands as `plan` reads them. Returns `None` if an operand's pattern does not allow that packing.
    fn new(plan: &ObjectPlan, statics: &[(usize, Tensor)]) -> Result<Option<PreparedPlan>> {
        let mut packed = Vec::new();
        for (param, tensor) in statics {
            let Some(wanted) = plan.packed.iter().find(|operand| operand.param() == *param) else { continue };
            let Some(inspection) = Inspection::of(tensor)? else { return Ok(None) };
            let matching = inspection.packings().into_iter().find(|(packing, _, encoding)| {
                PackedOperand::new(*param, *packing, [encoding.position_width, encoding.coordinate_width]) == *wanted
            });
            let Some((packing, ..)) = matching else { return Ok(None) };
            packed.push((*param, inspection.repack(packing)?));
        }
        Ok(Some(PreparedPlan { packed, extra_arguments: OnceLock::new() }))
    }
}

impl PreparedOperands {
    /// The prepared kernel behind a handle. It is an error if the handle was not prepared for `kernel`.
    ///
    /// # Safety
    ///
    /// `address` must be null, or a handle from this library that is not released during `'a`.
    pub unsafe fn at<'a>(address: u64, kernel: &LoadedKernel) -> Result<&'a PreparedOperands> {
        let start = address_range(address, 1, Scalar::U64, "the prepared kernel")?.start;
        // SAFETY: `Handle::into_word` made the address, and the caller guarantees that it is still live.
        match unsafe { &*with_exposed_provenance::<Handle>(start) } {
            Handle::Prepared(prepared) if std::ptr::eq(prepared.kernel, kernel) => Ok(prepared),
            _ => {
                let message = format!("the first argument did not come from `{}_prepare`", kernel.manifest.symbol);
                Err(StatusError::new(Status::BadArgument, message))
            }
        }
    }

    pub fn statics(&self) -> impl Iterator<Item = (usize, &Tensor<'_>)> {
        self.statics.iter().map(|(param, tensor)| (*param, tensor))
    }
}

impl PreparedPart {
    fn new(
        kernel: &'static LoadedKernel,
        part: &'static LoadedPlans,
        statics: Vec<(usize, Tensor<'static>)>,
    ) -> Result<PreparedPart> {
        let (signature, mut sizes) = (&part.signature, DimensionSizes::new(&part.signature, &[]));
        statics.iter().try_for_each(|(param, tensor)| sizes.bind(&signature.params[*param], tensor.shape()))?;
        let is_possible = |plan: &ObjectPlan| {
            plan.sizes.iter().all(|&(dimension, size)| sizes.get(dimension).is_none_or(|known| known == size))
        };
        let prepare_plan =
            |plan: &ObjectPlan| if is_possible(plan) { PreparedPlan::new(plan, &statics) } else { Ok(None) };
        let plans = part.plans.iter().map(prepare_plan).collect::<Result<Vec<_>>>()?;
        let known_sizes =
            Vec::from_iter((0..signature.dimensions.len()).map(|dimension| sizes.get(dimension).unwrap_or(0)));
        let is_modest = |plan: &ObjectPlan| {
            plan.is_within_size_limits(&known_sizes, statics.iter().map(|(_, tensor)| -> &Tensor { tensor }))
        };
        // Run the setup of the plan that calls will most likely use. A plan for an empty dimension is unlikely, unless
        // the `static` operands show that it is empty.
        let is_likely =
            |plan: &ObjectPlan| plan.sizes.iter().all(|&(dimension, size)| size > 0 || sizes.get(dimension).is_some());
        let is_suitable = |(plan, prepared): (&ObjectPlan, &Option<PreparedPlan>)| {
            prepared.is_some() && is_modest(plan) && is_likely(plan)
        };
        let likely_plan = part.plans.iter().zip(&plans).position(is_suitable);
        let (likely_plan, prepared) = (
            likely_plan.expect("the last plan has no conditions"),
            PreparedPart { kernel, part, statics, sizes: known_sizes, plans },
        );
        // A section's setup may gather by indices that an earlier section checks, so it waits for the first call.
        if kernel.manifest.flow.is_some() {
            return Ok(prepared);
        }
        // A setup may check indices against a compiled-in size that no call will have. So its error is reported now
        // only if the `static` operands confirm every such size.
        let are_sizes_known =
            part.plans[likely_plan].sizes.iter().all(|&(dimension, _)| sizes.get(dimension).is_some());
        let outcome = prepared.extra_arguments(likely_plan);
        outcome
            .as_ref()
            .err()
            .filter(|_| are_sizes_known && !ObjectPlan::failed_range_check(&outcome))
            .cloned()
            .map_or(Ok(()), Err)?;
        Ok(prepared)
    }

    /// The repacked operands that a plan reads in place of the originals, each with the index of its parameter.
    fn packed(&self, plan: usize) -> impl Iterator<Item = (usize, &Tensor<'_>)> {
        self.plans[plan]
            .iter()
            .flat_map(|prepared| &prepared.packed)
            .map(|(param, repacked)| (*param, &repacked.tensor))
    }

    /// The arguments that a plan takes after the kernel's parameters: the permutation of each operand whose rows were
    /// sorted, and then the results of the plan's setup. The plan must be allowed.
    fn extra_arguments(&self, plan: usize) -> sparsec_runtime::Result<&[Tensor<'static>]> {
        let PreparedPlan { packed, extra_arguments } = self.plans[plan].as_ref().expect("the plan is allowed");
        if let Some(cached) = extra_arguments.get() {
            return cached.as_deref().map_err(Clone::clone);
        }
        let [_, code, _] = self.part.code(plan);
        let setup = self.part.plans[plan]
            .setup
            .as_ref()
            .zip(code.as_ref())
            .map(|(setup, code)| (code, &setup.layout, &setup.signature));
        let as_read = |(param, original)| {
            self.packed(plan)
                .find(|&(packed_param, _)| packed_param == param)
                .map_or(original, |(_, repacked)| repacked)
        };
        let (statics, row_orders) = (
            self.statics.iter().map(|(param, tensor)| (*param, tensor)).map(as_read),
            packed.iter().filter_map(|(_, repacked)| repacked.rows.as_ref()),
        );
        // SAFETY: these are the `static` operands, in the packings and with the sizes that the plan is for.
        let extra = unsafe {
            call::extra_arguments(
                setup,
                (&self.part.signature, &self.sizes),
                self.kernel.threads(),
                statics,
                row_orders,
            )
        };
        // Any other error, such as a lack of memory, is not cached, so a later call tries again.
        let cacheable = if ObjectPlan::failed_range_check(&extra) { extra } else { Ok(extra?) };
        extra_arguments.get_or_init(|| cacheable).as_deref().map_err(Clone::clone)
    }
}

impl PreparedForPlans for PreparedPart {
    fn allows(&self, plan: usize) -> bool {
        self.plans[plan].is_some()
    }

    fn complete<'a>(&'a self, plan: usize, arguments: &mut ArgumentTensors<'a>) -> sparsec_runtime::Result<()> {
        self.packed(plan).for_each(|(param, tensor)| arguments[param] = tensor);
        self.extra_arguments(plan).map(|extra| arguments.extend(extra.iter().map(|tensor| -> &Tensor { tensor })))
    }
}
