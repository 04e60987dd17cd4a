//! Proposes vectors and register tiles for a statement whose loop order is fixed.
//!
//! A *register tile* is a small block of the result that stays in registers while a sum runs. It comes from unrolling
//! the loops around the sum, and lets each loaded value serve several multiply-adds:
//!
//! ```text
//! for m in 0..M                                for m in 0..M, 2 at a time
//!   for n in 0..N                                for n in 0..N, 2 x 8 lanes at a time
//!     y[m, n] = sum[k](a[m, k] * b[k, n])          y[m, n] = sum[k](a[m, k] * b[k, n])
//! ```
//!
//! On the right, each step of `k` loads two values of `a` and two vectors of `b` for four vector multiply-adds. Rules
//! choose the size of each tile, and the cost model chooses among the few variants.

use sparsec_dialects::{Dim, LoopRole, NumberKind, Part, Reduction};

use crate::planner::schedule::lanes::VectorShape;
use crate::planner::schedule::loops::{is_contiguous_along, is_determined};
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Expr, IndexVar, Indexed, Loop, Statement};

/// How many independent accumulators it takes to hide the latency of a vector multiply-add.
const ACCUMULATORS: u32 = 8;
/// The accumulators of a scalar sum. Its loads limit it to one term in each cycle, so it needs fewer than a vector sum.
const SCALAR_ACCUMULATORS: u32 = 4;

/// How many rows, or entries of a sparse row, a register tile usually takes at once. They share each load that they
/// have in common.
const ROWS_PER_TILE: u32 = 4;

/// How many vectors a loop with no sum inside it handles in each iteration.
const STREAMED_VECTORS: u32 = 4;

/// How many gathered rows are read side by side, where a row is too long for out-of-order execution to reach the next
/// one.
const GATHERED_ROWS: u32 = 8;

/// A body with more operations than this is not unrolled, since that would only add compile time.
pub const MAX_UNROLLED_NODES: usize = 24;

/// How many dot products run side by side and share a load. With more, short rows would leave too much to the remainder
/// loop.
const DOT_PRODUCTS_PER_TILE: u32 = 2;

/// Which neighbouring rows run through the same sums, and so can share their loads in a register tile.
enum RowSharing {
    None,
    Any,
    /// Only the rows within one stored block of this many.
    WithinBlock(u32),
}

impl Planner<'_> {
    /// The variants of the serial schedule `plain` that are worth costing: with vectors along the result, with vectors
    /// along the innermost sums, with several scalar accumulators, and, always, one that is not vectorised.
    pub fn vector_variants(&self, plain: Statement) -> Vec<Statement> {
        let variants = [
            self.with_vector_results(&plain, None),
            self.with_vector_sums(&plain),
            self.with_several_accumulators(&plain),
        ];
        variants.into_iter().flatten().chain([self.with_crossings_blocked(self.with_block_rows(plain))]).collect()
    }

    /// How many vectors of the type of `body` the registers hold. A complex vector takes two registers.
    fn registers_for(&self, body: &Expr) -> u32 {
        self.machine.vectors().registers / if body.element().kind() == NumberKind::Complex { 2 } else { 1 }
    }

    /// A `Visit` with these `lanes` and this `unroll`, or with no unrolling if register tiles are disabled.
    fn visit(&self, lanes: u32, unroll: u32) -> LoopRole {
        LoopRole::Visit { lanes, unroll: if self.guidance.allows(Optimisation::RegisterTiles) { unroll } else { 1 } }
    }

    /// `plain` with its sum unrolled over several scalar accumulators, so that no term waits for the one before it.
    /// Returns `None` unless the body is a small sum over the entries of a single sparse row.
    fn with_several_accumulators(&self, plain: &Statement) -> Option<Statement> {
        let Expr::Reduce(Reduction::Sum, loops, body) = &plain.body else { return None };
        let [Loop { index, .. }] = &loops[..] else { return None };
        let accesses = body.accesses();
        let mut levels = accesses
            .iter()
            .flat_map(|access| access.levels())
            .filter(|(level, subscript)| !level.is_full() && subscript.is(index));
        let is_one_row =
            matches!((levels.next(), levels.next()), (Some((level, _)), None) if level.part == Part::Whole);
        let loops = vec![Loop { index: index.clone(), role: self.visit(1, SCALAR_ACCUMULATORS) }];
        (is_one_row
            && !body.has_reduction()
            && body.node_count() <= MAX_UNROLLED_NODES
            && loops[0].role != LoopRole::SERIAL)
            .then(|| Statement { body: Expr::Reduce(Reduction::Sum, loops, body.clone()), ..plain.clone() })
    }

    /// `statement` with its last loop unrolled, if that loop visits the rows of a stored block. The rows then run
    /// through their sums together.
    fn with_block_rows(&self, mut statement: Statement) -> Statement {
        let is_small = !statement.is_assembled() && statement.body.node_count() <= MAX_UNROLLED_NODES;
        if let Some(last) = statement.loops.last_mut().filter(|_| is_small)
            && let RowSharing::WithinBlock(rows) = self.row_sharing(&statement.body, &last.index)
        {
            last.role = self.visit(1, rows.min(ACCUMULATORS));
        }
        statement
    }

    /// Which neighbouring values of `index` can be computed together in `body`. The rows of a sparse operand differ in
    /// their patterns, except within a dense block.
    fn row_sharing(&self, body: &Expr, index: &IndexVar) -> RowSharing {
        let mut sharing = RowSharing::Any;
        for access in body.accesses().iter().filter(|access| !access.is_dense() && access.uses(index)) {
            let mut dense_last_levels = access.levels().rev().take_while(|(level, _)| level.is_full());
            match access.block_size(index).filter(|_| dense_last_levels.any(|(_, subscript)| subscript.is(index))) {
                Some(rows) => sharing = RowSharing::WithinBlock(rows),
                None => return RowSharing::None,
            }
        }
        let is_tested = body.any(&mut |node| matches!(node, Expr::Within(_)) && node.uses(index));
        if !is_tested && self.can_share_loads(body, index) { sharing } else { RowSharing::None }
    }

    /// `plain` with its last loop vectorised, and with that loop and the one outside it unrolled into a register tile
    /// around any reductions. `panel_vectors` fixes the tile's width, in vectors. Returns `None` if the result is not
    /// contiguous along the last loop, or the body cannot be vectorised.
    pub fn with_vector_results(&self, plain: &Statement, panel_vectors: Option<u32>) -> Option<Statement> {
        let (path, body) = (Loop::indices(&plain.loops), &plain.body);
        let (index, outer) = path.split_last()?;
        let target =
            plain.pattern_source.as_ref().map_or_else(|| plain.target(), |source| plain.aligned_access(source));
        if plain.is_assembled() || !is_contiguous_along(&target, index) {
            return None;
        }
        let (VectorShape { lanes, vectors }, required) = (self.vector_shape(body, &path)?, body.required_constraints());
        let rows_at = (0..outer.len()).rfind(|&at| !is_determined(&required, &outer[at], &outer[..at]));
        let rows = rows_at.map(|at| &outer[at]);
        let (is_fixed, depth) = (matches!(index.size, Dim::Fixed(_)), body.loop_depth() as u32);
        let is_gathered = |rows: &IndexVar| {
            body.accesses()
                .iter()
                .flat_map(|access| &access.subscripts)
                .any(|subscript| subscript.uses(rows) && !subscript.is(rows))
        };
        let registers = self.registers_for(body);
        let accumulators = |rows: u32| (registers / 2 / depth / rows).clamp(1, ACCUMULATORS);
        let (tile_rows, max_vectors) = match (rows, depth) {
            _ if body.node_count() > MAX_UNROLLED_NODES => (1, 1),
            // The outer loop is a sum. Unrolling it adds several terms for each load and store of the result.
            (Some(rows), 0) if !plain.indices.contains(rows) => (ROWS_PER_TILE, ACCUMULATORS / ROWS_PER_TILE),
            (Some(rows), 0) if is_gathered(rows) && vectors > ACCUMULATORS => (GATHERED_ROWS, STREAMED_VECTORS),
            (_, 0) => (1, if is_fixed { ACCUMULATORS } else { STREAMED_VECTORS }),
            (Some(rows), _)
                if plain.indices.contains(rows)
                    && let sharing @ (RowSharing::Any | RowSharing::WithinBlock(_)) = self.row_sharing(body, rows) =>
            {
                let max_vectors = panel_vectors.unwrap_or(accumulators(ROWS_PER_TILE)).min(vectors);
                // Leave registers for one row of the shared operand, one broadcast factor and one product.
                let max_rows = (registers.saturating_sub(max_vectors + 2) / depth / max_vectors).clamp(1, ACCUMULATORS);
                // Prefer a number of rows that divides the block, since rows that are left over share no loads.
                let divisor_of_block = match sharing {
                    RowSharing::WithinBlock(block) => {
                        (max_rows.div_ceil(2).min(block)..=max_rows).rfind(|rows| block % rows == 0)
                    }
                    _ => None,
                };
                (divisor_of_block.unwrap_or(max_rows), max_vectors)
            }
            _ => (1, panel_vectors.unwrap_or(accumulators(1))),
        };
        // For a known size, make the tiles equally wide, so that no narrow tile is left at the end.
        let unroll = if is_fixed && panel_vectors.is_none() {
            vectors.div_ceil(vectors.div_ceil(max_vectors))
        } else {
            max_vectors.min(vectors)
        };
        let mut statement = plain.clone();
        statement.loops[outer.len()].role = self.visit(lanes, unroll);
        rows_at.into_iter().for_each(|at| statement.loops[at].role = self.visit(1, tile_rows));
        Some(statement)
    }

    /// `plain` with each innermost sum over a dense index vectorised, as for dot products. If neighbouring results load
    /// the same values, the last loop is unrolled so that they share those loads. Returns `None` if no sum can be
    /// vectorised.
    fn with_vector_sums(&self, plain: &Statement) -> Option<Statement> {
        let mut path = Loop::indices(&plain.loops);
        let sums_are_dense = !plain.body.any(&mut |node| {
            matches!(node, Expr::Reduce(..)) && !node.accesses().iter().all(|access| access.is_dense())
        });
        let shares_loads = path.last().is_some_and(|last| {
            !plain.is_assembled()
                && sums_are_dense
                && plain.body.node_count() <= MAX_UNROLLED_NODES
                && self.can_share_loads(&plain.body, last)
        });
        let body = self.vectorize_sums(&plain.body, &mut path);
        if body == plain.body {
            return None;
        }
        let mut statement = Statement { body, ..plain.clone() };
        if let Some(last) = statement.loops.last_mut().filter(|_| shares_loads) {
            last.role = self.visit(1, DOT_PRODUCTS_PER_TILE);
        }
        Some(statement)
    }

    /// `expr` with the last loop of each innermost sum vectorised where that is possible. `path` holds the enclosing
    /// indices.
    fn vectorize_sums(&self, expr: &Expr, path: &mut Vec<IndexVar>) -> Expr {
        let Expr::Reduce(reduction, loops, body) = expr else {
            return expr.map_children(|child| self.vectorize_sums(child, path));
        };
        let (depth, index) = (path.len(), &loops[loops.len() - 1].index);
        path.extend(Loop::indices(loops));
        let (mut new_loops, new_body) = (loops.clone(), self.vectorize_sums(body, path));
        if *reduction == Reduction::Sum
            && !body.has_reduction()
            && let Some(VectorShape { lanes, vectors }) = self.vector_shape(body, path)
        {
            let unroll = match index.size {
                _ if body.node_count() > MAX_UNROLLED_NODES => 1,
                // When the sum is fully unrolled, one operand can stay in registers from one result to the next.
                Dim::Fixed(_) if vectors <= self.registers_for(body) / 2 => vectors,
                _ => vectors.min(ACCUMULATORS / DOT_PRODUCTS_PER_TILE),
            };
            new_loops[loops.len() - 1].role = self.visit(lanes, unroll);
        }
        path.truncate(depth);
        Expr::Reduce(*reduction, new_loops, new_body.into())
    }

    /// Whether a sum in `body` loads a value that does not depend on `index`, and `index` is long enough to fill a
    /// tile.
    fn can_share_loads(&self, body: &Expr, index: &IndexVar) -> bool {
        let has_common_load =
            |node: &Expr| matches!(node, Expr::Reduce(..)) && node.accesses().iter().any(|access| !access.uses(index));
        self.estimates.size(&index.size) >= ROWS_PER_TILE.into() && body.any(&mut |node| has_common_load(node))
    }
}
