//! Connects the language's element and index types with Rust's number types, so that the API can be generic over them.

use std::borrow::Cow;
use std::fmt;

use sparsec_compiler::Destination;
use sparsec_dialects::Scalar;
use sparsec_runtime::{self as runtime, Buffer, UniqueBuffer};

use crate::{Complex, Error, ErrorKind, bf16, f16};

/// A Rust type that a tensor's values can have: one for each [`Element`].
pub trait Number: Copy + Send + Sync + 'static + sealed::SealedNumber {
    /// The same type in the language.
    const ELEMENT: Element;
}

/// A Rust type that positions and coordinates can have: any integer of up to 64 bits.
pub trait Index: Copy + Send + Sync + 'static + sealed::SealedIndex {}

/// Supertraits that users cannot implement. Their conversions to and from the runtime's buffers are function pointers
/// in private fields, not methods, because a method would let generic user code reach the runtime's internal types.
pub(crate) mod sealed {
    use super::*;

    pub trait SealedNumber: Sized {
        #[doc(hidden)]
        const VALUES: ValueConversions<Self>;
    }

    pub struct ValueConversions<T> {
        pub(crate) borrow: fn(&[T]) -> Buffer<'_>,
        pub(crate) from_vec: fn(Vec<T>) -> Buffer<'static>,
        pub(crate) view: for<'b> fn(&'b Buffer<'b>) -> Option<&'b [T]>,
        pub(crate) view_unique: fn(&UniqueBuffer) -> Option<&[T]>,
        pub(crate) view_mut: fn(&mut UniqueBuffer) -> Option<&mut [T]>,
        pub(crate) destination: fn(&mut [T]) -> Destination<'_>,
    }

    pub trait SealedIndex: Clone {
        #[doc(hidden)]
        const INDICES: IndexConversions<Self>;
    }

    pub struct IndexConversions<T: Clone> {
        pub(crate) borrow: fn(&[T]) -> Buffer<'_>,
        pub(crate) from_vec: fn(Vec<T>) -> Buffer<'static>,
        pub(crate) view: for<'b> fn(&'b Buffer<'b>) -> runtime::Result<Cow<'b, [T]>>,
    }
}

macro_rules! elements {
    ($($element:ident $type:ty),*) => {
        /// The type of a tensor's values. It prints with the name that it has in the language, such as `f32`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Element {
            $(#[doc = concat!("`", stringify!($type), "`")] $element,)*
        }

        impl Element {
            pub(crate) fn of(scalar: Scalar) -> Element {
                match scalar {
                    $(Scalar::$element => Element::$element,)*
                    Scalar::Index => unreachable!("a tensor holds elements"),
                }
            }

            pub(crate) fn scalar(self) -> Scalar {
                match self { $(Element::$element => Scalar::$element,)* }
            }
        }

        $(
            impl Number for $type {
                const ELEMENT: Element = Element::$element;
            }

            impl sealed::SealedNumber for $type {
                const VALUES: sealed::ValueConversions<Self> = sealed::ValueConversions {
                    borrow: |values| Buffer::borrowed(values),
                    from_vec: Buffer::from_vec,
                    view: |buffer| buffer.as_slice(),
                    view_unique: UniqueBuffer::as_slice,
                    view_mut: UniqueBuffer::as_mut_slice,
                    destination: |values| Destination::new(values),
                };
            }
        )*
    };
}
elements!(
    Bool bool, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64,
    F16 f16, BF16 bf16, F32 f32, F64 f64, C64 Complex<f32>, C128 Complex<f64>
);

macro_rules! indices {
    ($($type:ty),*) => {$(
        impl Index for $type {}

        impl sealed::SealedIndex for $type {
            const INDICES: sealed::IndexConversions<Self> = sealed::IndexConversions {
                borrow: |indices| Buffer::borrowed(indices),
                from_vec: Buffer::from_vec,
                view: |buffer| buffer.to_indices(),
            };
        }
    )*};
}
indices!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scalar().fmt(f)
    }
}

/// Parses the name that an element type has in the language, such as `f32`.
impl std::str::FromStr for Element {
    type Err = Error;

    fn from_str(name: &str) -> Result<Element, Error> {
        let unknown = || Error::new(ErrorKind::Arguments, format!("there is no element type `{name}`"));
        Scalar::from_name(name).filter(|scalar| scalar.is_element()).map(Element::of).ok_or_else(unknown)
    }
}
