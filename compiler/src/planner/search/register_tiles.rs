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
//! On the right, each step of `k` loads two values of `a` and two vectors of `b` for four vector multiply-adds. The
//! tiles here fill the registers, and are where the search starts: `moves.rs` then tries other sizes.

use sparsec_dialects::{Dim, LoopRole, NumberKind, Part, Reduction};

use super::reschedule::{dense_block, is_gathered, is_scattered, visit_of, with_unroll};
use crate::planner::schedule::lanes::{VectorShape, entry_patterns};
use crate::planner::schedule::loops::{is_contiguous_along, is_determined};
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Expr, IndexVar, Indexed, Loop, Statement};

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

/// The most operations that all the copies of a body may have together, which bounds the time to compile it.
const UNROLLED_OPERATIONS: usize = 768;
/// The operations that a function such as `exp` expands to.
const OPERATIONS_PER_FUNCTION: usize = 24;
/// Copies of a body with no sum in it only save the overhead of a loop, and so get this small a part of those
/// operations.
const STREAMED_DIVISOR: u32 = 8;

/// How many dot products run side by side and share a load. With more, short rows would leave too much to the remainder
/// loop.
const DOT_PRODUCTS_PER_TILE: u32 = 2;

/// Which neighbouring rows run through the same sums, and so can share their loads in a register tile.
pub enum RowSharing {
    None,
    Any,
    /// Only the rows within one stored block of this many.
    WithinBlock(u32),
}

/// How many copies of `body` a first schedule may have.
pub fn most_copies(body: &Expr) -> u32 {
    let mut functions = 0;
    body.any(&mut |node| {
        functions += usize::from(node.is_a_function());
        false
    });
    (UNROLLED_OPERATIONS / (body.node_count() + functions * OPERATIONS_PER_FUNCTION)).max(1) as u32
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
        let variants = variants.into_iter().flatten().chain([self.with_crossings_blocked(self.with_block_rows(plain))]);
        variants.map(|variant| self.with_block_sums_unrolled(variant)).collect()
    }

    /// `statement` with each scalar sum within a short stored block unrolled completely.
    fn with_block_sums_unrolled(&self, statement: Statement) -> Statement {
        let is_allowed = self.machine.is_a_real_cpu() && self.guidance.allows(Optimisation::RegisterTiles);
        let tile: u32 = statement
            .loops
            .iter()
            .filter_map(|scheduled| visit_of(&statement, &scheduled.index))
            .map(|(_, unroll)| unroll)
            .product();
        let in_blocks = statement.body.distinct(|node| match node {
            Expr::Reduce(_, loops, term) if is_allowed && !term.has_reduction() => {
                let Loop { index, role: LoopRole::SERIAL } = loops.last()? else { return None };
                dense_block(term, index)
                    .filter(|block| tile * block <= most_copies(term))
                    .map(|block| (index.clone(), block))
            }
            _ => None,
        });
        in_blocks.iter().fold(statement, |statement, (index, block)| with_unroll(&statement, index, *block))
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
        let loops = vec![Loop {
            index: index.clone(),
            role: self.visit(1, SCALAR_ACCUMULATORS.min(most_copies(body).div_ceil(STREAMED_DIVISOR))),
        }];
        (is_one_row && !body.has_reduction() && loops[0].role != LoopRole::SERIAL)
            .then(|| Statement { body: Expr::Reduce(Reduction::Sum, loops, body.clone()), ..plain.clone() })
    }

    /// `statement` with its last loop unrolled, if that loop visits the rows of a stored block. The rows then run
    /// through their sums together.
    fn with_block_rows(&self, mut statement: Statement) -> Statement {
        let is_assembled = statement.is_assembled();
        if let Some(last) = statement.loops.last_mut().filter(|_| !is_assembled)
            && let RowSharing::WithinBlock(rows) = self.row_sharing(&statement.body, &last.index)
        {
            last.role = self.visit(1, rows.min(ACCUMULATORS).min(most_copies(&statement.body)));
        }
        statement
    }

    /// Which neighbouring values of `index` can be computed together in `body`. The rows of a sparse operand differ in
    /// their patterns, except within a dense block.
    pub fn row_sharing(&self, body: &Expr, index: &IndexVar) -> RowSharing {
        let mut sharing = RowSharing::Any;
        if self.machine.is_a_real_cpu()
            && self.can_share_dense_sums(body, index)
            && entry_patterns(body, index).len() == 1
        {
            return sharing;
        }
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
        if plain.is_assembled() || !entry_patterns(body, index).is_empty() {
            return self.with_vector_entries(plain, &target);
        }
        if !is_contiguous_along(&target, index) {
            return None;
        }
        let (VectorShape { lanes, vectors }, required) =
            (self.vector_shape(body, &path, None)?, body.required_constraints());
        let rows_at = (0..outer.len()).rfind(|&at| !is_determined(&required, &outer[at], &outer[..at]));
        let rows = rows_at.map(|at| &outer[at]);
        let (is_fixed, depth) = (matches!(index.size, Dim::Fixed(_)), body.loop_depth() as u32);
        let registers = self.registers_for(body);
        let accumulators = |rows: u32| (registers / 2 / depth / rows).clamp(1, ACCUMULATORS);
        let (tile_rows, max_vectors) = match (rows, depth) {
            // The outer loop is a sum. Unrolling it adds several terms for each load and store of the result.
            (Some(rows), 0) if !plain.indices.contains(rows) && !self.scatters_rows(plain, rows) => {
                (ROWS_PER_TILE, ACCUMULATORS / ROWS_PER_TILE)
            }
            (Some(rows), 0) if is_gathered(body, rows) && vectors > ACCUMULATORS => (GATHERED_ROWS, STREAMED_VECTORS),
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
        let copies = most_copies(body).div_ceil(if depth == 0 { STREAMED_DIVISOR.div_ceil(tile_rows) } else { 1 });
        let max_vectors = max_vectors.min(copies);
        let tile_rows = tile_rows.min(copies / max_vectors.min(vectors));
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

    /// Whether each value of `rows` adds to another place in the result, so that neighbours can share no store.
    pub fn scatters_rows(&self, statement: &Statement, rows: &IndexVar) -> bool {
        self.machine.is_a_real_cpu() && is_scattered(statement, rows)
    }

    /// `plain` with its last loop, which goes over stored entries, vectorised. Returns `None` unless `target` has its
    /// values in the order of those entries, or they are an intersection that is assembled.
    fn with_vector_entries(&self, plain: &Statement, target: &Access) -> Option<Statement> {
        let (path, mut statement) = (Loop::indices(&plain.loops), plain.clone());
        let index = path.last().filter(|_| self.guidance.allows(Optimisation::Vectors))?;
        let lanes = if plain.is_assembled() {
            let patterns = entry_patterns(&plain.body, index);
            let is_an_intersection =
                patterns.len() == 2 && patterns.iter().all(|access| plain.body.lies_within(access));
            (is_an_intersection && self.can_visit_in_vectors(&patterns))
                .then_some(self.machine.vectors().widest_bytes / 4)?
        } else {
            let is_in_order =
                target.levels().next_back().is_some_and(|(level, last)| !level.is_full() && last.is(index));
            self.vector_shape(&plain.body, &path, Some(target)).filter(|_| is_in_order)?.lanes
        };
        statement.loops.last_mut()?.role = self.visit(lanes, 1);
        Some(statement)
    }

    /// `plain` with each innermost reduction vectorised, as for dot products. If neighbouring results load
    /// the same values, the last loop is unrolled so that they share those loads. Returns `None` if no sum can be
    /// vectorised.
    fn with_vector_sums(&self, plain: &Statement) -> Option<Statement> {
        let mut path = Loop::indices(&plain.loops);
        let shares_loads =
            !plain.is_assembled() && path.last().is_some_and(|last| self.can_share_dense_sums(&plain.body, last));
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
        let is_ordered = *reduction == Reduction::Prod && body.element().kind() >= NumberKind::Float;
        if (*reduction == Reduction::Sum || self.machine.is_a_real_cpu() && reduction.can_be_spread(body.element()))
            && !is_ordered
            && !body.has_reduction()
            && let Some(VectorShape { lanes, vectors }) = self.vector_shape(body, path, None)
        {
            let unroll = match index.size {
                // When the sum is fully unrolled, one operand can stay in registers from one result to the next.
                Dim::Fixed(_) if vectors <= self.registers_for(body) / 2 => vectors,
                _ => vectors.min(ACCUMULATORS / DOT_PRODUCTS_PER_TILE),
            };
            let copies = most_copies(body) / DOT_PRODUCTS_PER_TILE;
            new_loops[loops.len() - 1].role = self.visit(lanes, unroll.min(copies).max(1));
        }
        path.truncate(depth);
        Expr::Reduce(*reduction, new_loops, new_body.into())
    }

    /// Whether the sums in `body` are dense, so that any values of `index` can run through them together, and share a
    /// load.
    pub fn can_share_dense_sums(&self, body: &Expr, index: &IndexVar) -> bool {
        let is_a_sparse_sum = |node: &Expr| matches!(node, Expr::Reduce(..)) && !node.reads_only_dense_tensors();
        !body.any(&mut |node| is_a_sparse_sum(node)) && self.can_share_loads(body, index)
    }

    /// Whether a sum in `body` loads a value that does not depend on `index`, and `index` is long enough to fill a
    /// tile.
    fn can_share_loads(&self, body: &Expr, index: &IndexVar) -> bool {
        let has_common_load =
            |node: &Expr| matches!(node, Expr::Reduce(..)) && node.accesses().iter().any(|access| !access.uses(index));
        self.estimates.size(&index.size) >= ROWS_PER_TILE.into() && body.any(&mut |node| has_common_load(node))
    }
}
