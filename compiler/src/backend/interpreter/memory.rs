//! The interpreter's buffers, and the checks on each access.
//!
//! Invariant: a buffer that is not `Retired` has `length` elements at `start`. An argument is initialised throughout;
//! an element of any other buffer is initialised if it was zeroed or has a stamp. Each part of a complex number counts
//! as an element.

use sparsec_dialects::Scalar;
use sparsec_runtime::{Allocation, CallContext};

use super::arithmetic::{Datum, bitcast};

/// When an element was last written: each task has a stamp, and so has each stretch between launches. 0 is never.
type Stamp = u32;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Argument,
    /// An `inout` argument.
    Updated,
    Destination,
    Allocated {
        zeroed_from: usize,
    },
    /// Freed, or replaced by a larger buffer.
    Retired,
}

/// How many elements stand for one of type `ty`.
pub fn parts(ty: Scalar) -> i64 {
    (ty.bytes() / ty.part().bytes()) as i64
}

struct Buffer {
    start: *mut u8,
    length: usize,
    element: Scalar,
    role: Role,
    stamps: Vec<Stamp>,
}

pub struct Memory<'c> {
    pub context: &'c CallContext,
    buffers: Vec<Buffer>,
    now: Stamp,
    /// The stamps from this one up to `now` belong to tasks that may run at the same time.
    concurrent_from: Stamp,
}

impl<'c> Memory<'c> {
    pub fn new(context: &'c CallContext) -> Memory<'c> {
        Memory { context, buffers: Vec::new(), now: 1, concurrent_from: 1 }
    }

    /// # Safety
    ///
    /// `address` must have `length` values of type `ty`, initialised unless this is a destination. Nothing else may
    /// change them, or use them at all unless this is an argument.
    pub unsafe fn adopt(&mut self, address: u64, length: usize, ty: Scalar, role: Role) -> usize {
        let (start, length) = (std::ptr::with_exposed_provenance_mut(address as usize), length * parts(ty) as usize);
        let stamps = if role == Role::Argument { Vec::new() } else { vec![0; length] };
        self.buffers.push(Buffer { start, length, element: ty.part(), role, stamps });
        self.buffers.len() - 1
    }

    pub fn free(&mut self, buffer: usize) -> Result<(), String> {
        let Buffer { start, role: role @ Role::Allocated { .. }, .. } = &mut self.buffers[buffer] else {
            return Err("frees a buffer that is not its to free".into());
        };
        self.context.free(*start);
        *role = Role::Retired;
        Ok(())
    }

    pub fn allocate(
        &mut self,
        old: Option<usize>,
        element: Scalar,
        sizes: &[u64],
        extra: u64,
        zeroed: bool,
    ) -> sparsec_runtime::Result<usize> {
        let old = old.map(|old| &mut self.buffers[old]).filter(|old| matches!(old.role, Role::Allocated { .. }));
        let allocation: &Allocation = &*match &old {
            Some(old) => self.context.grow(old.start, element.bytes(), sizes, extra, zeroed),
            None => self.context.allocate(element.bytes(), sizes, extra, zeroed),
        }?;
        let (element, length) = (element.part(), allocation.bytes() / element.part().bytes());
        let (mut stamps, mut zeroed_from) = (vec![0; length], 0);
        if let Some(old) = old {
            stamps.iter_mut().zip(std::mem::take(&mut old.stamps)).for_each(|(new, old)| *new = old);
            let Role::Allocated { zeroed_from: old_zeroed_from } = std::mem::replace(&mut old.role, Role::Retired)
            else {
                unreachable!("filtered")
            };
            zeroed_from = old_zeroed_from.min(old.length);
        }
        let role = Role::Allocated { zeroed_from: if zeroed { zeroed_from } else { length } };
        self.buffers.push(Buffer { start: allocation.as_ptr(), length, element, role, stamps });
        Ok(self.buffers.len() - 1)
    }

    pub fn address(&self, buffer: usize) -> u64 {
        self.buffers[buffer].start.expose_provenance() as u64
    }

    pub fn next_task(&self) -> Stamp {
        self.now + 1
    }

    /// Starts one of the tasks of a launch, whose first had the stamp `first`.
    pub fn start_task(&mut self, first: Stamp) {
        (self.now, self.concurrent_from) = (self.now + 1, first);
    }

    pub fn end_tasks(&mut self) {
        self.start_task(self.next_task());
    }

    pub fn check_destinations(&self) -> Result<(), String> {
        let destinations = self.buffers.iter().filter(|buffer| buffer.role == Role::Destination);
        let unwritten = destinations.flat_map(|buffer| buffer.stamps.iter().position(|&stamp| stamp == 0)).next();
        unwritten.map_or(Ok(()), |index| Err(format!("never writes element {index} of a result")))
    }

    /// Checks what loads and stores have in common.
    fn locate(&self, buffer: usize, index: i64) -> Result<(&Buffer, usize), String> {
        let buffer = &self.buffers[buffer];
        let at = usize::try_from(index).ok().filter(|&at| at < buffer.length);
        match at.ok_or_else(|| format!("reaches element {index} of a buffer of {}", buffer.length))? {
            _ if buffer.role == Role::Retired => Err("uses a buffer that has been grown or freed".into()),
            at if buffer.stamps.get(at).is_some_and(|stamp| (self.concurrent_from..self.now).contains(stamp)) => {
                Err(format!("reaches element {at}, which another task has written"))
            }
            at => Ok((buffer, at)),
        }
    }

    pub fn load(&self, buffer: usize, index: i64) -> Result<Datum, String> {
        let (Buffer { start, element, role, stamps, .. }, at) = self.locate(buffer, index)?;
        let is_set = *role == Role::Updated || matches!(role, Role::Allocated { zeroed_from } if at >= *zeroed_from);
        if stamps.get(at) == Some(&0) && !is_set {
            return Err(format!("reads element {at} before it is written"));
        }
        let mut bytes = [0; 8];
        // SAFETY: the element is in range and initialised, by the invariant and the checks above.
        unsafe { start.add(at * element.bytes()).copy_to_nonoverlapping(bytes.as_mut_ptr(), element.bytes()) };
        Ok(bitcast(&Datum::Integer(i64::from_le_bytes(bytes)), Scalar::I64, *element))
    }

    pub fn store(&mut self, buffer: usize, index: i64, datum: &Datum) -> Result<(), String> {
        let (_, at) = self.locate(buffer, index)?;
        let Buffer { start, element, stamps, .. } = &mut self.buffers[buffer];
        *stamps.get_mut(at).ok_or("writes to an argument")? = self.now;
        let bytes = bitcast(datum, *element, Scalar::I64).integer().to_le_bytes();
        // SAFETY: the element is in range, and the buffer is ours to write, as it has stamps.
        unsafe { start.add(at * element.bytes()).copy_from_nonoverlapping(bytes.as_ptr(), element.bytes()) };
        Ok(())
    }
}
