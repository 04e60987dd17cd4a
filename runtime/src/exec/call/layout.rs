//! How tensors cross into a `loop` function, and out of it.
//!
//! The function takes the size of each named dimension, then the arrays of each argument, then a buffer for the
//! values of each dense result, which its attribute `destinations` counts. It returns the arrays of each sparse result;
//! their lengths follow from their positions. A dense `inout` is written where it is passed, and has no destination.
//!
//! Generated code checks no bounds. It is trusted to stay inside valid arguments, to write every element of a dense
//! result, and to return canonical arrays; under the interpreter, all three are checked.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use sparsec_dialects::arrays::arrays;
use sparsec_dialects::{Encoding, TensorType};

use super::stored::StoredLayout;
use super::{Code, Destination, Parameter, Signature};
use crate::{Allocation, Buffer, CallContext, Error, LevelArrays, Tensor, dense_size};

/// What the code of one plan takes and returns.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "StoredLayout", try_from = "StoredLayout")]
pub struct CallLayout {
    /// Which of the kernel's dimensions the code takes. The others are compiled in.
    pub dimensions: Vec<usize>,
    /// The types in which the code makes the results. One whose levels are not the declared ones has yet to be packed.
    pub results: Vec<TensorType>,
    /// How many arrays the code returns.
    returned: usize,
}

/// The words that go in and out of a call, and the length of each buffer among them.
#[derive(Default)]
struct Slots {
    words: SmallVec<[u64; 24]>,
    lengths: SmallVec<[usize; 24]>,
}

impl Slots {
    fn push(&mut self, start: *const u8, length: usize) {
        self.words.push(start.expose_provenance() as u64);
        self.lengths.push(length);
    }
}

impl CallLayout {
    /// `made` is the signature of the function in the `sparse` stage.
    pub fn of(made: &Signature, declared: &Signature) -> CallLayout {
        let as_made = |(made, declared): (&Parameter, &Parameter)| {
            let (ours, theirs) = (&made.ty.encoding, &declared.ty.encoding);
            let is_as_declared =
                ours.levels().iter().map(|level| level.kind).eq(theirs.levels().iter().map(|level| level.kind));
            let mut encoding = if is_as_declared { theirs.clone() } else { theirs.appendable() };
            (encoding.position_width, encoding.coordinate_width) = (ours.position_width, ours.coordinate_width);
            TensorType { encoding, ..TensorType::clone(&declared.ty) }
        };
        let results = made.results.iter().zip(&declared.results).map(as_made).collect();
        CallLayout::new(made.dimensions.iter().map(|name| declared.number_of(name)).collect(), results)
    }

    pub(super) fn new(dimensions: Vec<usize>, results: Vec<TensorType>) -> CallLayout {
        let returned = results.iter().filter(|ty| !ty.encoding.is_dense()).map(|ty| arrays(ty).count()).sum();
        CallLayout { dimensions, results, returned }
    }

    /// # Safety
    ///
    /// `code` must have this layout. The arguments must fit `signature` with these `sizes`, and be such as the code was
    /// planned for. Nothing may read one whose memory is a destination's.
    pub unsafe fn call<C: Code>(
        &self,
        code: &C,
        (signature, sizes): (&Signature, &[u64]),
        threads: usize,
        arguments: &[&Tensor],
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), C::Error> {
        let (mut slots, context) = (Slots::default(), CallContext::new(threads));
        self.dimensions.iter().for_each(|&number| slots.push(std::ptr::without_provenance(sizes[number] as usize), 0));
        arguments
            .iter()
            .flat_map(|argument| argument.arrays())
            .for_each(|array| slots.push(array.as_ptr(), array.len()));

        let dense = signature.results.iter().enumerate().filter(|(_, result)| result.ty.encoding.is_dense());
        let mut places: SmallVec<[(usize, *mut u8, usize); 2]> = SmallVec::new();
        let mut allocated: SmallVec<[Arc<Allocation>; 2]> = SmallVec::new();
        for (own, (number, result)) in dense.enumerate() {
            let (shape, element) = (result.shape(sizes), result.ty.element);
            let at_result = |error: Error| error.at(format_args!("the result `{}` of shape {shape:?}", result.name));
            let length = dense_size(&shape, &result.ty.encoding).map_err(at_result)?;
            let start = match &destinations {
                Some(destinations) => destinations[own].start_for(result, &shape, length)?,
                None => {
                    allocated.push(context.allocate(element.bytes(), &[length as u64], 0, false).map_err(at_result)?);
                    allocated[own].as_ptr()
                }
            };
            places.push((number, start, length));
        }
        for (number, start, length) in places {
            let Some(param) = signature.updated_by(number) else {
                slots.push(start, length);
                continue;
            };
            let (old, slot) = (
                arguments[param].values(),
                self.dimensions.len() + arguments[..param].iter().flat_map(|before| before.arrays()).count(),
            );
            if old.as_ptr() != start {
                // SAFETY: the argument has the result's type and length, and the place is another, which is ours to write.
                unsafe { start.copy_from_nonoverlapping(old.as_ptr(), length * old.scalar().bytes()) };
            }
            slots.words[slot] = start.expose_provenance() as u64;
        }
        slots.words.resize(slots.words.len().max(self.returned), 0);
        // SAFETY: the slots hold valid tensors of the types that the code expects, and buffers of the results' sizes
        // that nothing else can reach.
        unsafe { code.run(&context, &mut slots.words, &slots.lengths) }?;

        let (mut allocated, mut returned) = (allocated.into_iter(), slots.words.iter().map(|&word| word as usize));
        for (result, ty) in signature.results.iter().zip(&self.results) {
            let shape = result.shape(sizes);
            let (levels, values) = if !ty.encoding.is_dense() {
                // SAFETY: these are the addresses that the code has just returned for a result of this type and shape.
                unsafe { adopt(ty, &shape, &mut returned, &context, arguments) }?
            } else if let Some(memory) = allocated.next() {
                let length = memory.bytes() / ty.element.bytes();
                // SAFETY: the code has written every element, and has ended.
                (SmallVec::new(), unsafe { Buffer::from_allocation(memory, ty.element, length) })
            } else {
                continue;
            };
            // SAFETY: generated code makes canonical tensors.
            let tensor = unsafe { Tensor::from_parts_unchecked(&shape, ty.encoding.clone(), levels, values) };
            deliver(
                finished(tensor, &result.ty.encoding, code.is_checked())
                    .map_err(|error| error.at(format_args!("the result `{}`", result.name)))?,
            );
        }
        Ok(())
    }
}

fn finished(tensor: Tensor<'static>, declared: &Encoding, is_checked: bool) -> Result<Tensor<'static>, Error> {
    if is_checked {
        tensor.validate()?;
    }
    if tensor.encoding().levels() == declared.levels() {
        Ok(tensor)
    } else {
        tensor.convert(tensor.element(), declared)
    }
}

/// Takes over the arrays of a sparse result. Each is the call's own, or is an argument's, whose pattern the result has.
///
/// # Safety
///
/// `addresses` must start with those that a finished call with this context returned for such a result.
unsafe fn adopt(
    ty: &TensorType,
    shape: &[usize],
    addresses: &mut impl Iterator<Item = usize>,
    context: &CallContext,
    arguments: &[&Tensor],
) -> Result<(SmallVec<[LevelArrays<'static>; 2]>, Buffer<'static>), Error> {
    let mut elements = arrays(ty).map(|array| array.element);
    let mut next = |length: usize| {
        let (address, element) = addresses.next().zip(elements.next()).expect("the code returns every array");
        let lent = || {
            arguments
                .iter()
                .flat_map(|argument| argument.arrays())
                .find(|array| (array.as_ptr().addr(), array.len(), array.scalar()) == (address, length, element))
        };
        match lent() {
            Some(array) => array.to_static(),
            // SAFETY: the code has written the elements that the positions account for, and has ended.
            None => Ok(unsafe {
                Buffer::from_allocation(
                    context
                        .allocation(std::ptr::without_provenance(address))
                        .expect("the call made it")
                        .fitted(length * element.bytes()),
                    element,
                    length,
                )
            }),
        }
    };
    let (mut levels, mut count) = (SmallVec::new(), 1);
    for level in ty.encoding.levels() {
        let positions = level.position_count(count).map(&mut next).transpose()?;
        let listed = positions.as_ref().and_then(Buffer::last_index).unwrap_or_default() as usize;
        count = level.children(shape).map_or(listed, |children| count.saturating_mul(children));
        levels.push(LevelArrays { positions, coordinates: level.has_coordinates().then(|| next(count)).transpose()? });
    }
    Ok((levels, next(count)?))
}
