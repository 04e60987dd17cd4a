//! Roles for the loops of a nest whose order is fixed: vector lanes, register tiles and cache blocks.

use sparsec_dialects::{Dim, Reduction, Role};

use super::Planner;
use super::lanes::is_last;
use super::order::{Candidate, is_determined};
use crate::algebra::{Access, Expr, Index, Indexed, Loop, Statement};

/// How many accumulators it takes to hide the latency of a multiply-add.
const ACCUMULATORS: u32 = 8;

/// How many rows or entries share each load of a common operand.
const SHARERS: u32 = 4;

/// How many vectors a loop with no sums moves in an iteration.
const STREAMED_VECTORS: u32 = 4;

/// How many gathered rows are read side by side, where one is too long for the processor to look past it to the next.
const GATHERED_ROWS: u32 = 8;

/// A larger body gains nothing from unrolling but compile time.
const MAX_UNROLLED_NODES: usize = 24;

/// How many dot products share each load. More would waste the leftovers of short rows.
const SHARING_SUMS: u32 = 2;

/// The block in which a dense tensor is transposed. Its rows may all fall in one set of a cache that has eight ways.
const CROSSED_ROWS: u32 = 8;
const CROSSED_COLUMNS: u32 = 256;

impl Planner<'_> {
    /// The cheapest of: no vectors, vectors over the result's last loop, and vectors over the innermost sums.
    pub(super) fn best_tuning(&mut self, plain: Statement) -> Candidate {
        let variants = [self.with_vector_results(&plain), self.with_vector_sums(&plain), Some(self.with_blocks(plain))];
        let candidates =
            variants.into_iter().flatten().map(|statement| self.with_threads(statement)).collect::<Vec<_>>();
        candidates.into_iter().min_by(|a, b| a.cost.total_cmp(&b.cost)).expect("the plain nest is a candidate")
    }

    /// Where the last two loops cross the rows of a large dense operand, walks them in blocks.
    pub(super) fn with_blocks(&self, mut statement: Statement) -> Statement {
        let [.., outer, inner] = &Loop::indices(&statement.loops)[..] else { return statement };
        let accesses = statement.body.accesses();
        let is_crossed = |access: &&Access| {
            is_last(access, outer)
                && access.uses(inner)
                && self.estimates.bytes(&access.tensor) > self.machine.l1_bytes as f64
        };
        if statement.result.ty.encoding.is_dense()
            && !statement.body.has_reduction()
            && accesses.iter().all(|access| access.is_dense())
            && accesses.iter().any(is_crossed)
        {
            let at = statement.loops.len() - 2;
            let block = |index: &Index, size| Loop { index: index.clone(), role: Role::Block { size } };
            statement.loops.splice(at..at, [block(outer, CROSSED_COLUMNS), block(inner, CROSSED_ROWS)]);
        }
        statement
    }

    /// The result's last loop becomes the lanes of a register tile, around any reductions.
    fn with_vector_results(&self, plain: &Statement) -> Option<Statement> {
        let (path, body) = (Loop::indices(&plain.loops), &plain.body);
        let (index, outer) = path.split_last()?;
        let target = plain.pattern.as_ref().map_or_else(|| plain.target(), |lender| plain.aligned(lender));
        if plain.is_assembled() || !is_last(&target, index) {
            return None;
        }
        let ((lanes, vectors), required) = (self.lanes(body, &path)?, body.required());
        let rows_at = (0..outer.len()).rfind(|&at| !is_determined(&required, &outer[at], &outer[..at]));
        let rows = rows_at.map(|at| &outer[at]);
        let (is_fixed, depth) = (matches!(index.size, Dim::Fixed(_)), body.loop_depth() as u32);
        let is_shared = |rows: &Index| {
            self.can_share_loads(body, rows)
                && body.accesses().iter().all(|access| access.is_dense() || !access.uses(rows))
        };
        let is_gathered = |rows: &Index| {
            body.accesses().iter().flat_map(|access| &access.subscripts).any(|own| own.uses(rows) && !own.is(rows))
        };
        let accumulators = |rows: u32| (self.machine.vector_registers / 2 / depth / rows).clamp(1, ACCUMULATORS);
        let (tile_rows, most) = match (rows, depth) {
            _ if body.nodes() > MAX_UNROLLED_NODES => (1, 1),
            // Several terms are added to a row of the result for each time that it is loaded and stored.
            (Some(rows), 0) if !plain.indices.contains(rows) => (SHARERS, ACCUMULATORS / SHARERS),
            (Some(rows), 0) if is_gathered(rows) && vectors > ACCUMULATORS => (GATHERED_ROWS, STREAMED_VECTORS),
            (_, 0) => (1, if is_fixed { ACCUMULATORS } else { STREAMED_VECTORS }),
            (Some(rows), _) if plain.indices.contains(rows) && is_shared(rows) => (SHARERS, accumulators(SHARERS)),
            _ => (1, accumulators(1)),
        };
        // Tiles of equal size leave no narrow one at the end.
        let unroll = if is_fixed { vectors.div_ceil(vectors.div_ceil(most)) } else { most.min(vectors) };
        let mut statement = plain.clone();
        statement.loops[outer.len()].role = Role::Visit { lanes, unroll };
        rows_at.into_iter().for_each(|at| statement.loops[at].role = Role::Visit { lanes: 1, unroll: tile_rows });
        Some(statement)
    }

    /// Each innermost sum over a dense index becomes lanes. Neighbouring results then share what they both load.
    fn with_vector_sums(&self, plain: &Statement) -> Option<Statement> {
        let mut path = Loop::indices(&plain.loops);
        let sums_are_dense = !plain.body.any(&mut |node| {
            matches!(node, Expr::Reduce(..)) && !node.accesses().iter().all(|access| access.is_dense())
        });
        let shares = path.last().is_some_and(|last| {
            !plain.is_assembled()
                && sums_are_dense
                && plain.body.nodes() <= MAX_UNROLLED_NODES
                && self.can_share_loads(&plain.body, last)
        });
        let body = self.vectorize_sums(&plain.body, &mut path);
        if body == plain.body {
            return None;
        }
        let mut statement = Statement { body, ..plain.clone() };
        if let Some(last) = statement.loops.last_mut().filter(|_| shares) {
            last.role = Role::Visit { lanes: 1, unroll: SHARING_SUMS };
        }
        Some(statement)
    }

    fn vectorize_sums(&self, expr: &Expr, path: &mut Vec<Index>) -> Expr {
        let Expr::Reduce(reduction, loops, body) = expr else {
            return expr.map_children(|child| self.vectorize_sums(child, path));
        };
        let (depth, index) = (path.len(), &loops[loops.len() - 1].index);
        path.extend(Loop::indices(loops));
        let mut sum = (loops.clone(), self.vectorize_sums(body, path));
        if *reduction == Reduction::Sum
            && !body.has_reduction()
            && let Some((lanes, vectors)) = self.lanes(body, path)
        {
            let unroll = match index.size {
                _ if body.nodes() > MAX_UNROLLED_NODES => 1,
                // Unrolled whole, one operand stays in registers from one result to the next.
                Dim::Fixed(_) if vectors <= self.machine.vector_registers / 2 => vectors,
                _ => vectors.min(ACCUMULATORS / SHARING_SUMS),
            };
            sum.0[loops.len() - 1].role = Role::Visit { lanes, unroll };
        }
        path.truncate(depth);
        Expr::Reduce(*reduction, sum.0, sum.1.into())
    }

    /// Whether a sum in `body` loads something that is the same for every `index`.
    fn can_share_loads(&self, body: &Expr, index: &Index) -> bool {
        let has_common_load =
            |node: &Expr| matches!(node, Expr::Reduce(..)) && node.accesses().iter().any(|access| !access.uses(index));
        self.estimates.size(&index.size) >= SHARERS.into() && body.any(&mut |node| has_common_load(node))
    }
}
