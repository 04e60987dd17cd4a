//! Runs a parallel loop as tasks on the thread pool. When the loop builds a sparse result, each task returns its piece
//! of each array, and the pieces are concatenated here in the order of the tasks.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::{CallContext, CallFailure, EntryPoint, address};
use crate::Allocation;
use crate::system::pool::run_tasks;

/// One task's piece of a result array: the bytes `begin..end` of `memory`.
struct ArrayPiece {
    memory: Arc<Allocation>,
    begin: usize,
    end: usize,
}

type TaskResult = Result<Vec<ArrayPiece>, CallFailure>;

impl CallContext {
    /// Runs `entry` once for each of `tasks`, and returns the address of each concatenated result array.
    /// `element_bytes` has the element size of each of those arrays. Each task gets a separate context, so its scratch
    /// memory is freed when it ends.
    ///
    /// # Safety
    ///
    /// `entry` must be a generated function that takes `arguments`. For each result array it must return three words: a
    /// buffer that it allocated, with elements of the given size, and the start and end of the elements that it wrote.
    pub(super) unsafe fn launch(
        &self,
        entry: EntryPoint,
        tasks: usize,
        element_bytes: &[u64],
        arguments: &[u64],
    ) -> Result<SmallVec<[u64; 8]>, CallFailure> {
        let outcomes: SmallVec<[OnceLock<TaskResult>; 16]> = (0..tasks).map(|_| OnceLock::new()).collect();
        self.range_check.collect();
        run_tasks(self.threads, tasks, &|task| {
            let (context, mut slots) = (CallContext::new(1), SmallVec::<[u64; 32]>::from_slice(arguments));
            slots.resize(arguments.len().max(3 * element_bytes.len()), 0);
            // SAFETY: the slots hold the function's arguments, and have room for its results.
            self.range_check.run_task(|| _ = unsafe { entry(&context, slots.as_mut_ptr(), task as u64) });
            let piece = |(returned, &bytes): (&[u64], &u64)| ArrayPiece {
                memory: context.allocation(address(returned[0])).expect("the task allocated the buffer"),
                begin: (returned[1] * bytes) as usize,
                end: (returned[2] * bytes) as usize,
            };
            _ = outcomes[task].set(
                context.failure().map_or_else(|| Ok(slots.chunks(3).zip(element_bytes).map(piece).collect()), Err),
            );
        });
        // Report the failure of the lowest-numbered task, not the earliest in time, so that the error is deterministic.
        let mut pieces: Vec<Vec<ArrayPiece>> =
            outcomes.into_iter().filter_map(OnceLock::into_inner).collect::<Result<_, _>>()?;
        // Concatenate one array at a time and free its pieces, so that only one array is ever in memory twice. `pop`
        // takes the arrays from last to first.
        let mut joined: SmallVec<_> = element_bytes
            .iter()
            .map(|_| self.concatenate(pieces.iter_mut().filter_map(Vec::pop).collect()))
            .collect::<Result<_, _>>()?;
        joined.reverse();
        Ok(joined)
    }

    /// Copies the `pieces`, in parallel, into one new allocation, and returns its address.
    fn concatenate(&self, pieces: Vec<ArrayPiece>) -> Result<u64, CallFailure> {
        let mut total = 0;
        let mut next_start = |piece: &ArrayPiece| {
            total += piece.end - piece.begin;
            total - (piece.end - piece.begin)
        };
        let starts: Vec<usize> = pieces.iter().map(&mut next_start).collect();
        let joined = self.allocate(1, &[total as u64], 0, false).map_err(CallFailure::Error)?;
        run_tasks(self.threads, pieces.len(), &|piece_index| {
            let ArrayPiece { memory, begin, end } = &pieces[piece_index];
            // SAFETY: the source range lies in the piece's allocation, and no two pieces are copied to overlapping
            // ranges.
            unsafe {
                joined
                    .as_ptr()
                    .add(starts[piece_index])
                    .copy_from_nonoverlapping(memory.as_ptr().add(*begin), end - begin)
            };
        });
        Ok(joined.as_ptr().expose_provenance() as u64)
    }
}
