//! `NAME_prepare`: keeps the `static` operands, and does the work that depends on them alone.

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::OnceLock;

use sparsec_dialects::Scalar;
use sparsec_runtime::Tensor;
use sparsec_runtime::analysis::repack::{Inspection, Repacked};
use sparsec_runtime::exec::call::{self, Sizes};
use sparsec_runtime::exec::object::{Argument, ObjectPlan, Packed, Status};

use crate::Owned;
use crate::failure::{Failure, Result};
use crate::kernel::Kernel;
use crate::tensors::extent;

pub struct Prepared {
    kernel: &'static Kernel,
    /// With the numbers of their parameters.
    statics: Vec<(usize, Tensor<'static>)>,
    /// Of each dimension that they have, which is all that a setup takes. The others are 0.
    sizes: Vec<u64>,
    /// `None` for a plan that these operands rule out.
    plans: Vec<Option<ForPlan>>,
}

struct ForPlan {
    packed: Vec<(usize, Repacked)>,
    /// Made when first needed, since most programs only ever meet one plan. A setup that refutes its plan is not run
    /// again.
    more_arguments: OnceLock<sparsec_runtime::Result<Vec<Tensor<'static>>>>,
}

/// # Safety
///
/// The words must keep to the header.
pub unsafe fn prepare(kernel: &'static Kernel, words: impl Iterator<Item = (Argument, u64)>) -> Result<()> {
    let signature = &kernel.manifest.signature;
    let (mut sizes, mut statics, mut place) = (Sizes::new(signature, &[]), Vec::new(), 0);
    for (argument, word) in words {
        let Argument::Param(param) = argument else {
            place = extent(word, 1, Scalar::U64, "the pointer for the prepared kernel")?.start;
            continue;
        };
        let passed = kernel.params[param].at(word)?;
        // SAFETY: passed on from the caller.
        let shape = unsafe { passed.shape() }?;
        sizes.bind(&signature.params[param], &shape)?;
        // SAFETY: likewise.
        statics.push((param, unsafe { passed.read(&shape) }?.to_static()?));
    }
    let is_possible =
        |plan: &ObjectPlan| plan.sizes.iter().all(|&(own, size)| sizes.get(own).is_none_or(|own| own == size));
    let for_plan = |plan: &ObjectPlan| if is_possible(plan) { ForPlan::new(plan, &statics) } else { Ok(None) };
    let plans = kernel.manifest.plans.iter().map(for_plan).collect::<Result<Vec<_>>>()?;
    let known = Vec::from_iter((0..signature.dimensions.len()).map(|number| sizes.get(number).unwrap_or(0)));
    let is_modest = |plan: &ObjectPlan| plan.is_modest(&known, statics.iter().map(|own| -> &Tensor { &own.1 }));
    let is_likely =
        |plan: &ObjectPlan| plan.sizes.iter().all(|&(number, size)| size > 0 || sizes.get(number).is_some());
    let suits = |(plan, own): (&ObjectPlan, &Option<ForPlan>)| own.is_some() && is_modest(plan) && is_likely(plan);
    let first = kernel.manifest.plans.iter().zip(&plans).position(suits);
    let (first, prepared) =
        (first.expect("the last has no conditions"), Prepared { kernel, statics, sizes: known, plans });
    // A setup may check indices against a size that is compiled in, and that no call will have.
    let is_certain = kernel.manifest.plans[first].sizes.iter().all(|&(number, _)| sizes.get(number).is_some());
    let outcome = prepared.more_arguments(first);
    outcome
        .as_ref()
        .err()
        .filter(|_| is_certain && !ObjectPlan::is_refuted_by(&outcome))
        .cloned()
        .map_or(Ok(()), Err)?;
    // SAFETY: the caller gives this place for a pointer.
    unsafe { with_exposed_provenance_mut::<u64>(place).write(Owned::Prepared(prepared).into_word()) };
    Ok(())
}

impl ForPlan {
    /// `None` where an operand does not allow the packing that `plan` reads.
    fn new(plan: &ObjectPlan, statics: &[(usize, Tensor)]) -> Result<Option<ForPlan>> {
        let mut packed = Vec::new();
        for (param, tensor) in statics {
            let Some(wanted) = plan.packed.iter().find(|own| own.param() == *param) else { continue };
            let Some(found) = Inspection::of(tensor)? else { return Ok(None) };
            let offer = found.packings().into_iter().find(|(packing, _, encoding)| {
                Packed::new(*param, *packing, [encoding.position_width, encoding.coordinate_width]) == *wanted
            });
            let Some((packing, ..)) = offer else { return Ok(None) };
            packed.push((*param, found.repack(packing)?));
        }
        Ok(Some(ForPlan { packed, more_arguments: OnceLock::new() }))
    }
}

impl Prepared {
    /// # Safety
    ///
    /// `address` must be null, or have come from this library and not be released during `'a`.
    pub unsafe fn at<'a>(address: u64, kernel: &Kernel) -> Result<&'a Prepared> {
        let start = extent(address, 1, Scalar::U64, "the prepared kernel")?.start;
        // SAFETY: `Owned::into_word` made it.
        match unsafe { &*with_exposed_provenance::<Owned>(start) } {
            Owned::Prepared(prepared) if std::ptr::eq(prepared.kernel, kernel) => Ok(prepared),
            _ => {
                let message = format!("the first argument did not come from `{}_prepare`", kernel.manifest.symbol);
                Err(Failure::new(Status::BadArgument, message))
            }
        }
    }

    pub fn statics(&self) -> impl Iterator<Item = (usize, &Tensor<'_>)> {
        self.statics.iter().map(|(param, tensor)| (*param, tensor))
    }

    pub fn allows(&self, plan: usize) -> bool {
        self.plans[plan].is_some()
    }

    /// The operands that a plan reads in place of the originals.
    pub fn packed(&self, plan: usize) -> impl Iterator<Item = (usize, &Tensor<'_>)> {
        self.plans[plan].iter().flat_map(|own| &own.packed).map(|(param, repacked)| (*param, &repacked.tensor))
    }

    /// What an allowed plan takes after the kernel's parameters: the orders of sorted rows, and what its setup makes.
    pub fn more_arguments(&self, plan: usize) -> sparsec_runtime::Result<&[Tensor<'static>]> {
        let ForPlan { packed, more_arguments } = self.plans[plan].as_ref().expect("the plan is allowed");
        if let Some(kept) = more_arguments.get() {
            return kept.as_deref().map_err(Clone::clone);
        }
        let (manifest, code) = (&self.kernel.manifest, self.kernel.code(plan).1);
        let setup = manifest.plans[plan]
            .setup
            .as_ref()
            .zip(code.as_ref())
            .map(|(own, code)| (code, &own.layout, &own.signature));
        let as_read = |(param, own)| self.packed(plan).find(|packed| packed.0 == param).map_or(own, |packed| packed.1);
        let (statics, orders) = (self.statics().map(as_read), packed.iter().filter_map(|own| own.1.rows.as_ref()));
        // SAFETY: these are the `static` operands, in the packings and with the sizes that the plan is for.
        let more = unsafe {
            call::more_arguments(setup, (&manifest.signature, &self.sizes), self.kernel.threads(), statics, orders)
        };
        let lasting = if ObjectPlan::is_refuted_by(&more) { more } else { Ok(more?) };
        more_arguments.get_or_init(|| lasting).as_deref().map_err(Clone::clone)
    }
}
