//! Calls a section on tensors in the host's memory, and reuses the memory of dense tensors that are no longer needed.
//! So a loop's iterations swap two arrays for each carried value, or update one in place.

use smallvec::SmallVec;

use super::SectionCall;
use crate::exec::call::{Destination, KernelSignature};
use crate::{Error, Tensor};

/// Takes a section's arguments from `slots`, passes them to `run` with the destinations of its dense results and a
/// function that takes the other results, and puts all the results into their slots.
///
/// # Safety
///
/// `run` must write every element of each destination, or fail, and then `slots` must be dropped unread. The argument
/// of an `inout` may share its memory with its own destination, and must not be read once that is written.
pub unsafe fn call_with_slots<'t, E: From<Error>>(
    call: &SectionCall,
    (signature, sizes): (&KernelSignature, &[u64]),
    slots: &mut [Option<Tensor<'t>>],
    run: impl FnOnce(&[&Tensor], &mut [Destination], &mut dyn FnMut(Tensor<'static>)) -> Result<(), E>,
) -> Result<(), E> {
    let mut destinations = SmallVec::<[Destination; 8]>::new();
    let mut moved = SmallVec::<[(usize, usize); 2]>::new();
    for (position, (result, &slot)) in signature.results.iter().zip(&call.outputs).enumerate() {
        if !result.ty.encoding.is_dense() {
            continue;
        }
        let shape = result.shape(sizes);
        let can_hold_it = |old: &mut Option<Tensor>| {
            old.as_mut().is_some_and(|old| {
                old.shape() == &shape[..]
                    && old.element() == result.ty.element
                    && old.encoding().is_dense()
                    && old.values_mut_ptr().is_some()
            })
        };
        if let Some(param) = signature.updated_by(position).filter(|&param| can_hold_it(&mut slots[call.inputs[param]]))
        {
            slots[slot] = slots[call.inputs[param]].take();
            moved.push((param, slot));
        } else if !can_hold_it(&mut slots[slot]) {
            slots[slot] = None;
            // SAFETY: the caller promises that nothing reads an element that `run` has not written.
            let fresh = unsafe { Tensor::uninitialised(&shape, result.ty.element, &result.ty.encoding) };
            slots[slot] = Some(fresh.map_err(|error| error.at(format_args!("`{}` of shape {shape:?}", result.name)))?);
        }
        let tensor = slots[slot].as_mut().expect("the slot has just been filled");
        let start = tensor.values_mut_ptr().expect("the tensor is the only owner of its values");
        // SAFETY: only this slot reaches the memory, and it is left alone until the destination is dropped.
        destinations.push(unsafe { Destination::at(start, tensor.values().len(), result.ty.element) });
    }
    let slot_of =
        |param: usize| moved.iter().find(|(taken, _)| *taken == param).map_or(call.inputs[param], |&(_, slot)| slot);
    let argument = |param| slots[slot_of(param)].as_ref().expect("a flow fills each slot before it reads it");
    let arguments: SmallVec<[&Tensor; 12]> = (0..call.inputs.len()).map(argument).collect();
    let mut sparse = SmallVec::<[Tensor<'static>; 1]>::new();
    run(&arguments, &mut destinations, &mut |result| sparse.push(result))?;
    drop(arguments);
    let outputs = signature.results.iter().zip(&call.outputs).filter(|(result, _)| !result.ty.encoding.is_dense());
    outputs.zip(sparse).for_each(|((_, &slot), result)| slots[slot] = Some(result));
    Ok(())
}
