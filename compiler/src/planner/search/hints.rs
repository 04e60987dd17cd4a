//! Hints for the caches, which are added once a statement's loops are settled: prefetches and streaming stores.

use sparsec_dialects::{Dim, Level, LoopRole, Part};

use crate::planner::schedule::lanes::is_last;
use crate::planner::{Optimisation, Planner};
use crate::target::CacheHints;
use crate::tensor::{Access, Expr, IndexVar, Indexed, Loop, Statement};

/// How many bytes of scattered rows are asked for ahead, and the fewest and the most rows that this may be.
const BYTES_AHEAD: f64 = 4096.0;
const ROWS_AHEAD: [f64; 2] = [8.0, 64.0];

/// The same for stored blocks, of which a register tile reads only a part at a time, and the bytes of the smallest that pays.
const BLOCKS_AHEAD: [f64; 2] = [2.0, 4.0];
const LEAST_BLOCK: f64 = 32.0;

/// How far ahead the rows of a strip are asked for, and those of one that is only being copied.
const STRIPS_AHEAD: u32 = 8;
const COPIED_STRIPS_AHEAD: u32 = 16;

/// How far ahead a sparse operand is read, where it comes from memory.
const POSITIONS_AHEAD: u32 = 384;

/// The processor follows a row that is longer than this by itself.
const LONGEST_ROW: f64 = 768.0;

/// In a row this long, the cache line at each end that cannot be streamed whole does little harm.
const LONG_ROW: f64 = 4096.0;

impl Planner<'_> {
    /// `is_final` says that the kernel does not read the result again.
    pub fn with_hints(&mut self, mut statement: Statement, is_final: bool) -> Statement {
        if self.machine.as_cpu().is_none_or(|cpu| cpu.cache_hints == CacheHints::Ignored) {
            return statement;
        }
        if self.guidance.allows(Optimisation::StreamingStores) && is_final && self.can_stream(&statement) {
            statement.streams = self
                .guidance
                .dares(2.0 * self.estimates.bytes(&statement.result) >= self.machine.caches().l3_bytes as f64);
        }
        if self.guidance.allows(Optimisation::Prefetch) {
            let blocks = statement.loops.iter().filter(|each| matches!(each.role, LoopRole::Block { .. }));
            let tiled: Vec<IndexVar> = blocks.map(|each| each.index.clone()).collect();
            statement.loops = self.with_prefetches(&statement.loops, &statement.body, &tiled);
            self.prefetch_strips(&mut statement, &tiled);
            statement.body = self.with_inner_prefetches(&statement.body, &tiled);
        }
        statement
    }

    fn are_hints_cheap(&self) -> bool {
        self.machine.as_cpu().is_some_and(|cpu| cpu.cache_hints == CacheHints::Instructions)
    }

    /// Whether the loops sweep the result in whole vectors. Any other store to a line that is being streamed is very slow.
    fn can_stream(&self, statement: &Statement) -> bool {
        let Some(Loop { index, role: LoopRole::Visit { lanes: lanes @ 2.., .. } }) = statement.loops.last() else {
            return false;
        };
        let row_bytes = self.estimates.size(&index.size) * statement.result.ty.element.bytes() as f64;
        statement.result.ty.encoding.is_dense()
            && !statement.accumulates()
            && !statement.body.has_reduction()
            && statement.loops.iter().all(|each| !matches!(each.role, LoopRole::Block { .. }))
            && Loop::indices(&statement.loops) == statement.level_indices()
            && (row_bytes >= LONG_ROW || matches!(index.size, Dim::Fixed(size) if size % u64::from(*lanes) == 0))
    }

    /// The processor does not follow a loop down a narrow strip of a large tensor, since each row is on another page,
    /// nor one whose stores come between long sums.
    fn prefetch_strips(&mut self, statement: &mut Statement, tiled: &[IndexVar]) {
        let lanes = statement.loops.iter().position(|each| matches!(each.role, LoopRole::Visit { lanes: 2.., .. }));
        let Some(at) = lanes
            .filter(|&at| {
                tiled.contains(&statement.loops[at].index) || (statement.body.has_reduction() && !statement.streams)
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
                && is_last(access, &lanes.index)
                && self.estimates.bytes(&access.tensor) > self.machine.caches().l2_bytes as f64
        };
        let pays = self.are_hints_cheap()
            && statement.body.accesses().into_iter().chain([&statement.target()]).any(is_in_strips);
        let distance = if statement.copied().is_some() { COPIED_STRIPS_AHEAD } else { STRIPS_AHEAD.max(*unroll) };
        let prefetch = Loop { index: rows.clone(), role: LoopRole::Prefetch { distance } };
        if self.guidance.dares(pays)
            && !statement.loops.iter().any(|each| each.index == *rows && matches!(each.role, LoopRole::Prefetch { .. }))
        {
            statement.loops.insert(at, prefetch);
        }
    }

    fn with_inner_prefetches(&mut self, expr: &Expr, tiled: &[IndexVar]) -> Expr {
        match expr.map_children(|child| self.with_inner_prefetches(child, tiled)) {
            Expr::Reduce(reduction, loops, body) => {
                Expr::Reduce(reduction, self.with_prefetches(&loops, &body, tiled), body)
            }
            other => other,
        }
    }

    fn with_prefetches(&mut self, loops: &[Loop], body: &Expr, tiled: &[IndexVar]) -> Vec<Loop> {
        let with_prefetch = |each: &Loop| {
            let is_vast = |access: &&Access| {
                access.levels().next_back().is_some_and(|(level, own)| !level.is_full() && own.is(&each.index))
                    && 2.0 * self.estimates.bytes(&access.tensor) >= self.machine.caches().l3_bytes as f64
            };
            let pays = self.are_hints_cheap() && body.accesses().iter().any(is_vast);
            let reads_ahead = matches!(each.role, LoopRole::Visit { .. }) && self.guidance.dares(pays);
            let distance = matches!(each.role, LoopRole::Visit { lanes: 1, .. })
                .then(|| self.distance(&each.index, body, tiled))
                .flatten();
            let hints = [
                distance.map(|distance| LoopRole::Prefetch { distance }),
                reads_ahead.then_some(LoopRole::Readahead { distance: POSITIONS_AHEAD }),
            ];
            hints
                .into_iter()
                .flatten()
                .map(|role| Loop { index: each.index.clone(), role })
                .chain([each.clone()])
                .collect::<Vec<_>>()
        };
        loops.iter().flat_map(with_prefetch).collect()
    }

    /// How far a loop over `index` should look ahead, if it goes through stored blocks, or picks short rows of an operand
    /// that no inner cache holds. One that is walked in blocks of an index among `tiled` is in a cache already.
    fn distance(&mut self, index: &IndexVar, body: &Expr, tiled: &[IndexVar]) -> Option<u32> {
        let accesses = body.accesses();
        let holds_blocks = |access: &&&Access| {
            access
                .levels()
                .any(|(level, own)| !level.is_full() && matches!(level.part, Part::Quotient(_)) && own.is(index))
        };
        if let Some(Access { tensor, .. }) = accesses.iter().find(holds_blocks) {
            let block = |level: &Level| if let Part::Remainder(size) = level.part { f64::from(size) } else { 1.0 };
            let bytes =
                tensor.ty.encoding.levels().iter().map(block).product::<f64>() * tensor.ty.element.bytes() as f64;
            let pays = self.are_hints_cheap()
                && bytes >= LEAST_BLOCK
                && self.estimates.bytes(tensor) >= self.machine.caches().l2_bytes as f64;
            return self
                .guidance
                .dares(pays)
                .then(|| (BYTES_AHEAD / bytes).clamp(BLOCKS_AHEAD[0], BLOCKS_AHEAD[1]) as u32);
        }
        let is_sparse = accesses.iter().any(|access| access.steps_through(index));
        let row_bytes = |access: &&Access| {
            let mut levels = access.levels().skip_while(|(_, own)| !own.uses(index));
            let is_whole = access.tensor.ty.encoding.is_plain() && !tiled.iter().any(|own| access.uses(own));
            let (_, own) = levels.next().filter(|_| access.is_full() && is_whole)?;
            let points = self.estimates.points(levels.map(|(level, _)| &access.tensor.ty.shape[level.dimension]));
            (is_sparse || !own.is(index))
                .then(|| (self.estimates.bytes(&access.tensor), points * access.tensor.ty.element.bytes() as f64))
        };
        let (bytes, row) = accesses.iter().filter_map(row_bytes).max_by(|a, b| a.0.total_cmp(&b.0))?;
        // For a single value the prefetch costs as much as the load, and pays only where that would go to memory.
        let least = match (row <= 8.0, self.are_hints_cheap()) {
            (true, _) => self.machine.caches().l3_bytes,
            (_, true) => 2 * self.machine.caches().l2_bytes,
            (_, false) => self.machine.caches().l3_bytes / 2,
        };
        let pays = bytes >= least as f64 && row <= LONGEST_ROW;
        self.guidance.dares(pays).then(|| (BYTES_AHEAD / row).clamp(ROWS_AHEAD[0], ROWS_AHEAD[1]) as u32)
    }
}
