//! Lets a call write a dense result into the caller's memory, which saves an allocation and a copy.

use std::marker::PhantomData;

use sparsec_dialects::Scalar;

use super::{KernelSignature, Parameter};
use crate::{Buffer, Error, Native, Tensor, for_element};

/// An exclusive borrow of the caller's buffer for one dense result, with its element type known only at run time.
pub struct Destination<'a> {
    start: *mut u8,
    length: usize,
    element: Scalar,
    /// The shape of the values, if the buffer is also the argument of an `inout` that is updated in place.
    shape: Option<Vec<usize>>,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: a `Destination` is an exclusive borrow of plain numbers, like a `&mut [T]`.
unsafe impl Send for Destination<'_> {}

impl<'a> Destination<'a> {
    pub fn new<T: Native>(values: &'a mut [T]) -> Destination<'a> {
        // SAFETY: the slice is aligned, and is borrowed exclusively for `'a`.
        unsafe { Destination::at(values.as_mut_ptr().cast(), values.len(), T::SCALAR) }
    }

    /// # Safety
    ///
    /// `start` must be aligned, and have room for `length` elements that nothing else uses during `'a`.
    pub unsafe fn at(start: *mut u8, length: usize, element: Scalar) -> Destination<'a> {
        Destination { start, length, element, shape: None, borrow: PhantomData }
    }

    /// Marks the buffer as also holding the argument of an `inout` parameter, a tensor of this `shape`.
    pub fn with_argument_shape(self, shape: &[usize]) -> Destination<'a> {
        Destination { shape: Some(shape.into()), ..self }
    }

    /// The buffer's present values as the argument of the `inout` whose new value is `result`. Returns `None` if the
    /// buffer holds no argument.
    ///
    /// # Safety
    ///
    /// The tensor's values must not be read once anything has been written to the destination.
    pub unsafe fn argument(&self, result: &Parameter) -> Result<Option<Tensor<'a>>, Error> {
        let Some(shape) = &self.shape else { return Ok(None) };
        // SAFETY: this is the borrowed buffer, and the caller guarantees that the tensor is not read after a write.
        let values = for_element!(self.element, T => Buffer::borrowed(unsafe { std::slice::from_raw_parts(self.start.cast::<T>(), self.length) }));
        let levels = vec![Default::default(); result.ty.encoding.depth()];
        Ok(Some(
            Tensor::from_parts(shape, &result.ty.encoding, levels, values)
                .map_err(|error| error.at(format_args!("`{}`", result.name)))?,
        ))
    }

    /// The buffer's address, or an error unless it has the element type and the `length` that `result` needs. `shape`
    /// is only for the error message.
    pub(super) fn start_for(&self, result: &Parameter, shape: &[usize], length: usize) -> Result<*mut u8, Error> {
        if (self.length, self.element) == (length, result.ty.element) {
            return Ok(self.start);
        }
        Err(Error::arguments(format!(
            "the result `{}` of shape {shape:?} needs a buffer of {length} {} values, not {} {} values",
            result.name, result.ty.element, self.length, self.element
        )))
    }
}

/// Returns `results` that were computed elsewhere, such as on a GPU, the way that a call on the CPU would. If there are
/// `destinations`, the dense results are copied into them. Every other result is passed to `deliver`.
pub fn deliver_results(
    results: Vec<Tensor<'static>>,
    signature: &KernelSignature,
    destinations: Option<&mut [Destination]>,
    deliver: &mut dyn FnMut(Tensor<'static>),
) -> Result<(), Error> {
    let Some(destinations) = destinations else {
        results.into_iter().for_each(deliver);
        return Ok(());
    };
    let (dense, sparse): (Vec<_>, Vec<_>) =
        results.into_iter().zip(&signature.results).partition(|(tensor, _)| tensor.encoding().is_dense());
    let start = |((tensor, result), destination): (&(Tensor, &Parameter), &Destination)| {
        destination.start_for(result, tensor.shape(), tensor.values().len())
    };
    let starts: Vec<*mut u8> = dense.iter().zip(&*destinations).map(start).collect::<Result<_, _>>()?;
    for ((tensor, _), start) in dense.iter().zip(starts) {
        let bytes = tensor.values().as_bytes();
        // SAFETY: the destination is borrowed exclusively, and has the result's type and length. The result is a
        // separate allocation, so the two do not overlap.
        unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
    sparse.into_iter().for_each(|(tensor, _)| deliver(tensor));
    Ok(())
}
