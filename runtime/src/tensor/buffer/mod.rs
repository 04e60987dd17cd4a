//! Typed arrays. A [`Buffer`] is immutable and either borrowed or shared, so that tensors can use a caller's memory,
//! and each other's, without copying. A [`BufferMut`] is an array that is still being filled.
//!
//! Invariants:
//! - A [`Buffer`] points at `len` initialised, aligned values of its scalar type. Nothing writes them while it exists,
//!   and they outlive it: its owner holds them, or they are borrowed for `'a`. A `bool` is 0 or 1.
//! - A [`BufferMut`] has exclusive access to its allocation, whose first `len` values are initialised.

pub mod element;
pub mod indices;
pub mod values;

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::{fmt, slice};

use sparsec_dialects::Scalar;

use crate::memory::budget::out_of_memory;
use crate::{Allocation, Complex, Result, bf16, f16};

mod sealed {
    /// A `Buffer` trusts `Native::SCALAR`, so no other crate may implement it.
    pub trait Sealed {}
}

/// A Rust type that a [`Buffer`] can hold.
pub trait Native: bytemuck::NoUninit + bytemuck::Zeroable + Send + Sync + sealed::Sealed {
    const SCALAR: Scalar;
}

const _: () = assert!(usize::BITS == 64 && cfg!(target_endian = "little"), "sparsec needs a 64-bit little-endian host");

macro_rules! native {
    ($($type:ty => $scalar:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Native for $type {
            const SCALAR: Scalar = Scalar::$scalar;
        }
    )*};
}
native!(bool => Bool, u8 => U8, u16 => U16, u32 => U32, u64 => U64, usize => U64);
native!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, isize => I64);
native!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64, Complex<f32> => C64, Complex<f64> => C128);

/// An immutable typed array, borrowed or reference-counted.
#[derive(Clone)]
pub struct Buffer<'a> {
    start: *const u8,
    len: usize,
    scalar: Scalar,
    /// Keeps the values alive. `None` if they are borrowed.
    owner: Option<Arc<dyn Send + Sync>>,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: a buffer is a shared reference to plain numbers, and its owner is `Send` and `Sync`.
unsafe impl Send for Buffer<'_> {}
// SAFETY: the values are written only through a buffer that is their sole owner, and the owner is `Sync`.
unsafe impl Sync for Buffer<'_> {}

impl<'a> Buffer<'a> {
    pub fn borrowed<T: Native>(data: &'a [T]) -> Buffer<'a> {
        Buffer { start: data.as_ptr().cast(), len: data.len(), scalar: T::SCALAR, owner: None, borrow: PhantomData }
    }

    /// Borrows foreign memory.
    ///
    /// # Safety
    ///
    /// `start` must be aligned and not null, and have `len` values of type `scalar` that stay as they are during `'a`.
    pub unsafe fn at(start: *const u8, len: usize, scalar: Scalar) -> Buffer<'a> {
        Buffer { start, len, scalar, owner: None, borrow: PhantomData }
    }

    pub fn from_vec<T: Native>(mut data: Vec<T>) -> Buffer<'static> {
        let (start, len) = (data.as_mut_ptr().cast(), data.len());
        Buffer { start, len, scalar: T::SCALAR, owner: Some(Arc::new(data)), borrow: PhantomData }
    }

    /// # Safety
    ///
    /// `memory` must begin with `len` initialised values of type `scalar`, which nothing else writes.
    pub unsafe fn from_allocation(memory: Arc<Allocation>, scalar: Scalar, len: usize) -> Buffer<'static> {
        debug_assert!(len <= memory.bytes() / scalar.bytes());
        Buffer { start: memory.as_ptr(), len, scalar, owner: Some(memory), borrow: PhantomData }
    }

    pub fn scalar(&self) -> Scalar {
        self.scalar
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn as_ptr(&self) -> *const u8 {
        self.start
    }

    /// The values, if they are of type `T`.
    pub fn as_slice<T: Native>(&self) -> Option<&[T]> {
        // SAFETY: by the invariant these are `len` immutable values of type `T`, which outlive `self`.
        (self.scalar == T::SCALAR).then(|| unsafe { slice::from_raw_parts(self.start.cast(), self.len) })
    }

    /// The values, for a caller that has already dispatched on their type. Panics if they are not of type `T`.
    pub fn typed<T: Native>(&self) -> &[T] {
        self.as_slice().expect("the caller chose the type by the buffer's scalar")
    }

    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: by the invariant these bytes are initialised and immutable, and outlive `self`.
        unsafe { slice::from_raw_parts(self.start, self.len * self.scalar.bytes()) }
    }

    /// A buffer that shares the values in `range`, which must lie inside this buffer.
    pub fn slice(&self, range: Range<usize>) -> Buffer<'a> {
        let bytes = self.scalar.bytes();
        let start = self.as_bytes()[range.start * bytes..range.end * bytes].as_ptr();
        Buffer { start, len: range.len(), ..self.clone() }
    }

    /// Whether the buffer holds no infinity and no NaN.
    pub fn is_finite(&self) -> bool {
        // The loop has no early exit, so that it is vectorised.
        fn all<T: Native>(buffer: &Buffer, is_finite: impl Fn(T) -> bool) -> bool {
            buffer.typed().iter().fold(true, |so_far, &value| so_far & is_finite(value))
        }
        match self.scalar {
            Scalar::F16 => all(self, f16::is_finite),
            Scalar::BF16 => all(self, bf16::is_finite),
            Scalar::F32 => all(self, f32::is_finite),
            Scalar::F64 => all(self, f64::is_finite),
            Scalar::C64 => all(self, Complex::<f32>::is_finite),
            Scalar::C128 => all(self, Complex::<f64>::is_finite),
            _ => true,
        }
    }

    /// The same memory, with signed integers read as unsigned ones.
    pub fn as_unsigned(self) -> Buffer<'a> {
        let scalar = match self.scalar {
            Scalar::I8 => Scalar::U8,
            Scalar::I16 => Scalar::U16,
            Scalar::I32 => Scalar::U32,
            Scalar::I64 => Scalar::U64,
            other => other,
        };
        Buffer { scalar, ..self }
    }

    /// A buffer that borrows nothing: reference-counted values are shared, and borrowed ones are copied.
    pub fn to_static(&self) -> Result<Buffer<'static>> {
        let Buffer { start, len, scalar, .. } = *self;
        if self.owner.is_some() {
            return Ok(Buffer { start, len, scalar, owner: self.owner.clone(), borrow: PhantomData });
        }
        self.copy_to(Allocation::uninit)
    }

    pub(crate) fn is_only_owner(&mut self) -> bool {
        self.owner.as_mut().is_some_and(|owner| Arc::get_mut(owner).is_some())
    }

    /// A 64-byte aligned copy for one kernel call. Its memory is kept as a spare block for later calls.
    pub(crate) fn copy_to_reused_memory(&self) -> Result<Buffer<'static>> {
        self.copy_to(|bytes| Allocation::reused(bytes, false))
    }

    fn copy_to(&self, allocate: fn(usize) -> Result<Allocation>) -> Result<Buffer<'static>> {
        let bytes = self.as_bytes();
        let memory = allocate(bytes.len())?;
        // SAFETY: the new block has room for the bytes, the copy initialises it, and nothing else can reach it.
        unsafe {
            memory.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Ok(Buffer::from_allocation(Arc::new(memory), self.scalar, self.len))
        }
    }
}

/// A buffer that is the only owner of its memory, and so can be written.
#[derive(Debug)]
pub struct UniqueBuffer(Buffer<'static>);

impl UniqueBuffer {
    pub fn scalar(&self) -> Scalar {
        self.0.scalar
    }

    /// The values, if they are of type `T`.
    pub fn as_slice<T: Native>(&self) -> Option<&[T]> {
        self.0.as_slice()
    }

    pub fn freeze(self) -> Buffer<'static> {
        self.0
    }

    /// Takes over the memory of `buffer` if it is the only owner, and otherwise copies the values.
    pub fn new(mut buffer: Buffer) -> Result<UniqueBuffer> {
        if buffer.is_only_owner() { buffer.to_static() } else { buffer.copy_to(Allocation::uninit) }.map(UniqueBuffer)
    }

    /// The values, if they are of type `T`.
    pub fn as_mut_slice<T: Native>(&mut self) -> Option<&mut [T]> {
        let Buffer { start, len, scalar, .. } = self.0;
        // SAFETY: every owner is a vector or an allocation, both writable, and `self` has exclusive access to it.
        (scalar == T::SCALAR).then(|| unsafe { slice::from_raw_parts_mut(start.cast_mut().cast(), len) })
    }
}

impl fmt::Debug for Buffer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}; {}]", self.scalar, self.len)
    }
}

/// An array in an [`Allocation`] that is being filled, to become a [`Buffer`].
pub struct BufferMut<T> {
    memory: Allocation,
    len: usize,
    values: PhantomData<T>,
}

impl<T: Native> BufferMut<T> {
    pub fn zeroed(len: usize) -> Result<BufferMut<T>> {
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(|| out_of_memory::<T>(len))?;
        Ok(BufferMut { memory: Allocation::zeroed(bytes)?, len, values: PhantomData })
    }

    pub fn collect(values: impl ExactSizeIterator<Item = T>) -> Result<BufferMut<T>> {
        let mut buffer = BufferMut::zeroed(values.len())?;
        buffer.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
        Ok(buffer)
    }

    pub fn freeze(self) -> Buffer<'static> {
        // SAFETY: the values are initialised, and this consumes the only way to write them.
        unsafe { Buffer::from_allocation(Arc::new(self.memory), T::SCALAR, self.len) }
    }
}

impl BufferMut<u8> {
    pub fn copy_of(bytes: &[u8]) -> Result<BufferMut<u8>> {
        let mut copy = BufferMut::zeroed(bytes.len())?;
        copy.copy_from_slice(bytes);
        Ok(copy)
    }

    /// The bytes as values of type `scalar`. A `bool` is true unless its byte is 0.
    pub fn freeze_as(mut self, scalar: Scalar) -> Buffer<'static> {
        if scalar == Scalar::Bool {
            self.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        // SAFETY: the bytes are initialised and aligned, any are valid for a type other than `bool`, and this consumes
        // the only way to write them.
        unsafe { Buffer::from_allocation(Arc::new(self.memory), scalar, self.len / scalar.bytes()) }
    }
}

impl<T: Native> Deref for BufferMut<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the allocation is aligned and holds `len` values, for which zero bytes are valid.
        unsafe { slice::from_raw_parts(self.memory.as_ptr().cast(), self.len) }
    }
}

impl<T: Native> DerefMut for BufferMut<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the allocation is aligned and holds `len` initialised values, and `self` has exclusive access to it.
        unsafe { slice::from_raw_parts_mut(self.memory.as_ptr().cast(), self.len) }
    }
}
