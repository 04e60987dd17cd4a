//! Roles for the loops of a nest whose order is fixed: vector lanes, register tiles, cache blocks and threads.

use sparsec_dialects::{Dim, Role, Scalar};

use super::Planner;
use super::convert::is_in_order;
use super::order::Candidate;
use crate::algebra::{Access, Expr, Index, Loop, Statement, View};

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

/// More tasks than threads even out what the estimate of work misses, and a core that is busy with something else.
const TASKS_PER_THREAD: u32 = 8;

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

    pub(super) fn with_threads(&mut self, mut statement: Statement) -> Candidate {
        let (conversions, mut work) = self.cost(&mut statement);
        let first = statement.loops.first().map(|first| first.index.clone());
        if let Some(index) = first.filter(|index| statement.indices.contains(index) && !statement.is_assembled())
            && let threads = self.estimates.size(&index.size).min(self.machine.threads.into())
            && threads > 1.0
            && work >= self.machine.threads_from as f64
        {
            statement
                .loops
                .insert(0, Loop { index, role: Role::Thread { tasks: self.machine.threads * TASKS_PER_THREAD } });
            work /= threads;
        }
        Candidate { statement, cost: conversions + work }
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
            && !statement.body.has_sum()
            && accesses.iter().all(|access| access.is_dense())
            && accesses.iter().any(is_crossed)
        {
            let at = statement.loops.len() - 2;
            let block = |index: &Index, size| Loop { index: index.clone(), role: Role::Block { size } };
            statement.loops.splice(at..at, [block(outer, CROSSED_COLUMNS), block(inner, CROSSED_ROWS)]);
        }
        statement
    }

    /// How many lanes a loop over `index` can use, and how many such vectors it spans.
    fn lanes(&self, index: &Index, element: Scalar) -> Option<(u32, u32)> {
        let (size, widest) = (self.estimates.size(&index.size), self.machine.widest_vector / element.bytes() as u32);
        let mut lanes = widest;
        if let Dim::Fixed(size) = index.size {
            lanes = size
                .next_power_of_two()
                .clamp((self.machine.narrowest_vector / element.bytes() as u32).min(widest).into(), widest.into())
                as u32;
        }
        (size > 1.0 && self.machine.has_vector(element, lanes))
            .then(|| (lanes, (size / f64::from(lanes)).ceil() as u32))
    }

    /// The result's last loop becomes the lanes of a register tile, around any sums.
    fn with_vector_results(&self, plain: &Statement) -> Option<Statement> {
        let (path, body) = (Loop::indices(&plain.loops), &plain.body);
        let (index, rows) = path.split_last().map(|(index, outer)| (index, outer.last()))?;
        let target = plain.pattern.as_ref().map_or_else(|| plain.target(), |lender| plain.aligned(lender));
        if plain.is_assembled()
            || !is_last(&target, index)
            || !can_be_lanes(body, index, &path, plain.result.ty.element)
        {
            return None;
        }
        let (lanes, vectors) = self.lanes(index, plain.result.ty.element)?;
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
        let roles = [Role::Visit { lanes, unroll }, Role::Visit { lanes: 1, unroll: tile_rows }];
        statement.loops.iter_mut().rev().zip(roles).for_each(|(each, role)| each.role = role);
        Some(statement)
    }

    /// Each innermost sum over a dense index becomes lanes. Neighbouring results then share what they both load.
    fn with_vector_sums(&self, plain: &Statement) -> Option<Statement> {
        let mut path = Loop::indices(&plain.loops);
        let sums_are_dense = !plain
            .body
            .any(&mut |node| matches!(node, Expr::Sum(..)) && !node.accesses().iter().all(|access| access.is_dense()));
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
        let Expr::Sum(loops, body) = expr else {
            return expr.map_children(|child| self.vectorize_sums(child, path));
        };
        let (depth, index) = (path.len(), &loops[loops.len() - 1].index);
        path.extend(Loop::indices(loops));
        let mut sum = (loops.clone(), self.vectorize_sums(body, path));
        if let Some((lanes, vectors)) = self.lanes(index, body.element())
            && !body.has_sum()
            && can_be_lanes(body, index, path, body.element())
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
        Expr::Sum(sum.0, sum.1.into())
    }

    /// Whether a sum in `body` loads something that is the same for every `index`.
    fn can_share_loads(&self, body: &Expr, index: &Index) -> bool {
        let has_common_load =
            |node: &Expr| matches!(node, Expr::Sum(..)) && node.accesses().iter().any(|access| !access.uses(index));
        self.estimates.size(&index.size) >= SHARERS.into() && body.any(&mut |node| has_common_load(node))
    }
}

/// Whether consecutive values of `index` are neighbours in memory.
pub fn is_last(access: &Access, index: &Index) -> bool {
    let uses = access.subscripts.iter().filter(|subscript| subscript.uses(index)).count();
    uses == 1 && access.levels().next_back().is_some_and(|(level, subscript)| level.is_full() && subscript.is(index))
}

/// Whether all that `index` changes in `expr` is values of type `element` that are neighbours in memory, or would be in
/// a transposed copy. `path` holds the enclosing indices.
fn can_be_lanes(expr: &Expr, index: &Index, path: &[Index], element: Scalar) -> bool {
    match expr {
        _ if !expr.uses(index) => true,
        Expr::Read(access) => {
            let mut uses = access.subscripts.iter().filter(|subscript| subscript.uses(index));
            let is_plain = uses.next().is_some_and(|subscript| subscript.is(index)) && uses.next().is_none();
            let can_be_last =
                if access.is_dense() { is_plain } else { is_last(access, index) && is_in_order(access, path) };
            can_be_last && access.view == View::Value && access.tensor.ty.element == element
        }
        Expr::Coordinate(..) | Expr::Cast(..) => false,
        Expr::Sum(loops, body) => can_be_lanes(body, index, &[path, &Loop::indices(loops)].concat(), element),
        _ => expr.children().all(|child| can_be_lanes(child, index, path, element)),
    }
}
