//! The interpreter's buffers, and the checks on each access.
//!
//! Invariant: a buffer that is not `Retired` has `length` elements at `start`. An argument is initialised throughout;
//! an element of any other buffer is initialised if it was zeroed or has a stamp.

use sparsec_dialects::Scalar;
use sparsec_runtime::{Allocation, Context};

use super::arithmetic::Datum;

/// When an element was last written: each task has a stamp, and so has each stretch between launches. 0 is never.
type Stamp = u32;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Argument,
    Destination,
    Allocated {
        zeroed_from: usize,
    },
    /// Replaced by a larger buffer.
    Retired,
}

struct Buffer {
    start: *mut u8,
    length: usize,
    element: Scalar,
    role: Role,
    stamps: Vec<Stamp>,
}

pub struct Memory<'c> {
    context: &'c Context,
    buffers: Vec<Buffer>,
    now: Stamp,
    /// The stamps from this one up to `now` belong to tasks that may run at the same time.
    concurrent_from: Stamp,
}

impl<'c> Memory<'c> {
    pub fn new(context: &'c Context) -> Memory<'c> {
        Memory { context, buffers: Vec::new(), now: 1, concurrent_from: 1 }
    }

    /// # Safety
    ///
    /// `address` must have `length` elements: initialised and unchanging ones, or if it `is_destination`, ones that
    /// nothing else uses.
    pub unsafe fn adopt(&mut self, address: u64, length: usize, element: Scalar, is_destination: bool) -> usize {
        let (role, stamps) =
            if is_destination { (Role::Destination, vec![0; length]) } else { (Role::Argument, Vec::new()) };
        self.buffers.push(Buffer {
            start: std::ptr::with_exposed_provenance_mut(address as usize),
            length,
            element,
            role,
            stamps,
        });
        self.buffers.len() - 1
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
        let allocation: &Allocation = &*self.context.allocate(
            old.as_ref().map_or(std::ptr::null(), |old| old.start),
            element.bytes(),
            sizes,
            extra,
            zeroed,
        )?;
        let length = allocation.bytes() / element.bytes();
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
            _ if buffer.role == Role::Retired => Err("uses a buffer that has been grown".into()),
            at if buffer.stamps.get(at).is_some_and(|stamp| (self.concurrent_from..self.now).contains(stamp)) => {
                Err(format!("reaches element {at}, which another task has written"))
            }
            at => Ok((buffer, at)),
        }
    }

    pub fn load(&self, buffer: usize, index: i64) -> Result<Datum, String> {
        let (Buffer { start, element, role, stamps, .. }, at) = self.locate(buffer, index)?;
        if stamps.get(at) == Some(&0) && !matches!(role, Role::Allocated { zeroed_from } if at >= *zeroed_from) {
            return Err(format!("reads element {at} before it is written"));
        }
        // SAFETY: the element is in range and initialised, by the invariant and the checks above.
        Ok(unsafe {
            match element {
                Scalar::F32 => Datum::Float(start.cast::<f32>().add(at).read().into()),
                Scalar::F64 => Datum::Float(start.cast::<f64>().add(at).read()),
                Scalar::Bool | Scalar::U8 => Datum::Integer(start.add(at).read().into()),
                Scalar::U16 => Datum::Integer(start.cast::<u16>().add(at).read().into()),
                Scalar::U32 => Datum::Integer(start.cast::<u32>().add(at).read().into()),
                Scalar::I32 => Datum::Integer(start.cast::<i32>().add(at).read().into()),
                Scalar::Index | Scalar::U64 | Scalar::I64 => Datum::Integer(start.cast::<i64>().add(at).read()),
                _ => todo!(),
            }
        })
    }

    pub fn store(&mut self, buffer: usize, index: i64, datum: &Datum) -> Result<(), String> {
        let (_, at) = self.locate(buffer, index)?;
        let Buffer { start, element, stamps, .. } = &mut self.buffers[buffer];
        *stamps.get_mut(at).ok_or("writes to an argument")? = self.now;
        // SAFETY: the element is in range, and the buffer is ours to write, as it has stamps.
        unsafe {
            match (*element, element.bytes()) {
                (Scalar::F32, _) => start.cast::<f32>().add(at).write(datum.float() as f32),
                (Scalar::F64, _) => start.cast::<f64>().add(at).write(datum.float()),
                (_, 1) => start.add(at).write(datum.integer() as u8),
                (_, 2) => start.cast::<u16>().add(at).write(datum.integer() as u16),
                (_, 4) => start.cast::<u32>().add(at).write(datum.integer() as u32),
                _ => start.cast::<i64>().add(at).write(datum.integer()),
            }
        }
        Ok(())
    }
}
