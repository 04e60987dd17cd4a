//! A caller's memory for a dense result.

use std::marker::PhantomData;

use sparsec_dialects::Scalar;

use super::{Parameter, Signature};
use crate::{Buffer, Error, Native, Tensor, for_element};

pub struct Destination<'a> {
    start: *mut u8,
    length: usize,
    element: Scalar,
    /// For an `inout` that is updated where it lies, the shape that the values have.
    shape: Option<Vec<usize>>,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: it is an exclusive borrow of plain numbers.
unsafe impl Send for Destination<'_> {}

impl<'a> Destination<'a> {
    pub fn new<T: Native>(values: &'a mut [T]) -> Destination<'a> {
        // SAFETY: the values are borrowed exclusively for as long.
        unsafe { Destination::at(values.as_mut_ptr().cast(), values.len(), T::SCALAR) }
    }

    /// # Safety
    ///
    /// `start` must be aligned, and have room for `length` elements that nothing else uses during `'a`.
    pub unsafe fn at(start: *mut u8, length: usize, element: Scalar) -> Destination<'a> {
        Destination { start, length, element, shape: None, borrow: PhantomData }
    }

    /// Makes its values the argument too, with this shape.
    pub fn holding(self, shape: &[usize]) -> Destination<'a> {
        Destination { shape: Some(shape.into()), ..self }
    }

    /// The argument for `result`, if it holds that.
    ///
    /// # Safety
    ///
    /// The tensor's values must not be read once anything has been written to the destination.
    pub unsafe fn argument(&self, result: &Parameter) -> Result<Option<Tensor<'a>>, Error> {
        let Some(shape) = &self.shape else { return Ok(None) };
        // SAFETY: these are the values that were lent, and the caller sees that none is read after it has changed.
        let values = for_element!(self.element, T => Buffer::borrowed(unsafe { std::slice::from_raw_parts(self.start.cast::<T>(), self.length) }));
        let levels = vec![Default::default(); result.ty.encoding.depth()];
        Ok(Some(
            Tensor::from_parts(shape, &result.ty.encoding, levels, values)
                .map_err(|error| error.at(format_args!("`{}`", result.name)))?,
        ))
    }

    /// Its address, if it has the type and the `length` that `result` needs.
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

/// Copies the dense ones among finished `results` to the `destinations`, if there are any, and delivers the rest.
pub fn hand_over(
    results: Vec<Tensor<'static>>,
    signature: &Signature,
    destinations: Option<&mut [Destination]>,
    deliver: &mut dyn FnMut(Tensor<'static>),
) -> Result<(), Error> {
    let Some(destinations) = destinations else {
        results.into_iter().for_each(deliver);
        return Ok(());
    };
    let (dense, sparse): (Vec<_>, Vec<_>) =
        results.into_iter().zip(&signature.results).partition(|own| own.0.encoding().is_dense());
    let start = |((tensor, result), destination): (&(Tensor, &Parameter), &Destination)| {
        destination.start_for(result, tensor.shape(), tensor.values().len())
    };
    let starts: Vec<*mut u8> = dense.iter().zip(&*destinations).map(start).collect::<Result<_, _>>()?;
    for ((tensor, _), start) in dense.iter().zip(starts) {
        let bytes = tensor.values().as_bytes();
        // SAFETY: the destination is ours to write and has the result's type and length, and the result has memory of its own.
        unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
    sparse.into_iter().for_each(|(tensor, _)| deliver(tensor));
    Ok(())
}
