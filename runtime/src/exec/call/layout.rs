//! The calling convention of generated code: how tensors are flattened into the words that a `loop` function takes, and
//! rebuilt from the words that it returns.
//!
//! The function takes the size of each named dimension, then the arrays of each argument, then a buffer for the values
//! of each dense result. Its attribute `destinations` is the number of those buffers. A dense `inout` gets no such
//! buffer: it is updated where it is passed. The function returns the arrays of each sparse result, whose lengths
//! follow from their positions.
//!
//! Generated code checks no bounds. It is trusted to stay inside valid arguments, to write every element of a dense
//! result, and to return sorted, valid arrays. The interpreter checks all three.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use sparsec_dialects::arrays::arrays;
use sparsec_dialects::{Encoding, TensorType};

use super::stored::StoredType;
use super::{Code, Destination, KernelSignature, Parameter};
use crate::{Allocation, Buffer, CallContext, Error, LevelArrays, Tensor, dense_size};

/// What the code of one plan takes and returns.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "StoredLayout", try_from = "StoredLayout")]
pub struct CallLayout {
    /// The indices of the kernel's dimensions whose sizes the code takes. The other sizes are compiled in.
    pub dimensions: Vec<usize>,
    /// The type in which the code builds each result. If its levels differ from the declared ones, the result is
    /// converted after the call.
    pub results: Vec<TensorType>,
    /// How many arrays the code returns.
    returned_arrays: usize,
}

/// The words that go into and come out of a call. `lengths` has the number of elements in each word's buffer, against
/// which the interpreter checks accesses.
#[derive(Default)]
struct CallSlots {
    words: SmallVec<[u64; 24]>,
    lengths: SmallVec<[usize; 24]>,
}

impl CallSlots {
    fn push(&mut self, start: *const u8, length: usize) {
        self.words.push(start.expose_provenance() as u64);
        self.lengths.push(length);
    }
}

impl CallLayout {
    /// The layout for a function with the signature `lowered` in the `sparse` stage, which was compiled from a kernel
    /// with the signature `declared`.
    pub fn of(lowered: &KernelSignature, declared: &KernelSignature) -> CallLayout {
        let built_type = |(lowered, declared): (&Parameter, &Parameter)| {
            let (built, wanted) = (&lowered.ty.encoding, &declared.ty.encoding);
            let is_as_declared =
                built.levels().iter().map(|level| level.kind).eq(wanted.levels().iter().map(|level| level.kind));
            let mut encoding = if is_as_declared { wanted.clone() } else { wanted.appendable() };
            (encoding.position_width, encoding.coordinate_width) = (built.position_width, built.coordinate_width);
            TensorType { encoding, ..TensorType::clone(&declared.ty) }
        };
        let results = lowered.results.iter().zip(&declared.results).map(built_type).collect();
        CallLayout::new(lowered.dimensions.iter().map(|name| declared.dimension_index(name)).collect(), results)
    }

    fn new(dimensions: Vec<usize>, results: Vec<TensorType>) -> CallLayout {
        let returned_arrays = results.iter().filter(|ty| !ty.encoding.is_dense()).map(|ty| arrays(ty).count()).sum();
        CallLayout { dimensions, results, returned_arrays }
    }

    /// Runs `code` on the `arguments`. If there are `destinations`, the dense results are written into them. Every
    /// other result is passed to `deliver`, in order.
    ///
    /// # Safety
    ///
    /// `code` must have this layout. The arguments must fit `signature` with these `sizes`, and meet every assumption
    /// that the code was planned with. If an argument shares memory with a destination, nothing else may read it.
    pub unsafe fn call<C: Code>(
        &self,
        code: &C,
        (signature, sizes): (&KernelSignature, &[u64]),
        threads: usize,
        arguments: &[&Tensor],
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), C::Error> {
        let (mut slots, context) = (CallSlots::default(), CallContext::new(threads));
        self.dimensions
            .iter()
            .for_each(|&dimension| slots.push(std::ptr::without_provenance(sizes[dimension] as usize), 0));
        arguments
            .iter()
            .flat_map(|argument| argument.arrays())
            .for_each(|array| slots.push(array.as_ptr(), array.len()));

        let dense = signature.results.iter().enumerate().filter(|(_, result)| result.ty.encoding.is_dense());
        let mut dense_buffers: SmallVec<[(usize, *mut u8, usize); 2]> = SmallVec::new();
        let mut allocated: SmallVec<[Arc<Allocation>; 2]> = SmallVec::new();
        for (dense_index, (result_index, result)) in dense.enumerate() {
            let (shape, element) = (result.shape(sizes), result.ty.element);
            let at_result = |error: Error| error.at(format_args!("the result `{}` of shape {shape:?}", result.name));
            let length = dense_size(&shape, &result.ty.encoding).map_err(at_result)?;
            let start = match &destinations {
                Some(destinations) => destinations[dense_index].start_for(result, &shape, length)?,
                None => {
                    allocated.push(context.allocate(element.bytes(), &[length as u64], 0, false).map_err(at_result)?);
                    allocated[dense_index].as_ptr()
                }
            };
            dense_buffers.push((result_index, start, length));
        }
        for (result_index, start, length) in dense_buffers {
            let Some(param) = signature.updated_by(result_index) else {
                slots.push(start, length);
                continue;
            };
            // The code updates an `inout` in place, so pass it the result's buffer, filled with the argument's values.
            let (old_values, slot) = (
                arguments[param].values(),
                self.dimensions.len() + arguments[..param].iter().flat_map(|before| before.arrays()).count(),
            );
            if old_values.as_ptr() != start {
                // SAFETY: the argument has the result's type and length, and the result's buffer is a different one,
                // which this call may write.
                unsafe { start.copy_from_nonoverlapping(old_values.as_ptr(), length * old_values.scalar().bytes()) };
            }
            slots.words[slot] = start.expose_provenance() as u64;
        }
        slots.words.resize(slots.words.len().max(self.returned_arrays), 0);
        // SAFETY: the slots hold valid tensors of the types that the code expects, and buffers of the results' sizes
        // that nothing else can reach.
        unsafe { code.run(&context, &mut slots.words, &slots.lengths) }?;

        let (mut allocated, mut returned) = (allocated.into_iter(), slots.words.iter().map(|&word| word as usize));
        for (result, ty) in signature.results.iter().zip(&self.results) {
            let shape = result.shape(sizes);
            let (levels, values) = if !ty.encoding.is_dense() {
                // SAFETY: these are the addresses that the code has just returned for a result of this type and shape.
                unsafe { adopt_sparse_result(ty, &shape, &mut returned, &context, arguments) }?
            } else if let Some(memory) = allocated.next() {
                let length = memory.bytes() / ty.element.bytes();
                // SAFETY: the code has written every element, and has ended.
                (SmallVec::new(), unsafe { Buffer::from_allocation(memory, ty.element, length) })
            } else {
                continue;
            };
            // SAFETY: generated code is trusted to return sorted, valid arrays.
            let tensor = unsafe { Tensor::from_parts_unchecked(&shape, ty.encoding.clone(), levels, values) };
            deliver(
                finish_result(tensor, &result.ty.encoding, code.is_checked())
                    .map_err(|error| error.at(format_args!("the result `{}`", result.name)))?,
            );
        }
        Ok(())
    }
}

/// Validates a result if the code `is_checked`, and converts it to the `declared` format if it was built in another.
fn finish_result(tensor: Tensor<'static>, declared: &Encoding, is_checked: bool) -> Result<Tensor<'static>, Error> {
    if is_checked {
        tensor.validate()?;
    }
    if tensor.encoding().levels() == declared.levels() {
        Ok(tensor)
    } else {
        tensor.convert(tensor.element(), declared)
    }
}

/// Takes ownership of the arrays of a sparse result. Each array was either allocated by the call, or belongs to the
/// result's pattern source, the argument whose index arrays it shares.
///
/// # Safety
///
/// The next `addresses` must be those that a finished call with this `context` returned for a result of this type and
/// shape.
unsafe fn adopt_sparse_result(
    ty: &TensorType,
    shape: &[usize],
    addresses: &mut impl Iterator<Item = usize>,
    context: &CallContext,
    arguments: &[&Tensor],
) -> Result<(SmallVec<[LevelArrays<'static>; 2]>, Buffer<'static>), Error> {
    let mut elements = arrays(ty).map(|array| array.element);
    let mut next_array = |length: usize| {
        let (address, element) = addresses.next().zip(elements.next()).expect("the code returns every array");
        let shared_with_argument = || {
            arguments
                .iter()
                .flat_map(|argument| argument.arrays())
                .find(|array| (array.as_ptr().addr(), array.len(), array.scalar()) == (address, length, element))
        };
        match shared_with_argument() {
            Some(array) => array.to_static(),
            // SAFETY: the code has written the elements that the positions account for, and has ended.
            None => Ok(unsafe {
                Buffer::from_allocation(
                    context
                        .allocation(std::ptr::without_provenance(address))
                        .expect("the call allocated the array")
                        .shrink_to(length * element.bytes()),
                    element,
                    length,
                )
            }),
        }
    };
    let (mut levels, mut count) = (SmallVec::new(), 1);
    for level in ty.encoding.levels() {
        let positions = level.position_count(count).map(&mut next_array).transpose()?;
        let last_position = positions.as_ref().and_then(Buffer::last_index).unwrap_or_default() as usize;
        count = level.children(shape).map_or(last_position, |children| count.saturating_mul(children));
        levels.push(LevelArrays {
            positions,
            coordinates: level.has_coordinates().then(|| next_array(count)).transpose()?,
        });
    }
    Ok((levels, next_array(count)?))
}

/// A [`CallLayout`] as an object file's manifest stores it. The names of the fields are part of that format.
#[derive(Serialize, Deserialize)]
struct StoredLayout {
    dimensions: Vec<usize>,
    results: Vec<StoredType>,
}

impl From<CallLayout> for StoredLayout {
    fn from(layout: CallLayout) -> StoredLayout {
        StoredLayout { dimensions: layout.dimensions, results: layout.results.iter().map(StoredType::new).collect() }
    }
}

impl TryFrom<StoredLayout> for CallLayout {
    type Error = String;

    fn try_from(stored: StoredLayout) -> Result<CallLayout, String> {
        Ok(CallLayout::new(
            stored.dimensions,
            stored.results.into_iter().map(StoredType::parse).collect::<Result<_, _>>()?,
        ))
    }
}
