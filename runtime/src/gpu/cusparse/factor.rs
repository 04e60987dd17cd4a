//! The numbers `alpha` and `beta`.

use std::ffi::c_void;

use sparsec_dialects::{Number, Scalar};

use crate::gpu::DeviceArray;
use crate::memory::fallible;
use crate::{Buffer, Complex, ElementValue, Error, Result};

/// A product of numbers that is yet to be rounded, or wrapped, to the type of a routine's sums.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Factor(ElementValue);

/// A factor in that type, aligned as a `cuDoubleComplex` is.
#[repr(C, align(16))]
pub(super) struct Rounded([u8; 16]);

impl Factor {
    pub const ZERO: Factor = Factor(ElementValue::Integer(0));
    pub const ONE: Factor = Factor(ElementValue::Integer(1));

    /// `value` first takes the type `compute`, whose kind is at least its own.
    pub fn times(self, value: ElementValue, compute: Scalar) -> Factor {
        Factor(match (self.0, cast(value, compute)) {
            (ElementValue::Integer(own), ElementValue::Integer(other)) if compute == Scalar::I32 => {
                cast(ElementValue::Integer(own.wrapping_mul(other)), compute)
            }
            (own @ ElementValue::Complex(_), other) | (own, other @ ElementValue::Complex(_)) => {
                ElementValue::Complex(own.to_complex() * other.to_complex())
            }
            (own, other) => ElementValue::Real(own.to_complex().re * other.to_complex().re),
        })
    }

    pub(super) fn is(self, other: Factor, compute: Scalar) -> bool {
        cast(self.0, compute).to_complex() == other.0.to_complex()
    }

    /// As the factor of a product. The library would also multiply absent entries by it, which makes NaNs unless it is finite.
    pub(super) fn alpha(self, compute: Scalar) -> Result<Rounded> {
        match cast(self.0, compute) {
            value if value.to_complex().is_finite() => Ok(self.rounded(compute)),
            value => Err(Error::data(format!("it needs a finite factor, not {value}"))),
        }
    }

    pub(super) fn rounded(self, compute: Scalar) -> Rounded {
        let (mut bytes, number) = ([0; 16], self.0.to_complex());
        let mut set = |own: &[u8]| bytes[..own.len()].copy_from_slice(own);
        // A real number is the first half of a complex one.
        match compute.part() {
            Scalar::I32 => set(&(number.re as i32).to_ne_bytes()),
            Scalar::F32 => set(bytemuck::bytes_of(&[number.re as f32, number.im as f32])),
            _ => set(bytemuck::bytes_of(&number)),
        }
        Rounded(bytes)
    }

    /// A multiple of `array`, worked out on the host.
    pub(super) fn scale(self, array: &DeviceArray, compute: Scalar) -> Result<DeviceArray> {
        let (values, factor) = (array.read(0..array.len())?, Factor::ONE.times(self.0, compute));
        let products = (0..values.len()).map(|place| factor.times(values.value(place), compute).0.to_complex());
        let products = match compute == compute.part() {
            true => Buffer::from_vec(fallible::collect(products.map(|product| product.re))?),
            false => Buffer::from_vec(fallible::collect(products)?),
        };
        DeviceArray::constant(array.device(), &products.wrapped(array.scalar())?)
    }
}

fn cast(value: ElementValue, to: Scalar) -> ElementValue {
    let real = |real| sparsec_dialects::round(real, to.part());
    match value {
        ElementValue::Integer(whole) => Number::integer(whole).cast(to).into(),
        ElementValue::Real(own) => ElementValue::Real(real(own)),
        ElementValue::Complex(Complex { re, im }) => ElementValue::Complex(Complex::new(real(re), real(im))),
    }
}

impl Rounded {
    pub fn as_ptr(&self) -> *const c_void {
        self.0.as_ptr().cast()
    }
}
