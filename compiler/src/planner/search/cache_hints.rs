//! Adds prefetches and streaming (non-temporal) stores to a statement whose schedule is already chosen.
//!
//! ```text
//! for n in 0..N                            for n in 0..N, prefetching 16 ahead
//!   for e in 0..64                           for e in 0..64
//!     y[n, e] = table[ids[n], e]               y[n, e] = table[ids[n], e]  // past the caches
//! ```
//!
//! The cost model does not price these hints. Each is decided by a rule that compares a tensor's size with a cache's:
//!
//! - `Prefetch` asks early for what the hardware cannot predict: rows that a sparse level or a gather picks, stored
//!   blocks, and the rows of a *strip*, which is a narrow range of columns of a wide dense tensor.
//! - `Readahead` asks early for the coordinates and values of a sparse operand that comes from main memory.
//! - Streaming stores write a large result that the kernel does not read again, without evicting the operands.

use sparsec_dialects::{Dim, Level, LoopRole, Part};

use crate::planner::schedule::loops::is_contiguous_along;
use crate::planner::{Optimisation, Planner};
use crate::target::CacheHints;
use crate::tensor::{Access, Expr, IndexVar, Indexed, Loop, Statement};

/// How many bytes of scattered rows or blocks should be on their way at once.
const BYTES_AHEAD: f64 = 4096.0;
/// The least and the greatest prefetch distance for scattered rows, in rows.
const ROWS_AHEAD: [f64; 2] = [8.0, 64.0];

/// The least and the greatest prefetch distance for stored blocks, in blocks. A register tile reads only a part of a
/// block at a time.
const BLOCKS_AHEAD: [f64; 2] = [2.0, 4.0];
/// Smaller stored blocks do not repay a prefetch.
const LEAST_BLOCK_BYTES: f64 = 32.0;

/// The prefetch distance down a strip, in rows. A statement that only copies uses the longer distance.
const STRIPS_AHEAD: u32 = 8;
const COPIED_STRIPS_AHEAD: u32 = 16;

/// How many positions ahead a sparse operand that comes from main memory is read.
const POSITIONS_AHEAD: u32 = 384;

/// The mean lengths of rows at which it is hard to predict whether one is empty.
const FILTERED_LENGTHS: std::ops::Range<f64> = 0.03..0.8;

/// The hardware prefetcher follows a longer row by itself.
const MAX_PREFETCHED_ROW_BYTES: f64 = 768.0;

/// A row of this length may be streamed even if it is no whole number of vectors: the partly written cache line at each
/// end does little harm.
const LONG_ROW_BYTES: f64 = 4096.0;

impl Planner<'_> {
    /// `statement` with the prefetches and streaming stores that should pay on this machine.
    pub fn with_cache_hints(&mut self, mut statement: Statement) -> Statement {
        if self.machine.as_cpu().is_none_or(|cpu| cpu.cache_hints == CacheHints::Ignored) {
            return statement;
        }
        if self.guidance.allows(Optimisation::StreamingStores)
            && self.unread_results.contains(&statement.result)
            && self.can_stream(&statement)
        {
            statement.is_streaming = self
                .guidance
                .decide(2.0 * self.estimates.bytes(&statement.result) >= self.machine.caches().l3_bytes as f64);
        }
        if self.guidance.allows(Optimisation::Prefetch) {
            let blocks = statement.loops.iter().filter(|scheduled| matches!(scheduled.role, LoopRole::Block { .. }));
            let tiled: Vec<IndexVar> = blocks.map(|scheduled| scheduled.index.clone()).collect();
            statement.loops = self.with_prefetches(&statement.loops, &statement.body, &tiled);
            self.prefetch_strips(&mut statement, &tiled);
            statement.body = self.with_inner_prefetches(&statement.body, &tiled);
        }
        if self.guidance.allows(Optimisation::Bitmaps) {
            self.filter_empty_rows(&mut statement);
        }
        statement
    }

    /// Adds a filter to a loop over entries that lead to rows of another operand, if those are often empty.
    fn filter_empty_rows(&mut self, statement: &mut Statement) {
        let (accesses, path) = (statement.body.accesses(), Loop::indices(&statement.loops));
        let has_empty_rows = |index: &&IndexVar| {
            let rows = accesses.iter().find(|access| access.has_row_at(index));
            let is_stepped = accesses.iter().any(|access| access.steps_through(index));
            rows.filter(|_| is_stepped).is_some_and(|rows| {
                let length = self.estimates.entries(&rows.tensor) / self.estimates.size(&index.size);
                self.guidance.decide(FILTERED_LENGTHS.contains(&length))
            })
        };
        let Some(index) = path.iter().rev().find(has_empty_rows) else { return };
        let position = statement.loops.iter().rposition(|scheduled| scheduled.index == *index).expect("it has a loop");
        statement.loops.insert(position, Loop { index: index.clone(), role: LoopRole::Filter });
    }

    /// Whether the back end emits a prefetch as one instruction, and not as a function call.
    fn are_hints_cheap(&self) -> bool {
        self.machine.as_cpu().is_some_and(|cpu| cpu.cache_hints == CacheHints::Instructions)
    }

    /// Whether the loops write the result once, in order and in whole vectors. Streaming needs that, because an
    /// ordinary store to a line that is being streamed is very slow.
    fn can_stream(&self, statement: &Statement) -> bool {
        let Some(Loop { index, role: LoopRole::Visit { lanes: lanes @ 2.., .. } }) = statement.loops.last() else {
            return false;
        };
        let row_bytes = self.estimates.size(&index.size) * statement.result.ty.element.bytes() as f64;
        statement.result.ty.encoding.is_dense()
            && !statement.accumulates()
            && statement.loops.iter().all(|scheduled| !matches!(scheduled.role, LoopRole::Block { .. }))
            && Loop::indices(&statement.loops) == statement.level_indices()
            && (row_bytes >= LONG_ROW_BYTES || matches!(index.size, Dim::Fixed(size) if size % u64::from(*lanes) == 0))
    }

    /// Adds a prefetch to the loop just outside the vector loop, where the hardware would not follow a large dense
    /// tensor: down a narrow strip, since each row is on another page, or where long sums come between the stores.
    /// `tiled` holds the indices that are walked in blocks.
    fn prefetch_strips(&mut self, statement: &mut Statement, tiled: &[IndexVar]) {
        let lanes =
            statement.loops.iter().position(|scheduled| matches!(scheduled.role, LoopRole::Visit { lanes: 2.., .. }));
        let Some(at) = lanes
            .filter(|&at| {
                tiled.contains(&statement.loops[at].index)
                    || (statement.body.has_reduction() && !statement.is_streaming)
            })
            .and_then(|at| at.checked_sub(1))
        else {
            return;
        };
        let [Loop { index: rows, role: LoopRole::Visit { unroll, .. } }, lanes, ..] = &statement.loops[at..] else {
            return;
        };
        let is_in_strips = |access: &Access| {
            access.tensor.ty.encoding.is_plain()
                && access.is_dense()
                && access.uses(rows)
                && is_contiguous_along(access, &lanes.index)
                && self.estimates.bytes(&access.tensor) > self.machine.caches().l2_bytes as f64
        };
        // In a dense product the other factor would be prefetched at each of its loads, in the innermost loop.
        let is_a_dense_product = unroll > &1
            && statement.body.accesses().len() > 1
            && statement.body.reads_only_dense_tensors()
            && (statement.accumulates() || statement.body.has_reduction());
        let pays = self.are_hints_cheap()
            && !is_a_dense_product
            && statement.body.accesses().into_iter().chain([&statement.target()]).any(is_in_strips);
        let distance =
            if statement.copied_access().is_some() { COPIED_STRIPS_AHEAD } else { STRIPS_AHEAD.max(*unroll) };
        let prefetch = Loop { index: rows.clone(), role: LoopRole::Prefetch { distance } };
        if self.guidance.decide(pays)
            && !statement
                .loops
                .iter()
                .any(|scheduled| scheduled.index == *rows && matches!(scheduled.role, LoopRole::Prefetch { .. }))
        {
            statement.loops.insert(at, prefetch);
        }
    }

    /// `expr` with prefetches added to the loops of each of its reductions.
    fn with_inner_prefetches(&mut self, expr: &Expr, tiled: &[IndexVar]) -> Expr {
        match expr.map_children(|child| self.with_inner_prefetches(child, tiled)) {
            Expr::Reduce(reduction, loops, body) => {
                Expr::Reduce(reduction, self.with_prefetches(&loops, &body, tiled), body)
            }
            other => other,
        }
    }

    /// `loops` with a `Prefetch` or a `Readahead` before each loop over `body` that should gain from one.
    fn with_prefetches(&mut self, loops: &[Loop], body: &Expr, tiled: &[IndexVar]) -> Vec<Loop> {
        let with_prefetch = |scheduled: &Loop| {
            let comes_from_memory = |access: &&Access| {
                access
                    .levels()
                    .next_back()
                    .is_some_and(|(level, subscript)| !level.is_full() && subscript.is(&scheduled.index))
                    && 2.0 * self.estimates.bytes(&access.tensor) >= self.machine.caches().l3_bytes as f64
            };
            let pays = self.are_hints_cheap() && body.accesses().iter().any(comes_from_memory);
            let reads_ahead = matches!(scheduled.role, LoopRole::Visit { .. }) && self.guidance.decide(pays);
            let distance = matches!(scheduled.role, LoopRole::Visit { lanes: 1, .. })
                .then(|| self.prefetch_distance(&scheduled.index, body, tiled))
                .flatten();
            let hints = [
                distance.map(|distance| LoopRole::Prefetch { distance }),
                reads_ahead.then_some(LoopRole::Readahead { distance: POSITIONS_AHEAD }),
            ];
            hints
                .into_iter()
                .flatten()
                .map(|role| Loop { index: scheduled.index.clone(), role })
                .chain([scheduled.clone()])
                .collect::<Vec<_>>()
        };
        loops.iter().flat_map(with_prefetch).collect()
    }

    /// How many steps ahead a loop over `index` should prefetch, or `None` if it should not.
    ///
    /// Prefetching pays if the loop steps through stored blocks, or picks short rows of a dense operand that is too
    /// large for the inner caches. An operand that uses one of the `tiled` indices is walked in blocks, and so is in a
    /// cache already.
    fn prefetch_distance(&mut self, index: &IndexVar, body: &Expr, tiled: &[IndexVar]) -> Option<u32> {
        let accesses = body.accesses();
        let holds_blocks = |access: &&&Access| {
            access.levels().any(|(level, subscript)| {
                !level.is_full() && matches!(level.part, Part::Quotient(_)) && subscript.is(index)
            })
        };
        if let Some(Access { tensor, .. }) = accesses.iter().find(holds_blocks) {
            let block = |level: &Level| if let Part::Remainder(size) = level.part { f64::from(size) } else { 1.0 };
            let bytes =
                tensor.ty.encoding.levels().iter().map(block).product::<f64>() * tensor.ty.element.bytes() as f64;
            let pays = self.are_hints_cheap()
                && bytes >= LEAST_BLOCK_BYTES
                && self.estimates.bytes(tensor) >= self.machine.caches().l2_bytes as f64;
            // A block that multiplies only a vector is soon finished with.
            let is_reused = accesses.iter().any(|access| access.is_dense() && access.subscripts.len() > 1);
            let most = if is_reused { BLOCKS_AHEAD[1] } else { ROWS_AHEAD[1] };
            return self.guidance.decide(pays).then(|| (BYTES_AHEAD / bytes).clamp(BLOCKS_AHEAD[0], most) as u32);
        }
        let is_sparse = accesses.iter().any(|access| access.steps_through(index));
        let tensor_and_row_bytes = |access: &&Access| {
            let mut levels = access.levels().skip_while(|(_, subscript)| !subscript.uses(index));
            let is_whole =
                access.tensor.ty.encoding.is_plain() && !tiled.iter().any(|tiled_index| access.uses(tiled_index));
            let (_, subscript) = levels.next().filter(|_| access.is_full() && is_whole)?;
            let points = self.estimates.points(levels.map(|(level, _)| &access.tensor.ty.shape[level.dimension]));
            (is_sparse || !subscript.is(index))
                .then(|| (self.estimates.bytes(&access.tensor), points * access.tensor.ty.element.bytes() as f64))
        };
        let (bytes, bytes_per_row) =
            accesses.iter().filter_map(tensor_and_row_bytes).max_by(|a, b| a.0.total_cmp(&b.0))?;
        // For a row of a single value, the prefetch costs as much as the load, and pays only if that would go to main
        // memory.
        let least_tensor_bytes = match (bytes_per_row <= 8.0, self.are_hints_cheap()) {
            (true, _) => self.machine.caches().l3_bytes,
            (_, true) => 2 * self.machine.caches().l2_bytes,
            (_, false) => self.machine.caches().l3_bytes / 2,
        };
        let pays = bytes >= least_tensor_bytes as f64 && bytes_per_row <= MAX_PREFETCHED_ROW_BYTES;
        // Main memory is about twice as far away as the last cache.
        let bytes_ahead =
            if bytes > 4.0 * self.machine.caches().l3_bytes as f64 { 2.0 * BYTES_AHEAD } else { BYTES_AHEAD };
        self.guidance.decide(pays).then(|| (bytes_ahead / bytes_per_row).clamp(ROWS_AHEAD[0], ROWS_AHEAD[1]) as u32)
    }
}
