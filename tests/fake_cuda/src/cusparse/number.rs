//! The element types of `cudaDataType`, and one complex `f64` type in which the stand-in computes with all of them.

use std::ops::{Add, Mul};

use half::{bf16, f16};

use super::{CusparseStatus, Result};
use crate::memory::{FakeDeviceMemory, GARBAGE};
use crate::settings::SETTINGS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CudaDataType {
    R32F = 0,
    R64F = 1,
    R16F = 2,
    R8I = 3,
    C32F = 4,
    C64F = 5,
    R32I = 10,
    R16BF = 14,
}

/// A value of any element type, as its real and imaginary parts.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct HostNumber(f64, f64);

/// The address and the element type of an array of values on the device.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct DeviceValues {
    pub address: u64,
    pub ty: CudaDataType,
}

impl CudaDataType {
    pub fn new(code: u32) -> Result<CudaDataType> {
        use CudaDataType::*;
        let known = [R32F, R64F, R16F, R8I, C32F, C64F, R32I, R16BF].into_iter().find(|&ty| ty as u32 == code);
        known.ok_or_else(|| CusparseStatus::NotSupported.because("the data type is not supported"))
    }

    pub fn bytes(self) -> usize {
        match self {
            CudaDataType::R8I => 1,
            CudaDataType::R16F | CudaDataType::R16BF => 2,
            CudaDataType::R32F | CudaDataType::R32I => 4,
            CudaDataType::R64F | CudaDataType::C32F => 8,
            CudaDataType::C64F => 16,
        }
    }

    fn decode(self, bytes: &[u8]) -> HostNumber {
        let mut word = [0; 16];
        word[..bytes.len()].copy_from_slice(bytes);
        let bits = u128::from_le_bytes(word);
        match self {
            CudaDataType::R8I => HostNumber((bits as i8).into(), 0.0),
            CudaDataType::R32I => HostNumber((bits as i32).into(), 0.0),
            CudaDataType::R16F => HostNumber(f16::from_bits(bits as u16).to_f64(), 0.0),
            CudaDataType::R16BF => HostNumber(bf16::from_bits(bits as u16).to_f64(), 0.0),
            CudaDataType::R32F | CudaDataType::C32F => {
                HostNumber(f32::from_bits(bits as u32).into(), f32::from_bits((bits >> 32) as u32).into())
            }
            CudaDataType::R64F | CudaDataType::C64F => {
                HostNumber(f64::from_bits(bits as u64), f64::from_bits((bits >> 64) as u64))
            }
        }
    }

    fn encode(self, HostNumber(re, im): HostNumber) -> u128 {
        match self {
            CudaDataType::R8I | CudaDataType::R32I => re as i128 as u128,
            CudaDataType::R16F => f16::from_f32(re as f32).to_bits().into(),
            CudaDataType::R16BF => bf16::from_f32(re as f32).to_bits().into(),
            CudaDataType::R32F | CudaDataType::C32F => {
                u128::from((re as f32).to_bits()) | u128::from((im as f32).to_bits()) << 32
            }
            CudaDataType::R64F | CudaDataType::C64F => u128::from(re.to_bits()) | u128::from(im.to_bits()) << 64,
        }
    }

    /// Reads `alpha` or `beta`.
    ///
    /// # Safety
    ///
    /// `pointer` must be null, or point to a value of this type on the host.
    pub unsafe fn read_scalar(self, pointer: *const u8) -> Result<HostNumber> {
        let is_valid = !pointer.is_null() && pointer.addr().is_multiple_of(self.bytes());
        CusparseStatus::InvalidValue.unless(is_valid, "alpha or beta is null or misaligned")?;
        // SAFETY: the pointer is not null, so the caller guarantees that it points to a value.
        Ok(self.decode(unsafe { std::slice::from_raw_parts(pointer, self.bytes()) }))
    }
}

impl DeviceValues {
    pub fn new(address: u64, code: u32) -> Result<DeviceValues> {
        let ty = CudaDataType::new(code)?;
        CusparseStatus::InvalidValue.unless(address.is_multiple_of(ty.bytes() as u64), "the values are misaligned")?;
        CusparseStatus::NotSupported
            .unless(ty != CudaDataType::R16BF || SETTINGS.capability >= 80, "bf16 needs compute capability 8.0")?;
        Ok(DeviceValues { address, ty })
    }

    pub fn get(self, memory: &FakeDeviceMemory, position: usize) -> Result<HostNumber> {
        let bytes = self.ty.bytes();
        Ok(self.ty.decode(memory.slice(self.address + (position * bytes) as u64, bytes)?))
    }

    /// Sets an element to `product + beta * element`. It fails if `beta` is 0 and the element is uninitialised: on a
    /// GPU that could be a NaN, but the stand-in's garbage is finite, and would vanish unnoticed.
    pub fn update(
        self,
        memory: &mut FakeDeviceMemory,
        position: usize,
        product: HostNumber,
        beta: HostNumber,
    ) -> Result<()> {
        let bytes = memory.slice_mut(self.address + (position * self.ty.bytes()) as u64, self.ty.bytes())?;
        let is_unset = beta == HostNumber::default() && bytes.iter().all(|&byte| byte == GARBAGE);
        CusparseStatus::ExecutionFailed.unless(!is_unset, "the result was never set, and might hold a NaN")?;
        let bits = self.ty.encode(product + beta * self.ty.decode(bytes));
        bytes.copy_from_slice(&bits.to_le_bytes()[..self.ty.bytes()]);
        Ok(())
    }
}

impl Add for HostNumber {
    type Output = HostNumber;
    fn add(self, other: HostNumber) -> HostNumber {
        HostNumber(self.0 + other.0, self.1 + other.1)
    }
}

impl Mul for HostNumber {
    type Output = HostNumber;
    fn mul(self, other: HostNumber) -> HostNumber {
        match (self, other) {
            // Real numbers are multiplied as such, since an infinity times an imaginary part of 0 would give NaN.
            (HostNumber(a, 0.0), HostNumber(c, 0.0)) => HostNumber(a * c, 0.0),
            (HostNumber(a, b), HostNumber(c, d)) => HostNumber(a * c - b * d, a * d + b * c),
        }
    }
}
