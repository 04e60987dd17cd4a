//! Runs the flow of a kernel that has sections, with the plans that its object file holds for each.

use std::borrow::Cow;
use std::marker::PhantomData;

use sparsec_runtime::exec::flow::{Flow, LoopCache, LoopEntry, SectionCall, SectionRunner, call_with_slots};
use sparsec_runtime::exec::object::c_encoding;
use sparsec_runtime::{Error, Result, Tensor};

use crate::kernel::LoadedKernel;
use crate::plans::HoistedTensors;
use crate::prepared::PreparedOperands;

struct ObjectRunner<'a, 't> {
    kernel: &'a LoadedKernel,
    prepared: Option<&'a PreparedOperands>,
    /// One for each section.
    hoisted: Vec<LoopCache<HoistedTensors>>,
    values: PhantomData<Tensor<'t>>,
}

/// Returns the results of `flow`.
///
/// # Safety
///
/// The `arguments` must have the types of the kernel's signature with C's index widths, and these `sizes`.
pub unsafe fn run(
    (kernel, flow): (&LoadedKernel, &Flow),
    prepared: Option<&PreparedOperands>,
    (arguments, sizes): (&[&Tensor], &[u64]),
) -> Result<Vec<Tensor<'static>>> {
    let mut runner =
        ObjectRunner { kernel, prepared, hoisted: vec![Default::default(); kernel.parts.len()], values: PhantomData };
    let results =
        flow.run(&mut runner, (&kernel.manifest.signature, sizes), arguments.iter().map(|&argument| argument.clone()))?;
    results.iter().map(Tensor::to_static).collect()
}

impl<'t> SectionRunner for ObjectRunner<'_, 't> {
    type Value = Tensor<'t>;
    type Error = Error;

    fn call(
        &mut self,
        call: &SectionCall,
        sizes: &[u64],
        slots: &mut [Option<Tensor<'t>>],
        entry: LoopEntry,
    ) -> Result<()> {
        let (part, hoisted) = (&self.kernel.parts[call.section], self.hoisted[call.section].of(entry));
        // A section may have built a tensor with other index widths than the next one was compiled for.
        for (param, &slot) in
            part.signature.params.iter().zip(&call.inputs).filter(|(param, _)| !param.ty.encoding.is_dense())
        {
            let (tensor, wanted) = (
                slots[slot].as_mut().expect("a flow fills each slot before it reads it"),
                c_encoding(&param.ty.encoding),
            );
            if *tensor.encoding() != wanted {
                *tensor = tensor
                    .convert(param.ty.element, &wanted)
                    .map_err(|error| error.at(format_args!("`{}`", param.name)))?;
            }
        }
        let prepared = self.prepared.map(|prepared| &prepared.parts[call.section]);
        // SAFETY: the flow gives each section tensors of its types and sizes, and their widths are now C's. Its
        // invariant arguments stay the same while `entry` does. A plan fills its destinations, and an error ends the
        // flow.
        unsafe {
            call_with_slots(call, (&part.signature, sizes), slots, |arguments, destinations, deliver| {
                part.run((arguments, sizes), (prepared, hoisted), self.kernel.threads(), destinations, deliver)
            })
        }
    }

    fn download<'v>(&self, value: &'v Tensor<'t>) -> Result<Cow<'v, Tensor<'v>>> {
        Ok(Cow::Borrowed(value))
    }

    fn upload(&self, tensor: Tensor<'static>) -> Result<Tensor<'t>> {
        Ok(tensor)
    }

    fn threads(&self) -> usize {
        self.kernel.threads()
    }
}
