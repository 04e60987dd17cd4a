//! Parallel loops: running their tasks, and joining the pieces that those hand back.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::{CallContext, CallFailure, EntryPoint, address};
use crate::Allocation;
use crate::system::pool::run_tasks;

/// A range of bytes that a task has filled.
struct Piece {
    memory: Arc<Allocation>,
    begin: usize,
    end: usize,
}

type Outcome = Result<Vec<Piece>, CallFailure>;

impl CallContext {
    /// Runs each task with a context of its own, so that its memory ends with it. Returns each result's address.
    ///
    /// # Safety
    ///
    /// `entry` must be a generated function that takes `arguments`. For each of `element_bytes` it must return a buffer
    /// that it allocated, of elements of that size, and a range of them that it has written.
    pub(super) unsafe fn launch(
        &self,
        entry: EntryPoint,
        tasks: usize,
        element_bytes: &[u64],
        arguments: &[u64],
    ) -> Result<SmallVec<[u64; 8]>, CallFailure> {
        let outcomes: SmallVec<[OnceLock<Outcome>; 16]> = (0..tasks).map(|_| OnceLock::new()).collect();
        self.range_check.collect();
        run_tasks(self.threads, tasks, &|task| {
            let (context, mut slots) = (CallContext::new(1), SmallVec::<[u64; 32]>::from_slice(arguments));
            slots.resize(arguments.len().max(3 * element_bytes.len()), 0);
            // SAFETY: the slots hold the function's arguments, and have room for its results.
            self.range_check.over(|| _ = unsafe { entry(&context, slots.as_mut_ptr(), task as u64) });
            let piece = |(returned, &bytes): (&[u64], &u64)| Piece {
                memory: context.allocation(address(returned[0])).expect("the task made it"),
                begin: (returned[1] * bytes) as usize,
                end: (returned[2] * bytes) as usize,
            };
            _ = outcomes[task].set(
                context.failure().map_or_else(|| Ok(slots.chunks(3).zip(element_bytes).map(piece).collect()), Err),
            );
        });
        // The first task's failure is the one reported, whichever came first.
        let mut pieces: Vec<Vec<Piece>> =
            outcomes.into_iter().filter_map(OnceLock::into_inner).collect::<Result<_, _>>()?;
        // One result at a time, so that only its pieces exist twice.
        let mut joined: SmallVec<_> = element_bytes
            .iter()
            .map(|_| self.join(pieces.iter_mut().filter_map(Vec::pop).collect()))
            .collect::<Result<_, _>>()?;
        joined.reverse();
        Ok(joined)
    }

    fn join(&self, pieces: Vec<Piece>) -> Result<u64, CallFailure> {
        let mut total = 0;
        let mut place = |piece: &Piece| {
            total += piece.end - piece.begin;
            total - (piece.end - piece.begin)
        };
        let starts: Vec<usize> = pieces.iter().map(&mut place).collect();
        let whole = self.allocate(1, &[total as u64], 0, false).map_err(CallFailure::Error)?;
        run_tasks(self.threads, pieces.len(), &|number| {
            let Piece { memory, begin, end } = &pieces[number];
            // SAFETY: the range lies in the piece, and goes to a part of the new allocation that no other piece does.
            unsafe {
                whole.as_ptr().add(starts[number]).copy_from_nonoverlapping(memory.as_ptr().add(*begin), end - begin)
            };
        });
        Ok(whole.as_ptr().expose_provenance() as u64)
    }
}
