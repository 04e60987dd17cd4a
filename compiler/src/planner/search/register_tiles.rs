//! Roles for the loops of a nest whose order is fixed: vector lanes and register tiles.

use sparsec_dialects::{Dim, LoopRole, NumberKind, Part, Reduction};

use super::loop_order::is_determined;
use crate::planner::schedule::lanes::is_last;
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Expr, IndexVar, Indexed, Loop, Statement};

/// How many accumulators it takes to hide the latency of a multiply-add.
const ACCUMULATORS: u32 = 8;
/// Loads hold a scalar sum to one term in a cycle.
const SCALAR_ACCUMULATORS: u32 = 4;

/// How many rows or entries share each load of a common operand.
const SHARERS: u32 = 4;

/// How many vectors a loop with no sums moves in an iteration.
const STREAMED_VECTORS: u32 = 4;

/// How many gathered rows are read side by side, where one is too long for the processor to look past it to the next.
const GATHERED_ROWS: u32 = 8;

/// A larger body gains nothing from unrolling but compile time.
pub const MAX_UNROLLED_NODES: usize = 24;

/// How many dot products share each load. More would waste the leftovers of short rows.
const SHARING_SUMS: u32 = 2;

impl Planner<'_> {
    /// A nest with no vectors, with a split sum, with vectors over the result's last loop, and with vectors over the innermost sums.
    pub fn tunings(&self, plain: Statement) -> Vec<Statement> {
        let vectors =
            [self.with_vector_results(&plain, None), self.with_vector_sums(&plain), self.with_split_sum(&plain)];
        vectors.into_iter().flatten().chain([self.with_crossings_blocked(self.with_block_rows(plain))]).collect()
    }

    /// How many vectors of the type of `body` the registers hold.
    fn registers_for(&self, body: &Expr) -> u32 {
        self.machine.vectors().registers / if body.element().kind() == NumberKind::Complex { 2 } else { 1 }
    }

    /// A role with no more copies than the guidance allows.
    fn visit(&self, lanes: u32, unroll: u32) -> LoopRole {
        LoopRole::Visit { lanes, unroll: if self.guidance.allows(Optimisation::RegisterTiles) { unroll } else { 1 } }
    }

    /// A scalar sum over the entries of a row gets several accumulators, so that no term waits for the one before.
    fn with_split_sum(&self, plain: &Statement) -> Option<Statement> {
        let Expr::Reduce(Reduction::Sum, loops, body) = &plain.body else { return None };
        let [Loop { index, .. }] = &loops[..] else { return None };
        let accesses = body.accesses();
        let mut levels =
            accesses.iter().flat_map(|access| access.levels()).filter(|(level, own)| !level.is_full() && own.is(index));
        let is_one_row =
            matches!((levels.next(), levels.next()), (Some((level, _)), None) if level.part == Part::Whole);
        let loops = vec![Loop { index: index.clone(), role: self.visit(1, SCALAR_ACCUMULATORS) }];
        (is_one_row && !body.has_reduction() && body.nodes() <= MAX_UNROLLED_NODES && loops[0].role != LoopRole::SERIAL)
            .then(|| Statement { body: Expr::Reduce(Reduction::Sum, loops, body.clone()), ..plain.clone() })
    }

    /// The rows of a stored block go through their sums together.
    fn with_block_rows(&self, mut statement: Statement) -> Statement {
        let is_small = !statement.is_assembled() && statement.body.nodes() <= MAX_UNROLLED_NODES;
        if let Some(last) = statement.loops.last_mut().filter(|_| is_small)
            && let Some(Some(rows)) = self.sharing_rows(&statement.body, &last.index)
        {
            last.role = self.visit(1, rows.min(ACCUMULATORS));
        }
        statement
    }

    /// Whether neighbouring values of `index` go through the same sums and share loads, and if only within a block, its size.
    fn sharing_rows(&self, body: &Expr, index: &IndexVar) -> Option<Option<u32>> {
        let mut block = None;
        for access in body.accesses().iter().filter(|access| !access.is_dense() && access.uses(index)) {
            let mut tail = access.levels().rev().take_while(|(level, _)| level.is_full());
            block = Some(access.block(index).filter(|_| tail.any(|(_, own)| own.is(index)))?);
        }
        let is_tested = body.any(&mut |node| matches!(node, Expr::Within(_)) && node.uses(index));
        (!is_tested && self.can_share_loads(body, index)).then_some(block)
    }

    /// The result's last loop becomes the lanes of a register tile, around any reductions. A `panel` fixes its width in
    /// vectors.
    pub fn with_vector_results(&self, plain: &Statement, panel: Option<u32>) -> Option<Statement> {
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
        let is_gathered = |rows: &IndexVar| {
            body.accesses().iter().flat_map(|access| &access.subscripts).any(|own| own.uses(rows) && !own.is(rows))
        };
        let registers = self.registers_for(body);
        let accumulators = |rows: u32| (registers / 2 / depth / rows).clamp(1, ACCUMULATORS);
        let (tile_rows, most) = match (rows, depth) {
            _ if body.nodes() > MAX_UNROLLED_NODES => (1, 1),
            // Several terms are added to a row of the result for each time that it is loaded and stored.
            (Some(rows), 0) if !plain.indices.contains(rows) => (SHARERS, ACCUMULATORS / SHARERS),
            (Some(rows), 0) if is_gathered(rows) && vectors > ACCUMULATORS => (GATHERED_ROWS, STREAMED_VECTORS),
            (_, 0) => (1, if is_fixed { ACCUMULATORS } else { STREAMED_VECTORS }),
            (Some(rows), _)
                if plain.indices.contains(rows)
                    && let Some(block) = self.sharing_rows(body, rows) =>
            {
                let most = panel.unwrap_or(accumulators(SHARERS)).min(vectors);
                // A row of the shared operand, a factor and a product take registers too.
                let room = (registers.saturating_sub(most + 2) / depth / most).clamp(1, ACCUMULATORS);
                // Rows that are left over share nothing.
                let even = block.and_then(|block| (room.div_ceil(2).min(block)..=room).rfind(|rows| block % rows == 0));
                (even.unwrap_or(room), most)
            }
            _ => (1, panel.unwrap_or(accumulators(1))),
        };
        // Tiles of equal size leave no narrow one at the end.
        let unroll =
            if is_fixed && panel.is_none() { vectors.div_ceil(vectors.div_ceil(most)) } else { most.min(vectors) };
        let mut statement = plain.clone();
        statement.loops[outer.len()].role = self.visit(lanes, unroll);
        rows_at.into_iter().for_each(|at| statement.loops[at].role = self.visit(1, tile_rows));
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
            last.role = self.visit(1, SHARING_SUMS);
        }
        Some(statement)
    }

    fn vectorize_sums(&self, expr: &Expr, path: &mut Vec<IndexVar>) -> Expr {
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
                Dim::Fixed(_) if vectors <= self.registers_for(body) / 2 => vectors,
                _ => vectors.min(ACCUMULATORS / SHARING_SUMS),
            };
            sum.0[loops.len() - 1].role = self.visit(lanes, unroll);
        }
        path.truncate(depth);
        Expr::Reduce(*reduction, sum.0, sum.1.into())
    }

    /// Whether a sum in `body` loads something that is the same for every `index`.
    fn can_share_loads(&self, body: &Expr, index: &IndexVar) -> bool {
        let has_common_load =
            |node: &Expr| matches!(node, Expr::Reduce(..)) && node.accesses().iter().any(|access| !access.uses(index));
        self.estimates.size(&index.size) >= SHARERS.into() && body.any(&mut |node| has_common_load(node))
    }
}
