//! The cost model: estimates the cycles that one schedule of a statement takes on one thread.
//!
//! It has to rank schedules, not predict their times. A cost has three parts:
//!
//! - **Conversions** of the operands whose formats do not suit the loops.
//! - **Computing:** a walk down the loops multiplies their estimated trip counts, and charges each loop and each
//!   operation for the times that it runs.
//! - **Memory:** the wait for cache misses, from `traffic.rs`.
//!
//! `search/threads.rs` and `search/gpu_grid.rs` then account for threads. The constants here are cycles of one CPU
//! core, unless they say otherwise.

mod assembly;
mod traffic;

use sparsec_dialects::{Assembly, LevelKind, LoopRole, Opcode, TensorType};

use self::traffic::EnclosingLoop;
use super::Planner;
use super::schedule::candidate::CostBreakdown;
use super::schedule::loops::{is_determined, is_in_storage_order};
use crate::tensor::estimates::SATURATION;
use crate::tensor::{Access, Expr, IndexVar, Indexed, Leaf, Loop, Operator, Statement, TensorVar};

/// One load or one arithmetic operation, scalar or vector.
const OPERATION: f64 = 0.5;
/// The overhead of one trip of a loop.
const ITERATION: f64 = 1.0;
/// The time from the start of a multiply-add to the start of another that needs its result.
const LATENCY: f64 = 4.0;
/// Entering and leaving a loop whose trip count is predictable.
const DENSE_LOOP: f64 = 3.0;
/// Entering and leaving a loop over a sparse level, whose exit branch is usually mispredicted.
const SPARSE_LOOP: f64 = 14.0;
/// One step of one level in a merge of sparse operands, or one step of a binary search.
const MERGE_STEP: f64 = 8.0;
/// Adding up the lanes of a vector at the end of a vectorised sum.
const SUM_OF_LANES: f64 = 6.0;
/// A function such as `exp`.
const FUNCTION: f64 = 10.0;
/// Widening a 16-bit float, which competes for the units that multiply.
const WIDENING: f64 = 1.5;
/// Appending one entry to a sparse tensor.
const APPEND: f64 = 6.0;
/// Moving one value in a dense transposition.
const TRANSPOSE: f64 = 1.5;
/// Copying one byte of a long contiguous run.
const COPY: f64 = 0.2;
/// The fixed cost of one more statement: allocating its result and starting its loops.
pub const STATEMENT_CYCLES: f64 = 300.0;
/// The number of calls over which the work on `static` operands is assumed to be shared.
pub const AMORTISED_CALLS: f64 = 64.0;

/// What the cost model knows of the loops around a piece of code.
#[derive(Clone, Default)]
struct LoopContext {
    /// The indices that the loops have bound, outermost first.
    bound: Vec<IndexVar>,
    /// The loops with their trip counts, including those over blocks, for the model of the caches.
    enclosing: Vec<EnclosingLoop>,
    /// How often the code runs.
    runs: f64,
    /// Each bound index with its unroll factor: the number of copies that are made of the code that depends on it.
    tile: Vec<(IndexVar, f64)>,
    /// The index that is vectorised.
    vector: Option<IndexVar>,
}

impl LoopContext {
    /// How often an operation runs, counting its unrolled copies. `uses` says whether it depends on an index.
    fn operations(&self, uses: impl Fn(&IndexVar) -> bool) -> f64 {
        self.tile.iter().filter(|(index, _)| uses(index)).fold(self.runs, |runs, (_, copies)| runs * copies)
    }

    /// The cycles for all the loads of `access`. A sparse last level loads a coordinate with each value. A load that
    /// does not depend on the innermost loop moves out of it, and counts as free.
    fn load_cost(&self, access: &Access) -> f64 {
        let loads = if access.levels().last().is_some_and(|(level, _)| !level.is_full()) { 2.0 } else { 1.0 };
        let is_hoisted = !self.bound.last().is_some_and(|index| access.uses(index));
        if is_hoisted { 0.0 } else { self.operations(|index| access.uses(index)) * loads * OPERATION }
    }
}

/// The distinct accesses met so far, each with the loops around it.
type AccessesInLoops = Vec<(Access, Vec<EnclosingLoop>)>;

impl Planner<'_> {
    /// Returns the cost of `statement` on one thread, and its body as it will be once its operands are converted.
    ///
    /// Costing also settles two things in `statement` that follow from its loops. It chooses how a sparse result is
    /// assembled. And it drops the pattern source if the loops do not follow that operand's storage order, since a
    /// result can share an operand's index arrays only if the operand is read in its stored format.
    pub fn cost(&mut self, statement: &mut Statement) -> (CostBreakdown, Expr) {
        let path = Loop::indices(&statement.loops);
        if statement
            .pattern_source
            .as_ref()
            .is_some_and(|source| !is_in_storage_order(&statement.aligned_access(source), &path))
        {
            statement.pattern_source = None;
            statement.loops = Loop::serial(&path);
        }
        self.effort += statement.body.node_count() * (path.len() + statement.body.loop_depth());
        let mut copies: Vec<(TensorVar, TensorVar)> = Vec::new();
        let body = self.with_converted_operands(statement, &mut |this, tensor, ty, _| {
            if let Some((_, copy)) = copies.iter().find(|(source, copy)| source == tensor && *copy.ty == ty) {
                return copy.clone();
            }
            let copy = TensorVar::new(&tensor.name, ty);
            this.estimates.set_copy(&copy, tensor);
            copies.push((tensor.clone(), copy.clone()));
            copy
        });
        // Each call scans the other factor of a padded operand, to check that it is finite.
        let checked = statement.body.accesses().into_iter().filter_map(|access| self.paddings.get(&access.tensor));
        let checks = checked.map(|padding| COPY * self.estimates.bytes(&padding.other_factor));
        let conversions =
            copies.iter().map(|(tensor, copy)| self.conversion_cost(tensor, &copy.ty)).chain(checks).sum();

        let (mut context, mut touched) = (LoopContext { runs: 1.0, ..LoopContext::default() }, AccessesInLoops::new());
        let domain = if statement.accumulates() {
            body.clone().absent_only_as(statement.reduction.identity(body.element()))
        } else {
            body.clone()
        };
        // The sums inside the loop over the result's last index accumulate in registers, so they are costed as a
        // reduction.
        let last = statement.loops.iter().rposition(|scheduled| statement.indices.contains(&scheduled.index));
        let (outer, sums) = statement.loops.split_at(last.map_or(0, |last| last + 1));
        let mut computing = self.loops_cost(outer, &domain, &mut context);
        let whole = match sums {
            [] => body.clone(),
            _ => Expr::Reduce(statement.reduction, sums.to_vec(), body.clone().into()),
        };
        computing += self.expr_cost(&whole, &context, &mut touched) + self.result_cost(statement, &context);
        touched.extend((!statement.is_assembled()).then(|| (statement.target(), context.enclosing)));
        (CostBreakdown { conversions, computing, memory: self.memory_cycles(&touched, &statement.result) }, body)
    }

    /// The cycles, for each call, to copy `tensor` into the type `to`.
    fn conversion_cost(&self, tensor: &TensorVar, to: &TensorType) -> f64 {
        let last = |ty: &TensorType| ty.encoding.levels().last().map(|level| level.dimension);
        let threads =
            if to.encoding.is_dense() || !to.encoding.is_plain() { self.machine.parallelism().into() } else { 1.0 };
        let per_entry = match (to.encoding.is_dense(), to.encoding.counted_levels()) {
            (true, _) if !tensor.ty.encoding.is_dense() => APPEND,
            (true, _) if last(to) == last(&tensor.ty) => COPY * to.element.bytes() as f64,
            (true, _) => TRANSPOSE,
            (_, Some(1..)) => APPEND + assembly::cycles_per_term(Assembly::Counted, 0),
            _ => APPEND + assembly::cycles_per_term(Assembly::DEFAULT, 0),
        };
        let cycles = STATEMENT_CYCLES + self.estimates.entries(tensor) * per_entry / threads;
        if self.static_tensors.contains(tensor) { cycles / AMORTISED_CALLS } else { cycles }
    }

    /// The cycles to write the result of `statement`, whose stores run in `context`. Also sets `statement.assembly`, if
    /// the entries of a sparse result come out of order.
    fn result_cost(&self, statement: &mut Statement, context: &LoopContext) -> f64 {
        let (stores, (_, ordered_levels)) = (context.operations(|_| true), statement.ordered_prefix());
        if statement.is_assembled() && ordered_levels < statement.indices.len() {
            statement.assembly = self.choose_assembly(statement, stores);
            let (per_term, entries) = (
                assembly::cycles_per_term(statement.assembly, ordered_levels),
                self.estimates.result_entries(statement),
            );
            return stores * per_term
                + entries.min(stores) * (APPEND + assembly::drain_cycles_per_entry(statement.assembly));
        }
        if statement.is_assembled() {
            return stores * APPEND;
        }
        let per_store = match statement.accumulates() {
            true if statement.accumulates_a_long_sum() => OPERATION * 14.0,
            true => OPERATION * 5.0,
            false => OPERATION * 2.0,
        };
        let result_values = match &statement.pattern_source {
            Some(source) => self.estimates.entries_with_pattern_of(&statement.result.ty, source),
            None => self.estimates.entries(&statement.result),
        };
        let per_value = match (&statement.onto, statement.accumulates()) {
            (Some(_), _) => 0.0,
            (_, true) => 2.0 * COPY * statement.result.ty.element.bytes() as f64,
            _ => OPERATION / 4.0,
        };
        stores * per_store + result_values * per_value
    }

    /// The cycles that `loops` themselves take around `body`: entering, stepping, merging and searching. The body's
    /// operations are not included. Updates `context` to describe the inside of the loops.
    fn loops_cost(&self, loops: &[Loop], body: &Expr, context: &mut LoopContext) -> f64 {
        let (accesses, required, mut cost) = (body.accesses(), body.required_constraints(), 0.0);
        for Loop { index, role } in loops {
            let (full_size, block) = (
                self.estimates.size(&index.size),
                context.enclosing.iter().rev().find(|enclosing_loop| enclosing_loop.index == *index),
            );
            let size = block.map_or(full_size, |block| block.covers);
            if let LoopRole::Block { size: covers } = *role {
                let (covers, trips) = (size.min(covers.into()), (size / f64::from(covers)).max(1.0));
                context.enclosing.push(EnclosingLoop { index: index.clone(), trips, covers });
                context.runs = (context.runs * trips).min(SATURATION);
                cost += context.runs * DENSE_LOOP;
            }
            let LoopRole::Visit { lanes, unroll } = *role else { continue };
            let outer = context.bound.clone();
            context.bound.push(index.clone());
            let (bound, outer_density) = (&context.bound, self.estimates.density(body, &outer));
            let trips = size * self.estimates.density(body, bound) / outer_density;
            // An operand or a condition that can neither drive the loop nor narrow its bounds is tested at each point.
            let bounds_the_loop = |leaf: Leaf| match leaf {
                Leaf::Access(access) => access.subscripts.iter().any(|subscript| subscript.is(index)),
                Leaf::Test(Expr::Within(constraint)) => {
                    constraint.form.weight(index).is_some() && required.contains(constraint)
                }
                Leaf::Test(_) => false,
            };
            let tested_and_skipped = size
                * self.estimates.density_by(body, |leaf| if bounds_the_loop(leaf) { bound } else { &outer })
                / outer_density
                - trips;
            cost += context.operations(|_| true) * tested_and_skipped.max(0.0) * 2.0 * ITERATION;
            // The operands with a sparse level that this loop steps through, and how many entries each has in one run
            // of the loop.
            let is_stepped =
                |access: &&&Access| access.levels().any(|(level, subscript)| !level.is_full() && subscript.uses(index));
            let length = |access: &&Access| {
                size * self.estimates.visited_share(access, &context.bound)
                    / self.estimates.visited_share(access, &outer)
            };
            let mut stepped: Vec<&&Access> = Vec::new();
            for access in accesses.iter().filter(is_stepped) {
                if !stepped.iter().any(|leader| leader.shares_pattern_with(access)) {
                    stepped.push(access);
                }
            }
            let lengths: Vec<f64> = stepped.iter().map(|access| length(access)).collect();
            // An equation gives the index, so there is no loop, only a binary search in each sparse level.
            if is_determined(&required, index, &outer) {
                cost += context.runs
                    * (ITERATION + lengths.iter().map(|length| (length + 2.0).log2() * MERGE_STEP).sum::<f64>());
                context.runs *= trips.min(1.0);
                context.enclosing.push(EnclosingLoop { index: index.clone(), trips: trips.min(1.0), covers: 1.0 });
                continue;
            }
            // In a cache tile, both ends of the tile are found by binary search, unless the level is stored in blocks
            // of the same size.
            let searched = stepped
                .iter()
                .zip(&lengths)
                .filter(|(access, _)| size < full_size && access.block_size(index) != Some(size as u32));
            let seeks: f64 =
                searched.map(|(_, length)| 2.0 * (length * full_size / size + 2.0).log2() * MERGE_STEP).sum();
            // A level that repeats its coordinates, such as the rows of COO, is scanned for the end of each run.
            let with_runs = stepped.iter().zip(&lengths).filter(|(access, _)| {
                access.levels().enumerate().any(|(position, (_, subscript))| {
                    subscript.is(index) && access.tensor.ty.encoding.has_runs(position)
                })
            });
            let scan_cost = |(access, length): (&&&Access, &f64)| {
                let parents = self.estimates.points_of(
                    &outer.iter().filter(|outer_index| access.uses(outer_index)).cloned().collect::<Vec<_>>(),
                );
                self.estimates.entries(&access.tensor) / (parents * self.estimates.visited_share(access, &outer)) * size
                    / full_size
                    * ITERATION
                    + length * SPARSE_LOOP
            };
            let seeks = seeks + with_runs.map(scan_cost).sum::<f64>();
            let shortest = lengths.iter().copied().fold(SATURATION, f64::min);
            let merge = match lengths.len() {
                0 => 0.0,
                1 if trips <= shortest * 1.01 => 0.0,
                levels => trips.max(shortest) * levels as f64 * MERGE_STEP,
            };
            let stored_block = accesses
                .iter()
                .filter_map(|access| Some((access.block_size(index)?, access)))
                .min_by_key(|(block, _)| *block);
            // A loop through stored blocks runs as one inner loop, or piece, for each block.
            let (pieces, trips_per_piece) = match stored_block.filter(|&(block, _)| f64::from(block) < size) {
                Some((block, access)) if access.levels().last().is_some_and(|(level, _)| level.is_full()) => {
                    (trips / f64::from(block), block.into())
                }
                Some((block, _)) => (size / f64::from(block), trips / size * f64::from(block)),
                None => (1.0, trips),
            };
            let steps = (trips_per_piece / f64::from(lanes)).max(trips_per_piece.min(1.0));
            let copies = steps.clamp(1.0, unroll.into());
            let is_regular = stepped.iter().all(|access| {
                self.regular.contains(&access.tensor)
                    || access
                        .levels()
                        .any(|(level, subscript)| subscript.is(index) && matches!(level.kind, LevelKind::Structured(_)))
            });
            let entry_cost = if is_regular { DENSE_LOOP } else { SPARSE_LOOP }
                + if pieces == 1.0 { 0.0 } else { pieces * DENSE_LOOP };
            // An unrolled loop over a sparse level also has a remainder loop.
            let entry_cost = if unroll > 1 && !stepped.is_empty() { 2.0 * entry_cost + LATENCY } else { entry_cost };
            let trips = pieces * steps / copies;
            cost += context.runs * (entry_cost + seeks + merge + trips * ITERATION);
            context.runs = (context.runs * trips).min(SATURATION);
            context.tile.push((index.clone(), copies));
            context.enclosing.push(EnclosingLoop {
                index: index.clone(),
                trips,
                covers: (copies * f64::from(lanes)).min(size),
            });
            if lanes > 1 {
                context.vector = Some(index.clone());
            }
        }
        cost
    }

    /// The cycles to compute `expr` each time that it runs in `context`, added up. Appends the accesses that it meets
    /// to `touched`.
    fn expr_cost(&self, expr: &Expr, context: &LoopContext, touched: &mut AccessesInLoops) -> f64 {
        let operations = context.operations(|index| expr.uses(index));
        match expr {
            Expr::Read(access) => {
                if touched.iter().all(|(known, _)| known != access) {
                    touched.push((access.clone(), context.enclosing.clone()));
                }
                context.load_cost(access)
            }
            Expr::Reduce(reduction, loops, body) => {
                let mut inner = context.clone();
                let loops = match expr.is_full() && !body.is_full() {
                    true => self.loops_cost(
                        loops,
                        &body.clone().absent_only_as(reduction.identity(body.element())),
                        &mut inner,
                    ),
                    false => self.loops_cost(loops, body, &mut inner),
                };
                let lane_sums = if inner.vector != context.vector { operations * SUM_OF_LANES } else { 0.0 };
                // A sum is bound either by throughput, or by latency: each term waits for the one before it in its
                // accumulator.
                let terms = inner.operations(|_| true);
                let latency =
                    if body.has_reduction() { 0.0 } else { (inner.runs - context.runs) * (LATENCY - ITERATION) };
                let mut throughput = self.expr_cost(body, &inner, touched) + terms * OPERATION;
                if self.machine.vectors().overlaps_loads && inner.vector.is_some() && !body.has_reduction() {
                    // Loads and arithmetic run side by side, the arithmetic on two units, so the slower of the two
                    // counts.
                    let loads: f64 = body.accesses().into_iter().map(|access| inner.load_cost(access)).sum();
                    throughput = loads.max((throughput - loads) / 2.0);
                }
                lane_sums + loops + throughput.max(latency)
            }
            // In an operation that contains a reduction, each operand is computed only where it is present.
            Expr::Apply(_, operands) if operands.len() > 1 && expr.has_reduction() => {
                let density = self.estimates.density(expr, &context.bound);
                let cost = |operand: &Expr| {
                    let share = (self.estimates.density(operand, &context.bound) / density).min(1.0);
                    let share = share * self.estimates.inner_hub_factor(expr, operand, &context.bound);
                    self.expr_cost(operand, &LoopContext { runs: context.runs * share, ..context.clone() }, touched)
                };
                operations * OPERATION + operands.iter().map(cost).sum::<f64>()
            }
            _ => {
                use Opcode::*;
                let per_operation = match expr {
                    _ if let Some((_, exponent)) = expr.as_small_power() => OPERATION * (exponent - 1) as f64,
                    Expr::Apply(Operator::Arith(Exp | Log | Tanh | Pow) | Operator::Call(_), _) => FUNCTION,
                    Expr::Apply(Operator::Cast(_), operands) if operands[0].element().bytes() == 2 => WIDENING,
                    _ => OPERATION,
                };
                operations * per_operation
                    + expr.children().iter().map(|child| self.expr_cost(child, context, touched)).sum::<f64>()
            }
        }
    }
}
