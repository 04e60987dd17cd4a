//! The scalars `alpha` and `beta` of cuSPARSE's `C = alpha * A @ B + beta * C`. They are multiplied out on the host,
//! and passed in the compute type, which is the type in which a routine accumulates its sums.

use std::ffi::c_void;

use sparsec_dialects::{Number, Scalar};

use crate::gpu::DeviceArray;
use crate::memory::fallible;
use crate::{Buffer, Complex, ElementValue, Error, Result};

/// A product of scalars that has not yet been rounded (or, for integers, wrapped) to the compute type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CusparseScalar(ElementValue);

/// The bytes of a scalar in the compute type, aligned as a `cuDoubleComplex` is.
#[repr(C, align(16))]
pub(super) struct RoundedFactor([u8; 16]);

impl CusparseScalar {
    pub const ZERO: CusparseScalar = CusparseScalar(ElementValue::Integer(0));
    pub const ONE: CusparseScalar = CusparseScalar(ElementValue::Integer(1));

    /// Multiplies by `value`, after casting it to `compute`. That type must not be of a lower kind (integer, real,
    /// complex) than the value.
    pub fn times(self, value: ElementValue, compute: Scalar) -> CusparseScalar {
        CusparseScalar(match (self.0, cast(value, compute)) {
            (ElementValue::Integer(left), ElementValue::Integer(right)) if compute == Scalar::I32 => {
                cast(ElementValue::Integer(left.wrapping_mul(right)), compute)
            }
            (left @ ElementValue::Complex(_), right) | (left, right @ ElementValue::Complex(_)) => {
                ElementValue::Complex(left.to_complex() * right.to_complex())
            }
            (left, right) => ElementValue::Real(left.to_complex().re * right.to_complex().re),
        })
    }

    /// Whether this scalar equals `other` once it is cast to `compute`.
    pub(super) fn equals(self, other: CusparseScalar, compute: Scalar) -> bool {
        cast(self.0, compute).to_complex() == other.0.to_complex()
    }

    /// Rounds this scalar for use as `alpha`, which must be finite: cuSPARSE also multiplies absent entries by it, and
    /// that would give NaNs.
    pub(super) fn round_finite(self, compute: Scalar) -> Result<RoundedFactor> {
        match cast(self.0, compute) {
            value if value.to_complex().is_finite() => Ok(self.round(compute)),
            value => Err(Error::unsupported(format!("it needs a finite factor, not {value}"))),
        }
    }

    pub(super) fn round(self, compute: Scalar) -> RoundedFactor {
        let (mut bytes, number) = ([0; 16], self.0.to_complex());
        let mut set = |source: &[u8]| bytes[..source.len()].copy_from_slice(source);
        // A real number has the same bytes as the first half of a complex one.
        match compute.part() {
            Scalar::I32 => set(&(number.re as i32).to_ne_bytes()),
            Scalar::F32 => set(bytemuck::bytes_of(&[number.re as f32, number.im as f32])),
            _ => set(bytemuck::bytes_of(&number)),
        }
        RoundedFactor(bytes)
    }

    /// Returns `array` times this scalar, computed on the host.
    pub(super) fn scale(self, array: &DeviceArray, compute: Scalar) -> Result<DeviceArray> {
        let (values, factor) = (array.read(0..array.len())?, CusparseScalar::ONE.times(self.0, compute));
        let products = (0..values.len()).map(|position| factor.times(values.value(position), compute).0.to_complex());
        let products = match compute == compute.part() {
            true => Buffer::from_vec(fallible::collect(products.map(|product| product.re))?),
            false => Buffer::from_vec(fallible::collect(products)?),
        };
        DeviceArray::constant(array.device(), &products.cast_wrapping(array.scalar())?)
    }
}

fn cast(value: ElementValue, to: Scalar) -> ElementValue {
    let real = |real| sparsec_dialects::round(real, to.part());
    match value {
        ElementValue::Integer(integer) => Number::integer(integer).cast(to).into(),
        ElementValue::Real(value) => ElementValue::Real(real(value)),
        ElementValue::Complex(Complex { re, im }) => ElementValue::Complex(Complex::new(real(re), real(im))),
    }
}

impl RoundedFactor {
    pub fn as_ptr(&self) -> *const c_void {
        self.0.as_ptr().cast()
    }
}
