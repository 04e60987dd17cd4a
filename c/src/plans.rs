//! The plans that an object file holds for a kernel, or for one section of it, and the choice among them in each call.

use std::sync::Arc;

use smallvec::SmallVec;
use sparsec_runtime::exec::call::{self, Destination, KernelSignature, MachineCode};
use sparsec_runtime::exec::object::{ObjectLoopSetup, ObjectPlan, ObjectSection};
use sparsec_runtime::{EntryPoint, Result, Tensor};

pub struct LoadedPlans {
    pub signature: KernelSignature,
    pub plans: Vec<ObjectPlan>,
    /// For each plan, the addresses of its code, and of its setup and its loop's setup if it has them.
    entries: Vec<[Option<EntryPoint>; 3]>,
    messages: Arc<[Arc<str>]>,
}

/// The results of each plan's loop setup, in one run of the loop around a section.
pub type HoistedTensors = Vec<(usize, Vec<Tensor<'static>>)>;

/// What a plan needs of the `static` operands, which `NAME_prepare` has kept.
pub trait PreparedForPlans {
    /// Whether the plan at this index can run with these operands.
    fn allows(&self, plan: usize) -> bool;

    /// Puts the repacked operands that a plan reads in their places among `arguments`, and appends its extra arguments.
    fn complete<'a>(&'a self, plan: usize, arguments: &mut ArgumentTensors<'a>) -> Result<()>;
}

pub type ArgumentTensors<'a> = SmallVec<[&'a Tensor<'a>; 16]>;

impl LoadedPlans {
    /// `next_entry` returns the address of each function in turn.
    pub fn new(
        ObjectSection { signature, plans }: ObjectSection,
        messages: Arc<[Arc<str>]>,
        mut next_entry: impl FnMut() -> EntryPoint,
    ) -> LoadedPlans {
        let entries = |plan: &ObjectPlan| {
            [true, plan.setup.is_some(), plan.loop_setup.is_some()].map(|is_there| is_there.then(&mut next_entry))
        };
        LoadedPlans { signature, entries: plans.iter().map(entries).collect(), plans, messages }
    }

    /// The code of a plan, of its setup, and of its loop's setup.
    pub fn code(&self, plan: usize) -> [Option<MachineCode<'_>>; 3] {
        self.entries[plan].map(|entry| Some(MachineCode { entry: entry?, messages: &self.messages }))
    }

    /// Runs the first plan whose conditions the call meets.
    ///
    /// # Safety
    ///
    /// The `arguments` must have the signature's types with C's index widths, and these `sizes`. Only an `inout` may
    /// share memory with a destination, its own. `hoisted` must be from calls whose invariant arguments were the same.
    pub unsafe fn run(
        &self,
        (arguments, sizes): (&[&Tensor], &[u64]),
        (prepared, hoisted): (Option<&impl PreparedForPlans>, &mut HoistedTensors),
        threads: usize,
        destinations: &mut [Destination],
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<()> {
        let signature = &self.signature;
        let is_suitable = |(plan_index, plan): &(usize, &ObjectPlan)| {
            plan.sizes.iter().all(|&(dimension, size)| sizes[dimension] == size)
                && plan.is_within_size_limits(sizes, arguments.iter().copied())
                && prepared.is_none_or(|prepared| prepared.allows(*plan_index))
                && !plan.short_sums.iter().any(|terms| terms.is_long(signature, sizes, &|param| arguments[param]))
                && plan.finite_params.iter().all(|&param| arguments[param].values().is_finite())
        };
        let run = |(plan_index, plan): (usize, &ObjectPlan)| {
            let ([code, _, loop_code], mut arguments) = (self.code(plan_index), ArgumentTensors::from_slice(arguments));
            prepared.map(|prepared| prepared.complete(plan_index, &mut arguments)).transpose()?;
            if let Some((ObjectLoopSetup { setup, arguments: params }, code)) =
                plan.loop_setup.as_ref().zip(loop_code.as_ref())
                && hoisted.iter().all(|(done, _)| *done != plan_index)
            {
                let (setup, unchanging) =
                    (Some((code, &setup.layout, &setup.signature)), params.iter().map(|&param| arguments[param]));
                // SAFETY: the setup was split from this plan, and takes these of its arguments.
                hoisted.push((plan_index, unsafe {
                    call::extra_arguments(setup, (signature, sizes), threads, unchanging, [].into_iter())
                }?));
            }
            let own = hoisted.iter().filter(|(done, _)| *done == plan_index).flat_map(|(_, tensors)| tensors);
            let arguments = ArgumentTensors::from_iter(
                arguments.into_iter().map(|it| -> &Tensor { it }).chain(own.map(|it| -> &Tensor { it })),
            );
            let code = code.expect("every plan has code");
            // SAFETY: the caller guarantees the arguments, and they meet this plan's conditions.
            unsafe { plan.call.call(&code, (signature, sizes), threads, &arguments, Some(destinations), deliver) }
        };
        // A plan that fails its range check has changed no `inout`, so the next suitable plan can be tried.
        let mut outcomes = self.plans.iter().enumerate().filter(is_suitable).map(run);
        outcomes.find(|outcome| !ObjectPlan::failed_range_check(outcome)).expect("the last plan has no conditions")
    }
}
