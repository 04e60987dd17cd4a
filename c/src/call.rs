//! `NAME_call`: checks the arguments, picks a plan and runs it.

use std::ptr::with_exposed_provenance_mut;

use smallvec::{SmallVec, smallvec};
use sparsec_runtime::Tensor;
use sparsec_runtime::exec::call::{Destination, Sizes};
use sparsec_runtime::exec::object::{Argument, ObjectPlan, Status};

use crate::failure::{Failure, Result};
use crate::kernel::Kernel;
use crate::prepared::Prepared;
use crate::tensors::{Extent, Passed, Shape, checked_size};

/// The caller's words, sorted by what they stand for.
struct Given<'a> {
    prepared: Option<&'a Prepared>,
    sizes: SmallVec<[(usize, u64); 2]>,
    /// With their numbers. No `static` one is among them.
    params: SmallVec<[(usize, Passed<'a>, Shape); 4]>,
    results: SmallVec<[(usize, Passed<'a>); 2]>,
}

/// # Safety
///
/// The words must keep to the header.
pub unsafe fn call(kernel: &'static Kernel, words: impl Iterator<Item = (Argument, u64)>) -> Result<()> {
    let signature = &kernel.manifest.signature;
    // SAFETY: passed on from the caller, here and for each struct below.
    let given = unsafe { Given::sort(kernel, words) }?;
    let sizes = given.sizes(kernel)?;
    let mut tensors: SmallVec<[(usize, Tensor); 4]> = SmallVec::new();
    for (param, passed, shape) in &given.params {
        // SAFETY: as above.
        tensors.push((*param, unsafe { passed.read(shape) }?));
    }
    // SAFETY: as above.
    let mut destinations = unsafe { given.destinations(kernel, &sizes, &tensors) }?;

    let mut arguments: SmallVec<[Option<&Tensor>; 8]> = smallvec![None; signature.params.len()];
    let held = given.prepared.into_iter().flat_map(Prepared::statics);
    tensors.iter().map(|(param, own)| (*param, own)).chain(held).for_each(|(param, own)| arguments[param] = Some(own));
    let arguments: SmallVec<[&Tensor; 8]> = arguments.into_iter().flatten().collect();
    let suits = |(number, plan): &(usize, &ObjectPlan)| {
        plan.sizes.iter().all(|&(dimension, size)| sizes[dimension] == size)
            && plan.is_modest(&sizes, arguments.iter().copied())
            && given.prepared.is_none_or(|prepared| prepared.allows(*number))
            && !plan.short.iter().any(|terms| terms.is_long(signature, &sizes, &|param| arguments[param]))
            && plan.finite.iter().all(|&param| arguments[param].values().is_finite())
    };
    let mut made = SmallVec::<[Tensor<'static>; 1]>::new();
    let run = |(number, plan): (usize, &ObjectPlan)| {
        let mut arguments = arguments.clone();
        if let Some(prepared) = given.prepared {
            prepared.packed(number).for_each(|(param, tensor)| arguments[param] = tensor);
            arguments.extend(prepared.more_arguments(number)?.iter().map(|own| -> &Tensor { own }));
        }
        let (code, deliver) = (kernel.code(number).0, &mut |result| made.push(result));
        // SAFETY: the arguments have the types that every plan is for, and these sizes, and meet this plan's conditions.
        // Only an `inout` shares memory with a destination, which is its own.
        unsafe {
            plan.call.call(&code, (signature, &sizes), kernel.threads(), &arguments, Some(&mut destinations), deliver)
        }
    };
    let mut outcomes = kernel.manifest.plans.iter().enumerate().filter(suits).map(run);
    outcomes.find(|outcome| !ObjectPlan::is_refuted_by(outcome)).expect("the last has no conditions")?;
    let sparse = || given.results.iter().map(|own| own.1).filter(|passed| !passed.of.is_dense());
    let fitted: Vec<_> = sparse().zip(&made).map(|(passed, result)| passed.fitted(result)).collect::<Result<_>>()?;
    // SAFETY: as above, and each struct that was an argument too has been read.
    sparse().zip(fitted).for_each(|(passed, result)| unsafe { passed.write(result) });
    Ok(())
}

impl<'a> Given<'a> {
    unsafe fn sort(kernel: &'static Kernel, words: impl Iterator<Item = (Argument, u64)>) -> Result<Given<'a>> {
        let mut given = Given { prepared: None, sizes: smallvec![], params: smallvec![], results: smallvec![] };
        for (argument, word) in words {
            if let Argument::Param(param) | Argument::Updated { param, .. } = argument {
                let passed = kernel.params[param].at(word)?;
                // SAFETY: passed on from the caller.
                given.params.push((param, passed, unsafe { passed.shape() }?));
            }
            match argument {
                // SAFETY: passed on from the caller.
                Argument::Prepared => given.prepared = Some(unsafe { Prepared::at(word, kernel) }?),
                Argument::Size(number) => {
                    checked_size(word, &kernel.manifest.signature.dimensions[number])?;
                    given.sizes.push((number, word));
                }
                Argument::Result(result) | Argument::Updated { result, .. } => {
                    given.results.push((result, kernel.results[result].at(word)?));
                }
                Argument::Param(_) => {}
            }
        }
        given.results.sort_by_key(|own| own.0);
        Ok(given)
    }

    fn sizes(&self, kernel: &Kernel) -> Result<SmallVec<[u64; 8]>> {
        let signature = &kernel.manifest.signature;
        let mut sizes = Sizes::new(signature, &self.sizes);
        let held = self.prepared.into_iter().flat_map(Prepared::statics).map(|(param, own)| (param, own.shape()));
        for (param, shape) in held.chain(self.params.iter().map(|(param, _, shape)| (*param, &shape[..]))) {
            sizes.bind(&signature.params[param], shape)?;
        }
        Ok(sizes.finish(None)?)
    }

    /// The memory of each dense result, which must have the right shape and be apart from the other arrays.
    unsafe fn destinations(
        &self,
        kernel: &Kernel,
        sizes: &[u64],
        tensors: &[(usize, Tensor)],
    ) -> Result<SmallVec<[Destination<'a>; 2]>> {
        let signature = &kernel.manifest.signature;
        let (mut written, mut destinations) = (SmallVec::<[(&str, Extent); 2]>::new(), SmallVec::new());
        for &(number, passed) in self.results.iter().filter(|own| own.1.of.is_dense()) {
            let (name, element, wanted) = (&*passed.of.name, passed.of.element, signature.results[number].shape(sizes));
            // SAFETY: passed on from the caller.
            let shape = unsafe { passed.shape() }?;
            if shape != wanted {
                let message = format!("shape mismatch: the result `{name}` has shape {shape:?}, but needs {wanted:?}");
                return Err(Failure::new(Status::BadShape, message));
            }
            // SAFETY: passed on from the caller.
            let own = unsafe { passed.dense_extent(&shape) }?;
            let others = tensors.iter().filter(|(param, _)| signature.updated_by(number) != Some(*param));
            let read = others.flat_map(|(param, tensor)| {
                let extent = |start: *const u8, bytes| start.addr()..start.addr() + bytes;
                let name = &*signature.params[*param].name;
                tensor.arrays().map(move |array| (name, extent(array.as_ptr(), array.as_bytes().len())))
            });
            let overlaps = |(_, other): &(&str, Extent)| own.start.max(other.start) < own.end.min(other.end);
            if let Some((other, _)) = read.chain(written.iter().cloned()).find(overlaps) {
                return Err(Failure::new(Status::BadArgument, format!("the result `{name}` overlaps `{other}`")));
            }
            let (start, length) = (with_exposed_provenance_mut(own.start), own.len() / element.bytes());
            // SAFETY: the caller lends this memory, which is aligned, and no other array of the call is in it.
            destinations.push(unsafe { Destination::at(start, length, element) });
            written.push((name, own));
        }
        Ok(destinations)
    }
}
