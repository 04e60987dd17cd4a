//! Calling compiled code: tensors in, tensors out, as [`crate::abi`] lays them out.
//!
//! Generated code checks no bounds. It is trusted to stay inside valid arguments, to write every element of a dense
//! result, and to return canonical arrays; the interpreter checks all three in the tests.

use std::marker::PhantomData;
use std::sync::Arc;

use smallvec::SmallVec;
use sparsec_dialects::{LevelKind, Scalar, TensorType};
use sparsec_runtime::{Allocation, Buffer, Context, LevelArrays, Native, Tensor};

use crate::backend::Code;
use crate::{Error, Parameter, Signature, abi};

/// A caller's memory for the values of a dense result.
pub struct Destination<'a> {
    start: *mut u8,
    length: usize,
    element: Scalar,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Destination<'a> {
    pub fn new<T: Native>(values: &'a mut [T]) -> Destination<'a> {
        Destination { start: values.as_mut_ptr().cast(), length: values.len(), element: T::SCALAR, borrow: PhantomData }
    }
}

// SAFETY: it is an exclusive borrow of plain numbers.
unsafe impl Send for Destination<'_> {}

/// The code for one plan.
pub struct Executable {
    code: Code,
    /// Which of the kernel's dimensions the code takes. The others are compiled in.
    dimensions: Vec<usize>,
    /// The results' types, with their index widths settled.
    results: Vec<Arc<TensorType>>,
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

fn arrays<'t, 'a>(tensor: &'t Tensor<'a>) -> impl Iterator<Item = &'t Buffer<'a>> {
    tensor.levels().iter().flat_map(|level| level.positions.iter().chain(&level.coordinates)).chain([tensor.values()])
}

impl Executable {
    pub fn new(code: Code, planned: Signature, declared: &Signature) -> Executable {
        let number = |name| declared.dimensions.iter().position(|own| own == name).expect("planning adds no dimension");
        let results: Vec<Arc<TensorType>> = planned.results.iter().map(|result| result.ty.clone()).collect();
        let returned = results.iter().filter(|ty| !ty.encoding.is_dense()).map(|ty| abi::arrays(ty).count()).sum();
        Executable { code, dimensions: planned.dimensions.iter().map(number).collect(), results, returned }
    }

    /// # Safety
    ///
    /// The arguments must fit `signature` with these `sizes`, and have the key that the code was made for.
    pub unsafe fn call(
        &self,
        signature: &Signature,
        sizes: &[u64],
        threads: usize,
        arguments: &[&Tensor],
        destinations: Option<&mut [Destination]>,
        deliver: &mut dyn FnMut(Tensor<'static>),
    ) -> Result<(), Error> {
        let (mut slots, context) = (Slots::default(), Context::new(threads));
        self.dimensions.iter().for_each(|&number| slots.push(std::ptr::without_provenance(sizes[number] as usize), 0));
        arguments
            .iter()
            .flat_map(|argument| arrays(argument))
            .for_each(|array| slots.push(array.as_ptr(), array.len()));

        let dense = || signature.results.iter().filter(|result| result.ty.encoding.is_dense());
        let mut allocated: SmallVec<[Arc<Allocation>; 2]> = SmallVec::new();
        match &destinations {
            Some(destinations) => {
                check_destinations(destinations, &dense().collect::<SmallVec<[_; 2]>>(), sizes)?;
                destinations.iter().for_each(|destination| slots.push(destination.start, destination.length));
            }
            None => {
                for result in dense() {
                    let (bytes, shape) = (result.ty.element.bytes(), result.shape(sizes));
                    let shape: SmallVec<[u64; 4]> = shape.iter().map(|&size| size as u64).collect();
                    let memory = context
                        .allocate(std::ptr::null(), bytes, &shape, 0, false)
                        .map_err(|error| error.at(format_args!("the result `{}` of shape {shape:?}", result.name)))?;
                    slots.push(memory.as_ptr(), memory.bytes() / bytes);
                    allocated.push(memory);
                }
            }
        }
        slots.words.resize(slots.words.len().max(self.returned), 0);
        // SAFETY: the slots hold valid tensors of the types that the code expects, and buffers of the results' sizes
        // that nothing else can reach.
        unsafe { self.code.run(&context, &mut slots.words, &slots.lengths) }?;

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
            deliver(tensor);
        }
        Ok(())
    }
}

fn check_destinations(destinations: &[Destination], results: &[&Parameter], sizes: &[u64]) -> Result<(), Error> {
    if destinations.len() != results.len() {
        return Err(Error::Arguments(format!(
            "the kernel has {} dense results, but {} buffers were given",
            results.len(),
            destinations.len()
        )));
    }
    for (Destination { length, element, .. }, result) in destinations.iter().zip(results) {
        let shape = result.shape(sizes);
        let needed = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
        if (*length, *element) != (needed, result.ty.element) {
            let (name, wanted) = (&result.name, result.ty.element);
            return Err(Error::Arguments(format!(
                "the result `{name}` of shape {shape:?} needs a buffer of {needed} {wanted} values, not {length} {element} values"
            )));
        }
    }
    Ok(())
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
    context: &Context,
    arguments: &[&Tensor],
) -> Result<(SmallVec<[LevelArrays<'static>; 2]>, Buffer<'static>), Error> {
    let mut elements = abi::arrays(ty).map(|array| array.element);
    let mut next = |length: usize| {
        let (address, element) = addresses.next().zip(elements.next()).expect("the code returns every array");
        let lent = || {
            arguments
                .iter()
                .flat_map(|argument| arrays(argument))
                .find(|array| (array.as_ptr().addr(), array.len(), array.scalar()) == (address, length, element))
        };
        match lent() {
            Some(array) => array.to_static(),
            // SAFETY: the code has written the elements that the positions account for, and has ended.
            None => Ok(unsafe {
                Buffer::from_allocation(
                    context.allocation(std::ptr::without_provenance(address)).expect("the call made it"),
                    element,
                    length,
                )
            }),
        }
    };
    let (mut levels, mut count) = (SmallVec::new(), 1);
    for level in ty.encoding.levels() {
        let positions = level.has_positions().then(|| next(count + 1)).transpose()?;
        count = match (&positions, level.kind) {
            (Some(positions), _) => positions.last_index().expect("positions are never empty") as usize,
            (_, LevelKind::Dense) => count.saturating_mul(shape[level.dimension]),
            _ => count,
        };
        levels.push(LevelArrays { positions, coordinates: level.has_coordinates().then(|| next(count)).transpose()? });
    }
    Ok((levels, next(count)?))
}
