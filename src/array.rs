use sparsec_compiler::Destination;
use sparsec_dialects::Scalar;
use sparsec_runtime::{Buffer, Native};

/// The type of a tensor's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Element {
    /// `f32`
    F32,
    /// `f64`
    F64,
    /// `i32`
    I32,
    /// `i64`
    I64,
}

impl Element {
    const SCALARS: [(Element, Scalar); 4] = [
        (Element::F32, Scalar::F32),
        (Element::F64, Scalar::F64),
        (Element::I32, Scalar::I32),
        (Element::I64, Scalar::I64),
    ];

    pub(crate) fn of(scalar: Scalar) -> Element {
        Self::SCALARS.iter().find(|(_, own)| *own == scalar).expect("a tensor holds elements").0
    }

    pub(crate) fn scalar(self) -> Scalar {
        Self::SCALARS[self as usize].1
    }
}

/// A number that an [`Array`] can hold: `f32`, `f64`, `i32` or `i64`, and for positions and coordinates also `u8`,
/// `u16`, `u32`, `u64` or `usize`.
pub trait Number: Native {}

impl<T: Native> Number for T {}

/// Values, positions or coordinates on their way into a [`Tensor`](crate::Tensor). A slice is borrowed and a `Vec` is
/// taken over; neither is copied.
#[derive(Clone, Debug)]
pub struct Array<'a>(pub(crate) Buffer<'a>);

impl<'a, T: Number> From<&'a [T]> for Array<'a> {
    fn from(numbers: &'a [T]) -> Array<'a> {
        Array(Buffer::borrowed(numbers))
    }
}

impl<'a, T: Number, const N: usize> From<&'a [T; N]> for Array<'a> {
    fn from(numbers: &'a [T; N]) -> Array<'a> {
        Array(Buffer::borrowed(numbers))
    }
}

impl<'a, T: Number> From<&'a Vec<T>> for Array<'a> {
    fn from(numbers: &'a Vec<T>) -> Array<'a> {
        Array(Buffer::borrowed(numbers))
    }
}

impl<T: Number> From<Vec<T>> for Array<'_> {
    fn from(numbers: Vec<T>) -> Self {
        Array(Buffer::from_vec(numbers))
    }
}

/// A caller's buffer for a dense result: see [`Kernel::call_into`](crate::Kernel::call_into).
pub struct Output<'a>(pub(crate) Destination<'a>);

impl<'a> Output<'a> {
    /// Lends `values`, which must have exactly as many elements as the result.
    pub fn new<T: Number>(values: &'a mut [T]) -> Output<'a> {
        Output(Destination::new(values))
    }
}
