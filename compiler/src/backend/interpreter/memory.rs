//! The interpreter's buffers, and the checks on each access. Each element that can be written has a *stamp*, which
//! records when it was last written. That is how reads of uninitialised memory and races between tasks are found.
//!
//! The real and imaginary parts of a complex number count as two elements here.
//!
//! Invariant: a buffer that is not `Retired` has `length` elements at `start`. Every element of an argument is
//! initialised. An element of any other buffer is initialised if it was zeroed or has a nonzero stamp.

use sparsec_dialects::Scalar;
use sparsec_runtime::{Allocation, CallContext};

use super::arithmetic::{DataValue, bitcast};

/// A logical time. Each task has its own stamp, and so has each stretch of serial code between launches. 0 means "never
/// written".
type Stamp = u32;

#[derive(Clone, Copy, PartialEq)]
pub enum BufferRole {
    /// A read-only argument.
    Argument,
    /// An `inout` argument.
    InOut,
    /// Uninitialised memory that the caller provides for a result. The kernel must write all of it.
    Destination,
    /// A buffer that the kernel has allocated.
    Allocated {
        /// The elements from this index on count as initialised, because they were zeroed.
        zeroed_from: usize,
    },
    /// Freed, or replaced by a larger buffer.
    Retired,
}

/// The number of elements that one value of type `ty` takes: 2 if it is complex, and otherwise 1.
pub fn part_count(ty: Scalar) -> i64 {
    (ty.bytes() / ty.part().bytes()) as i64
}

struct CheckedBuffer {
    start: *mut u8,
    length: usize,
    element: Scalar,
    role: BufferRole,
    /// When each element was last written. This is empty for a read-only argument.
    stamps: Vec<Stamp>,
}

pub struct CheckedMemory<'c> {
    pub context: &'c CallContext,
    buffers: Vec<CheckedBuffer>,
    now: Stamp,
    /// The stamps in `concurrent_from..now` belong to other tasks of the current launch, which could run at the same
    /// time as the current task.
    concurrent_from: Stamp,
}

impl<'c> CheckedMemory<'c> {
    pub fn new(context: &'c CallContext) -> CheckedMemory<'c> {
        CheckedMemory { context, buffers: Vec::new(), now: 1, concurrent_from: 1 }
    }

    /// Registers one of the caller's buffers, and returns its handle.
    ///
    /// # Safety
    ///
    /// `address` must point to `length` values of type `ty`, which are initialised unless the role is `Destination`.
    /// Nothing else may change them, and unless the role is `Argument`, nothing else may read them either.
    pub unsafe fn adopt(&mut self, address: u64, length: usize, ty: Scalar, role: BufferRole) -> usize {
        let (start, length) =
            (std::ptr::with_exposed_provenance_mut(address as usize), length * part_count(ty) as usize);
        let stamps = if role == BufferRole::Argument { Vec::new() } else { vec![0; length] };
        self.buffers.push(CheckedBuffer { start, length, element: ty.part(), role, stamps });
        self.buffers.len() - 1
    }

    pub fn free(&mut self, buffer: usize) -> Result<(), String> {
        let CheckedBuffer { start, role: role @ BufferRole::Allocated { .. }, .. } = &mut self.buffers[buffer] else {
            return Err("frees a buffer that is not its to free".into());
        };
        self.context.free(*start);
        *role = BufferRole::Retired;
        Ok(())
    }

    /// Allocates `product(sizes) + extra` elements, and returns the new buffer's handle. If `old` is a buffer that the
    /// kernel has allocated, the new one takes over its contents and `old` is retired.
    pub fn allocate(
        &mut self,
        old: Option<usize>,
        element: Scalar,
        sizes: &[u64],
        extra: u64,
        is_zeroed: bool,
    ) -> sparsec_runtime::Result<usize> {
        let old = old.map(|old| &mut self.buffers[old]).filter(|old| matches!(old.role, BufferRole::Allocated { .. }));
        let allocation: &Allocation = &*match &old {
            Some(old) => self.context.grow(old.start, element.bytes(), sizes, extra, is_zeroed),
            None => self.context.allocate(element.bytes(), sizes, extra, is_zeroed),
        }?;
        let (element, length) = (element.part(), allocation.bytes() / element.part().bytes());
        let (mut stamps, mut zeroed_from) = (vec![0; length], 0);
        if let Some(old) = old {
            stamps.iter_mut().zip(std::mem::take(&mut old.stamps)).for_each(|(stamp, old_stamp)| *stamp = old_stamp);
            let BufferRole::Allocated { zeroed_from: old_zeroed_from } =
                std::mem::replace(&mut old.role, BufferRole::Retired)
            else {
                unreachable!("filtered")
            };
            zeroed_from = old_zeroed_from.min(old.length);
        }
        let role = BufferRole::Allocated { zeroed_from: if is_zeroed { zeroed_from } else { length } };
        self.buffers.push(CheckedBuffer { start: allocation.as_ptr(), length, element, role, stamps });
        Ok(self.buffers.len() - 1)
    }

    pub fn address(&self, buffer: usize) -> u64 {
        self.buffers[buffer].start.expose_provenance() as u64
    }

    pub fn next_stamp(&self) -> Stamp {
        self.now + 1
    }

    /// Starts a task. `first_stamp` is the stamp of the first task of the same launch.
    pub fn start_task(&mut self, first_stamp: Stamp) {
        (self.now, self.concurrent_from) = (self.now + 1, first_stamp);
    }

    /// Ends a launch. The code that follows is concurrent with none of its tasks.
    pub fn end_tasks(&mut self) {
        self.start_task(self.next_stamp());
    }

    /// Checks that every element of every destination has been written.
    pub fn check_destinations(&self) -> Result<(), String> {
        let destinations = self.buffers.iter().filter(|buffer| buffer.role == BufferRole::Destination);
        let unwritten = destinations.flat_map(|buffer| buffer.stamps.iter().position(|&stamp| stamp == 0)).next();
        unwritten.map_or(Ok(()), |index| Err(format!("never writes element {index} of a result")))
    }

    /// Checks that `index` is in range, that the buffer is still live, and that no concurrent task has written the
    /// element. Returns the buffer and the index.
    fn locate(&self, buffer: usize, index: i64) -> Result<(&CheckedBuffer, usize), String> {
        let buffer = &self.buffers[buffer];
        let position = usize::try_from(index).ok().filter(|&position| position < buffer.length);
        match position.ok_or_else(|| format!("reaches element {index} of a buffer of {}", buffer.length))? {
            _ if buffer.role == BufferRole::Retired => Err("uses a buffer that has been grown or freed".into()),
            position
                if buffer
                    .stamps
                    .get(position)
                    .is_some_and(|stamp| (self.concurrent_from..self.now).contains(stamp)) =>
            {
                Err(format!("reaches element {position}, which another task has written"))
            }
            position => Ok((buffer, position)),
        }
    }

    pub fn load(&self, buffer: usize, index: i64) -> Result<DataValue, String> {
        let (CheckedBuffer { start, element, role, stamps, .. }, position) = self.locate(buffer, index)?;
        let starts_initialised = *role == BufferRole::InOut
            || matches!(role, BufferRole::Allocated { zeroed_from } if position >= *zeroed_from);
        if stamps.get(position) == Some(&0) && !starts_initialised {
            return Err(format!("reads element {position} before it is written"));
        }
        let mut bytes = [0; 8];
        // SAFETY: the element is in range and initialised, by the invariant and the checks above.
        unsafe { start.add(position * element.bytes()).copy_to_nonoverlapping(bytes.as_mut_ptr(), element.bytes()) };
        Ok(bitcast(&DataValue::Integer(i64::from_le_bytes(bytes)), Scalar::I64, *element))
    }

    pub fn store(&mut self, buffer: usize, index: i64, value: &DataValue) -> Result<(), String> {
        let (_, position) = self.locate(buffer, index)?;
        let CheckedBuffer { start, element, stamps, .. } = &mut self.buffers[buffer];
        *stamps.get_mut(position).ok_or("writes to an argument")? = self.now;
        let bytes = bitcast(value, *element, Scalar::I64).integer().to_le_bytes();
        // SAFETY: the element is in range. The buffer has stamps, so it is not a read-only argument.
        unsafe { start.add(position * element.bytes()).copy_from_nonoverlapping(bytes.as_ptr(), element.bytes()) };
        Ok(())
    }
}
